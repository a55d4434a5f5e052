// Count the events of a piece of your own code.
#include <trapline/counters.hpp>

#include <cstdio>
#include <string>

int main() {
    trapline::CounterGroup counters{"page-faults", "task-clock"};
    counters.attach();
    const std::string text(4 << 20, 'x');
    counters.disable();

    std::printf("to fill %zu bytes:\n", text.size());
    for (const trapline::Count& count : counters.read())
        std::printf("%12s %s\n", count.value ? std::to_string(*count.value).c_str() : "unknown",
                    count.event.c_str());
}
