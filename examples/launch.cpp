// Start a command, and count from exactly its exec on.
#include <trapline/counters.hpp>
#include <trapline/launch.hpp>

#include <cinttypes>
#include <cstdio>

int main() {
    trapline::CounterGroup counters{"page-faults"};
    auto child = trapline::launch({"sh", "-c", "exit 3"});  // Held before exec.
    counters.attach(child);
    const trapline::ExitStatus status = std::move(child).resume().wait();
    std::printf("exit status %d, after %" PRIu64 " page faults\n", status.shell_status(),
                counters.read().front().value.value_or(0));
}
