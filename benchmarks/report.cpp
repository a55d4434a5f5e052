// `trapline report` on long recordings: hits a second and peak memory for each format.
#include <benchmark/benchmark.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <map>

#include "select/digest.hpp"
#include "select/made_up.hpp"
#include "size.hpp"
#include "support/build.hpp"
#include "support/process.hpp"
#include "trapline/report.hpp"

namespace trapline::benchmarks {
namespace {

const testing::Scratch report_files;

/// Writes by 8 threads from 200 stacks of 12 frames each.
void record_writes(const std::string& path, std::int64_t hits) {
    std::vector<Stack> stacks;
    for (int i = 0; i < 200; ++i) {
        std::vector<std::pair<std::string, int>> places{{"writer_" + std::to_string(i % 20), 1}};
        for (int depth = 1; depth < 12; ++depth)
            places.emplace_back("caller_" + std::to_string(depth), 1 + i / depth);
        stacks.push_back(testing::stack_of(places));
    }
    const auto sink = open_sink(Output(path), Format::json);
    select::Digest digest({});
    sink->write(testing::bank_start());
    for (std::int64_t i = 0; i < hits; ++i) {
        Hit hit = testing::write_by(stacks[i * 7 % stacks.size()], i, i + 1, i * 5'000);
        hit.tid = Tid(static_cast<int>(42 + i / 1'000 % 8));
        digest.add(hit);
        sink->write(hit);
    }
    Summary summary{.time_ns = testing::made_up_start_ns + hits * 5'000};
    digest.summarize(summary);
    sink->write(summary);
}

const std::string& recording_with(std::int64_t hits) {
    static std::map<std::int64_t, std::string> paths;
    const auto [entry, is_new] =
        paths.try_emplace(hits, report_files / (std::to_string(hits) + ".jsonl.zst"));
    if (is_new) record_writes(entry->second, hits);
    return entry->second;
}

/// Returns the command's peak memory in megabytes.
double convert(const std::string& recording, const std::string& format, const std::string& output) {
    const testing::Process command({TRAPLINE_COMMAND, "report", recording, "--format", format, "-o", output});
    int status = 0;
    rusage usage{};
    if (wait4(command.pid().value, &status, 0, &usage) < 0 || status != 0)
        throw std::runtime_error("the report failed");
    return static_cast<double>(usage.ru_maxrss) / 1024;
}

void replay(benchmark::State& state, const std::string& format) {
    const std::string& recording = recording_with(state.range());
    while (state.KeepRunning()) state.counters["peak_MB"] = convert(recording, format, "/dev/null");
    state.SetItemsProcessed(state.iterations() * state.range());
}

void short_and_long(benchmark::internal::Benchmark* each) {
    each->Arg(sized(100'000))
        ->Arg(sized(1'000'000))
        ->Iterations(rounds(3))
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(replay, text, "text")->Apply(short_and_long);
BENCHMARK_CAPTURE(replay, json, "json")->Apply(short_and_long);
BENCHMARK_CAPTURE(replay, folded, "folded")->Apply(short_and_long);
BENCHMARK_CAPTURE(replay, html, "html")->Apply(short_and_long);
BENCHMARK_CAPTURE(replay, pprof, "pprof")->Apply(short_and_long);
BENCHMARK_CAPTURE(replay, trace, "trace")->Apply(short_and_long);

}  // namespace
}  // namespace trapline::benchmarks
