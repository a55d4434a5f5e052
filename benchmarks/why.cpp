// What `trapline why` takes, against the run of the program alone.
#include <benchmark/benchmark.h>

#include "size.hpp"
#include "support/build.hpp"
#include "watching/run.hpp"

namespace trapline::benchmarks {
namespace {

/// `calls` is how often the function that faults is called, in the shape `hot`.
void why(benchmark::State& state, const std::string& shape, long calls, const std::string& kind) {
    const Command program{testing::build("why_shapes.c", {"-O2", "-w", "-fstack-protector-explicit"}), shape,
                          std::to_string(sized(calls))};
    // The crash is what is expected.
    const Command shell{"sh", "-c", R"(ulimit -c 0; "$@"; test $? -gt 128)", "sh"};
    double peak_megabytes = 0;
    double runs = 0;
    const auto alone = [&] { return Run(shell + program).seconds; };
    const auto explained = [&] {
        const Run run(shell + Command{TRAPLINE_COMMAND, "why", "--"} + program);
        run.expect_occurrences("\n" + kind + ": ", 1);
        runs = run.number("found in ");
        peak_megabytes = std::max(peak_megabytes, run.peak_megabytes);
        return run.seconds;
    };
    while (state.KeepRunning()) {
        const std::vector<double> seconds = medians(rounds(3), {alone, explained});
        state.counters["alone_s"] = seconds[0];
        state.counters["why_s"] = seconds[1];
        state.counters["target_s"] = 8 * seconds[0] + 3;
    }
    state.counters["runs"] = runs;
    state.counters["peak_MB"] = peak_megabytes;
}

BENCHMARK_CAPTURE(why, overflow, "into_neighbour", 0, "overflow")->Iterations(1);
BENCHMARK_CAPTURE(why, copies, "cleared", 0, "origin")->Iterations(1);
BENCHMARK_CAPTURE(why, hot, "hot", 50'000'000, "origin")->Iterations(1);
BENCHMARK_CAPTURE(why, ten_times_as_long, "hot", 500'000'000, "origin")->Iterations(1);

}  // namespace
}  // namespace trapline::benchmarks
