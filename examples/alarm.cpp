// Give a loop a budget: of instructions where the machine can count them, else of CPU time.
#include <trapline/alarm.hpp>

#include <atomic>
#include <cinttypes>
#include <cstdio>

void spend(const char* event, std::uint64_t budget) {
    std::atomic<bool> spent = false;
    const trapline::Alarm alarm(event, budget, [&](const trapline::Expiry&) noexcept { spent = true; });
    long rounds = 0;
    while (!spent) ++rounds;
    std::printf("%ld rounds fit in %" PRIu64 " of %s, and the alarm was %" PRIu64 " late\n", rounds, budget,
                event, alarm.late());
}

int main() {
    try {
        spend("instructions", 1'000'000);
    } catch (const trapline::Error& error) {
        std::printf("%s\n%s\n", error.what(), error.remedy().c_str());
        spend("task-clock", 5'000'000);
    }
}
