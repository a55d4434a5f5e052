// The tools that are compared, each set to watch tests/targets/timed_stores.c, timed_objects.c,
// timed_calls.c or timed_hooks.c.
#pragma once

#include "support/build.hpp"
#include "watching/run.hpp"

namespace trapline::benchmarks {

/// The labels of numbers in the output of the two programs, and in trapline's summary.
constexpr std::string_view each_ns = "each_ns=";
constexpr std::string_view summary_hits = R"("type":"summary","hits":)";
constexpr std::string_view summary_lost = R"("lost":)";

/// Each function makes one run, and throws if the tool's account of it is wrong.
class Contenders {
public:
    /// The command line of timed_stores.
    Command stores(long count, const Command& options = {}) const;

    /// Under a watchpoint that only counts.
    Run floor(long count, const Command& options = {}) const;

    /// `trapline watch total OPTIONS -- PROGRAM`, with JSON output. The caller checks it.
    static Run watch(const Command& options, const Command& program);

    /// The same, where exactly `hits` must be reported and none lost.
    static Run watch_exactly(long hits, const Command& options, const Command& program);

    /// `count` stores from two threads, while nothing reads trapline's output. It may lose hits, if it counts
    /// them.
    Run watch_unread(long count, const std::string& engine) const;

    /// Records every hit in a file, and returns how many have their value and their whole stack there.
    long whole_records(const Command& program) const;

    /// With a backtrace at each of the `hits` that pass `condition`.
    Run gdb(long hits, const std::string& condition, const Command& program) const;

    struct Sampled {
        double each_ns;
        double lost_percent;
    };
    Sampled perf_record(long count, const Command& options = {}) const;

    /// Both watch each object of timed_objects while it is open. gdb can hold only four.
    Run watch_objects(long live, long turns) const;
    Run gdb_objects(long live, long turns) const;

    /// `trapline watch ARGUMENTS` on `count` calls of each function of timed_calls. It must report one hit.
    Run watch_calls(long count, const Command& arguments) const;

    /// timed_hooks, under `trapline watch ARGUMENTS`, or alone if there are none. It must report so many
    /// hits.
    Run hooked(const std::string& what, long count, const Command& arguments = {}, long hits = 0) const;

private:
    /// In a recording of perf.
    static long distinct_samples(const std::string& path);

    Run run_gdb(const std::string& script, const Command& program) const;

    testing::Scratch scratch_;
    // perf record needs an address that is known beforehand.
    std::string stores_ = testing::build("timed_stores.c", {"-no-pie", "-pthread"});
    std::string objects_ = testing::build("timed_objects.c");
    std::string calls_ = testing::build("timed_calls.c");
    std::string hooks_ = testing::build("timed_hooks.c", {"-pthread"});
};

}  // namespace trapline::benchmarks
