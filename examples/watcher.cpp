// Find out who writes a variable of another program: here, a second copy of this one.
#include <trapline/watcher.hpp>

#include <cstdio>

volatile long balance = 100;

[[gnu::noinline]] void deposit(long amount) {
    balance = balance + amount;
}

int main(int argc, char** argv) {
    if (argc > 1) {
        deposit(50);
        return 0;
    }
    const trapline::Target bank{.command = {argv[0], "bank"}};
    for (const trapline::Hit& hit : trapline::Watcher(bank, {"balance"}))
        std::printf("%s: %s -> %s\n", hit.stack.front().function.c_str(), to_string(hit.old_value).c_str(),
                    to_string(hit.new_value).c_str());
}
