// Be called back when a variable of your own is written, then move the watch to another.
#include <trapline/watchpoint.hpp>

#include <atomic>
#include <cinttypes>
#include <cstdio>

// Volatile, so that the compiler keeps every write.
volatile long balance = 0;
volatile long savings = 0;

int main() {
    std::atomic<trapline::Address> writer = 0;
    trapline::Watchpoint watch(&balance, trapline::Access::write,
                               [&](const trapline::Trap& trap) noexcept { writer = trap.ip; });
    balance = 100;
    std::printf("balance was written just before %#" PRIx64 "\n", writer.load());

    watch.retarget(&savings);
    balance = 50;  // No longer watched.
    savings = 50;
    std::printf("%" PRIu64 " writes in all\n", watch.count());
}
