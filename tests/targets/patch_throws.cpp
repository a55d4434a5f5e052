// patch_throws COUNT: exceptions that pass patched instructions, and that a patched store itself raises.
// Build it with -fnon-call-exceptions. Prints how many it has caught.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>

struct Item {
    long value = 0;
};

long counter;
Item items[4];
long* volatile kept;

__attribute__((noipa)) void bump(long* place) {
    ++*place;
}

__attribute__((noipa)) Item* pick(long number) {
    const auto one = std::make_unique<long>(number);
    const auto many = std::make_unique<long[]>(20);
    bump(one.get());
    if (number == 900) kept = many.get();
    bump(many.get());
    if (number == 900) kept = nullptr;
    bump(&counter);
    if (number % 5 == 0) throw std::runtime_error("a multiple of five");
    return &items[number % 1000 == 999 ? 3 : number % 3];
}

int main(int /*argc*/, char** argv) {
    struct sigaction action {};
    action.sa_handler = [](int) { throw std::runtime_error("a fault"); };
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    long caught = 0;
    for (long number = 1; number <= std::atol(argv[1]); ++number) {
        try {
            bump(&pick(number)->value);
            if (number == 1501) bump(nullptr);
        } catch (const std::runtime_error&) {
            ++caught;
        }
    }
    std::printf("%ld\n", caught);
}
