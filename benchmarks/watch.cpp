// `trapline watch` side by side with gdb and perf record. docs/performance.md has the method.
//
// watch_bench [NAME...]
#include <algorithm>
#include <array>

#include "os/descriptor.hpp"
#include "os/proc.hpp"
#include "support/probes.hpp"
#include "support/process.hpp"
#include "watching/contenders.hpp"
#include "watching/named.hpp"

namespace trapline::benchmarks {
namespace {

/// How much two medians may differ and still count as the same.
constexpr double same_time = 1.05;
constexpr double same_memory = 1.1;

std::string on_every_core() {
    return fmt::format("threads={}", os::online_cpus().size());
}

Command summary_by(const std::string& engine) {
    return {"--engine", engine, "--summary-only"};
}

/// The CPU time of all of trapline's threads.
double own_seconds(const Run& run) {
    return run.cpu_seconds - run.number("cpu_s=");
}

class Benchmarks : Contenders {
public:
    void cost() const {
        const long count = sized(20'000), stopped = sized(4'000), debugged = sized(300);
        const auto ns = medians(
            rounds(5),
            {[&] { return floor(count).number(each_ns); }, [&] { return hit_ns(count, summary_by("bpf")); },
             [&] { return hit_ns(count, summary_by("perf")); }, [&] { return short_stack_hit_ns(count); },
             [&] { return hit_ns(stopped, summary_by("ptrace")); },
             [&] { return perf_record(count).each_ns; },
             [&] { return gdb(debugged, "", stores(debugged)).number(each_ns); }});
        // AMD's processors make the copying dearer.
        const std::string processor = os::read_file("/proc/cpuinfo").value_or("");
        const bool is_amd = processor.find("AuthenticAMD") != std::string::npos;
        const bool is_intel = processor.find("GenuineIntel") != std::string::npos;
        print_cost("A hit with values and stack, `bpf`", ns[1], ns[0],
                   {.must = is_amd ? 1.5 : 1.25, .aim = 1.1});
        const Target for_perf{.must = is_intel ? 1.35 : 1.7, .aim = 1.25};
        print_cost("The same, `perf`", ns[2], ns[0], for_perf);
        print_cost("The same, `perf` with 1 KiB of stack", ns[3], ns[0], for_perf);
        print_cost("The same, `ptrace`", ns[4], ns[0]);
        print_cost("The same without values, `perf record`", ns[5], ns[0]);
        print_cost("The same with values, gdb", ns[6], ns[0]);
    }

    void filter() const {
        const long count = sized(40'000), debugged = sized(1'000);
        double waits = 0;
        const auto rejected_ns = [&](const Command& test, const Command& program) {
            const Run run = watch_exactly(1, summary_by("bpf") + test, program);
            waits = std::max(waits, run.number("waits="));
            return run.number(each_ns);
        };
        const auto ns = medians(
            rounds(5),
            {[&] { return floor(count).number(each_ns); }, [&] { return hit_ns(count, summary_by("bpf")); },
             [&] {
                 return rejected_ns({"--if", fmt::format("new == {}", count)}, stores(count));
             },
             [&] { return rejected_ns({"--changes"}, stores(count, {"same"})); },
             [&] { return gdb(1, fmt::format("total == {}", debugged), stores(debugged)).number(each_ns); }});
        print_cost("A hit that `--if 'new == N'` rejects, `bpf`", ns[2], ns[0], {.aim = 1.05});
        print_cost("A hit that `--changes` rejects, `bpf`", ns[3], ns[0], {.aim = 1.05});
        const double dearer = std::max(ns[2], ns[3]);
        print_row("The dearer of those two", dearer / ns[1], "× a reported hit", microseconds(dearer, ns[1]),
                  {.must = 1});
        print_row("Stops of the target meanwhile", waits, "stops", fmt::format("{} hits", count),
                  {.must = 0});
        print_cost("A hit that `watch if` rejects, gdb", ns[4], ns[0]);
    }

    void patch() const {
        const long count = sized(40'000'000), trapped = sized(20'000), debugged = sized(300);
        const auto patched_ns = [&](long hits, const Command& options) {
            return [=, this] {
                return watch_exactly(hits, Command{"--patch"} + options, stores(count)).number(each_ns);
            };
        };
        const auto ns =
            medians(rounds(3), {[&] { return floor(trapped).number(each_ns); },
                                [&] { return Run(stores(count)).number(each_ns); },
                                patched_ns(1, {"--if", fmt::format("new == {}", count)}),
                                patched_ns(count, {"--summary-only"}), patched_ns(count, {"--last", "20"}),
                                patched_ns(count, {"--summary-only", "--by", "stack"}),
                                [&] { return perf_record(trapped).each_ns; },
                                [&] { return gdb(debugged, "", stores(debugged)).number(each_ns); }});
        const auto print_gain = [&](const std::string& what, double each, double must, double aim) {
            const double added = std::max(each - ns[1], 0.1);
            print_row(what, ns[0] / added, "× as cheap as the floor",
                      fmt::format("{:.1f} ns against {:.0f} ns", added, ns[0]),
                      {Target::at_least, must, aim});
        };
        print_gain("A patched hit that `--if 'new == N'` rejects", ns[2], 200, 500);
        print_gain("One that is counted by site", ns[3], 100, 400);
        print_gain("One that is kept for `--last 20`", ns[4], 100, 400);
        print_gain("One that is counted by its stack of 13 frames", ns[5], 50, 100);
        print_cost("A sample with a stack, `perf record`", ns[6], ns[0]);
        print_cost("A hit with a stack, gdb", ns[7], ns[0]);
    }

    void hooks() const {
        const auto print_slowdown = [&](const std::string& title, const std::string& what,
                                        const Command& arguments, long hits, const Target& target) {
            const long count = sized(what == "calls" ? 200'000'000 : 20'000'000), stopped = sized(2'000);
            const auto ns = medians(
                rounds(3),
                {[&] { return hooked(what, count).number(each_ns); },
                 [&] { return hooked(what, count, arguments + Command{"--patch"}, hits).number(each_ns); },
                 [&] { return hooked(what, stopped, arguments, hits).number(each_ns); }});
            print_row(
                title, ns[1] / ns[0], "× alone",
                fmt::format("{:.1f} ns against {:.1f} ns; {:.0f} ns without `--patch`", ns[1], ns[0], ns[2]),
                target);
        };
        const Target target{.must = 3, .aim = 1.5};
        print_slowdown("`malloc` and `free` under `--heap`", "blocks", {"kept[2]", "--heap"}, 1, target);
        print_slowdown("The same while two threads allocate", "crowd", {"kept[2]", "--heap"}, 1, target);
        print_slowdown("The same under a declined `--at malloc:return --at-if`", "blocks",
                       {"((long*)$return)[2]", "--at", "malloc:return", "--at-if", "$return == kept"}, 1,
                       target);
        print_slowdown("The same under `--until free`", "blocks", {"*to", "--at", "note", "--until", "free"},
                       2, target);
        print_slowdown("A call of two instructions that `--at-if` declines", "calls",
                       {"*to", "--at", "note", "--at-if", "number == -1"}, 1, target);
    }

    void neighbours() const {
        if (!testing::has_protection_keys())
            return fmt::print("| This machine has no protection keys | | | | | |\n");
        setenv("TRAPLINE_USERFAULTFD", "0", 1);
        const auto ns =
            medians(rounds(3),
                    {[&] { return hooked("neighbours", sized(10'000), {"paged.table"}, 1).number(each_ns); },
                     [&] {
                         return hooked("neighbours", sized(20'000'000), {"paged.table", "--patch"}, 1)
                             .number(each_ns);
                     }});
        unsetenv("TRAPLINE_USERFAULTFD");
        print_row("A patched store to a neighbour on a protected page", ns[0] / ns[1],
                  "× as cheap as its fault", fmt::format("{:.0f} ns against {:.0f} ns", ns[1], ns[0]),
                  {Target::at_least, 100, 500});
    }

    /// From 3.12 on, CPython does not count the references to `None`.
    void interpreter() const {
        const std::string python =
            testing::run(
                {"python3", "-c", "import sys; print(sys.executable * (sys.version_info < (3, 12)), end='')"})
                .out;
        if (python.empty()) return fmt::print("| This needs CPython 3.11 or older | | | | | |\n");
        const Command program{python, testing::target_source("timed_none.py"), std::to_string(sized(50))};
        const Command fixed{"setarch", "-R"};
        const std::string event =
            fmt::format("mem:{:#x}/8:w", static_cast<Address>(Run(fixed + program).number("none=")));
        const auto watched = [&](const Command& options) {
            Run run(
                Command{TRAPLINE_COMMAND, "watch", "_Py_NoneStruct/8", "--summary-only", "--format", "json"} +
                options + Command{"--"} + program);
            run.expect_number(summary_lost, 0);
            return run;
        };
        double hits = 0;
        const auto seconds = medians(
            rounds(3), {[&] {
                            return Run(fixed + Command{"perf", "stat", "-e", event} + program).seconds;
                        },
                        [&] {
                            const Run run = watched({});
                            hits = run.number(summary_hits);
                            return run.seconds;
                        },
                        [&] { return Run(program).number("seconds="); },
                        [&] { return watched({"--patch"}).number("seconds="); }});
        const auto from = [&](std::size_t index) {
            return fmt::format("{:.2f} s against {:.2f} s, {:.0f} hits", seconds[index], seconds[index - 1],
                               hits);
        };
        print_row("Whole run of CPython with `None`'s count watched", seconds[1] / seconds[0], "× floor",
                  from(1), {.must = 1.5, .aim = 1.2});
        print_row("Its work with `--patch`", seconds[3] / seconds[2], "× alone", from(3),
                  {.must = 3, .aim = 1.5});
    }

    void arguments() const {
        const long count = sized(40'000);
        double waits = 0;
        const auto rejected_ns = [&](const std::string& function, const Command& arguments) {
            const Run run = watch_calls(count, arguments);
            waits = std::max(waits, run.number(function + "_waits="));
            return run.number(function + "_ns=");
        };
        const auto declined_ns = [&](const std::string& function) {
            return rejected_ns(function,
                               {"*to", "--at", function, "--at-if", fmt::format("number == {}", count)});
        };
        const auto ns = medians(
            rounds(5), {[&] { return floor(count).number(each_ns); }, [&] { return declined_ns("branch"); },
                        [&] { return declined_ns("leaf"); },
                        [&] {
                            return rejected_ns(
                                "branch", {"branch:x", "--if", fmt::format("branch::number == {}", count)});
                        }});
        const Target target{.must = 1.5, .aim = 0.5};
        print_cost("An arrival that `--at-if` declines, at a `push`", ns[1], ns[0], target);
        print_cost("The same at a store", ns[2], ns[0], target);
        print_cost("A hit of `FUNC:x` that `--if` on an argument rejects", ns[3], ns[0], target);
        print_row("Stops of the target meanwhile", waits, "stops", fmt::format("{} calls", count),
                  {.must = 0});
    }

    void runs() const {
        whole_run(10, rounds(9), {Target::at_least, 2, 10});
        whole_run(sized(3'000), rounds(3), {Target::at_least, 30, 100});
    }

    void flood() const {
        const long count = sized(500'000);
        for (const std::string engine : {"bpf", "perf"}) {
            const Run brief = watch_exactly(10, summary_by(engine), stores(10));
            const Run alone = flooded(count, summary_by(engine), {});
            const Run together = flooded(count, summary_by(engine), {on_every_core()});
            const std::string total = fmt::format("{} hits", count);
            print_row(fmt::format("Lost in a tight loop, `{}`", engine), alone.number(summary_lost), "hits",
                      total, {.must = 0});
            print_row("The same with every core writing", together.number(summary_lost), "hits", total,
                      {.aim = 0});
            const double seconds = own_seconds(alone) - own_seconds(brief);
            print_row(fmt::format("trapline's CPU time for a repeated hit, `{}`", engine),
                      seconds * 1e6 / alone.number(summary_hits), "µs",
                      fmt::format("{:.0f} ms for {}", seconds * 1000, total), {.must = 0.7, .aim = 0.3});
        }
        // Each sample takes 8 KiB of disk.
        print_row("Lost in a tight loop, `perf record`", perf_record(count / 10).lost_percent, "%",
                  fmt::format("{} hits", count / 10));
    }

    void stacks() const {
        const long count = sized(300'000), recorded = sized(100'000), distinct = sized(100'000);
        const Command varied{"stacks=5000"};
        const std::string total = fmt::format("{} hits", count);
        double lost = 0, cpu_seconds = 0;
        const auto watched_seconds = [&] {
            const Run run = flooded(count, {"--summary-only"}, varied);
            lost = std::max(lost, run.number(summary_lost));
            cpu_seconds = own_seconds(run);
            return run.seconds;
        };
        const auto seconds =
            medians(rounds(3), {[&] { return floor(count, varied).seconds; }, watched_seconds});
        print_row("Whole run with 5,000 deep stacks", seconds[1] / seconds[0], "× floor",
                  fmt::format("{:.2f} s against {:.2f} s", seconds[1], seconds[0]),
                  {.must = 1.5, .aim = 1.2});
        print_row("Lost meanwhile", lost, "hits", total, {.must = 0});
        print_row("trapline's CPU time for each of those hits",
                  cpu_seconds * 1e6 / static_cast<double>(count), "µs", total);
        print_row("Missing or incomplete in a recording",
                  static_cast<double>(recorded - whole_records(stores(recorded, varied))), "hits",
                  fmt::format("{} hits", recorded), {.must = 0});

        const Run by_stack = watch_exactly(distinct, {"--summary-only", "--by", "stack"},
                                           stores(distinct, {fmt::format("stacks={}", distinct)}));
        by_stack.expect_occurrences(R"("count":1,)", distinct);
        print_row("Peak memory with `--by stack`", by_stack.peak_megabytes, "MB",
                  fmt::format("{} distinct stacks", distinct), {.must = 150, .aim = 60});
    }

    void loss() const {
        constexpr long count = 100'000;
        const int runs = rounds(10);
        const auto print_lossy_runs = [&](const std::string& what, const std::function<Run()>& make_run) {
            int lossy = 0;
            for (int i = 0; i < runs; ++i) lossy += make_run().number(summary_lost) != 0 ? 1 : 0;
            // No ring outlasts a host that takes the reader's processor away, so one run may lose hits.
            print_row(what, lossy, "runs", fmt::format("{} runs", runs), {.must = 1, .required = true});
        };
        for (const std::string engine : {"bpf", "perf"}) {
            print_lossy_runs(fmt::format("Runs of a tight loop that lose hits, `{}`", engine),
                             [&] { return flooded(sized(count), summary_by(engine), {}); });
            print_lossy_runs("The same from two threads, with the output unread until their end",
                             [&] { return watch_unread(sized(30'000), engine); });
        }
    }

    void memory() const { growth("`--summary-only`", {"--summary-only"}, sized(500'000)); }

    void last() const {
        const long count = sized(20'000);
        const auto ns = medians(rounds(7), {[&] { return hit_ns(count, {}); },
                                            [&] {
                                                return hit_ns(count, {"--last", "20"});
                                            }});
        print_row("A hit with `--last 20`", ns[1] / ns[0], "× a plain watch", microseconds(ns[1], ns[0]),
                  {.must = same_time});
        growth("`--last 20`", {"--last", "20"}, sized(50'000));
    }

    void budget() const {
        const Command program = stores(sized(1'500'000), {"work=500"});
        const auto slowed_ns = [&](const std::string& percent, double& share) {
            const Run run = watch({"--budget", percent, "--summary-only"}, program);
            run.expect(run.number(summary_hits) > 0, "it saw no hit");
            run.expect_number(summary_lost, 0);
            run.expect_occurrences(R"("exact":false)", 1);
            share = run.number(summary_hits) / std::stod(program[1]);
            return run.number(each_ns);
        };
        std::array<double, 2> shares{};
        const auto ns = medians(rounds(5), {[&] { return slowed_ns("2%", shares[0]); },
                                            [&] { return slowed_ns("10%", shares[1]); },
                                            [&] { return Run(program).number(each_ns); }});
        for (std::size_t i = 0; const double percent : {2, 10}) {
            print_row(fmt::format("Slowdown with `--budget {}%`", percent), 100 * (ns[i] / ns[2] - 1), "%",
                      fmt::format("{:.2f}% of the stores seen", 100 * shares[i]), {.must = percent});
            ++i;
        }
    }

    void objects() const {
        constexpr long few = 3;
        const std::array live{few, 100L, sized(10'000)};
        const auto turn_ns = [&](long count) { return watch_objects(count, sized(5'000)).number(each_ns); };
        const auto ns =
            medians(rounds(3), {[&] { return turn_ns(live[0]); }, [&] { return turn_ns(live[1]); },
                                [&] { return turn_ns(live[2]); },
                                [&] { return gdb_objects(few, sized(500)).number(each_ns); }});
        for (std::size_t i = 0; i < live.size(); ++i) {
            print_row(fmt::format("Making and releasing a watch with `--at-every`, {} live", live[i]),
                      ns[3] / ns[i], fmt::format("× as fast as gdb with {}", few), microseconds(ns[i], ns[3]),
                      {Target::at_least, 12, 25});
        }
        print_row(fmt::format("The same, {} live", live[2]), ns[2] / ns[1],
                  fmt::format("× the time with {}", live[1]), microseconds(ns[2], ns[1]),
                  {.must = same_time});
    }

private:
    double hit_ns(long count, const Command& options) const {
        return watch_exactly(count, options, stores(count)).number(each_ns);
    }

    double short_stack_hit_ns(long count) const {
        setenv("TRAPLINE_PERF_STACK", "1024", 1);
        const double ns = hit_ns(count, summary_by("perf"));
        unsetenv("TRAPLINE_PERF_STACK");
        return ns;
    }

    /// A run that may lose hits, if it counts them.
    Run flooded(long count, const Command& options, const Command& program_options) const {
        Run run = watch(options, stores(count, program_options));
        run.expect_number(summary_hits, count - static_cast<long>(run.number(summary_lost)));
        return run;
    }

    static void print_cost(const std::string& what, double ns, double floor_ns, const Target& target = {}) {
        print_row(what, ns / floor_ns, "× floor", microseconds(ns, floor_ns), target);
    }

    void whole_run(long hits, int times, const Target& target) const {
        const auto seconds_with = [&](const char* engine) {
            const Run run = watch_exactly(hits, {"--engine", engine}, stores(hits));
            // The summary has the stack twice more: for the site, and for the final write.
            run.expect_occurrences(R"("function":"main")", hits + 2);
            return run.seconds;
        };
        const std::array engines{"bpf", "perf", "ptrace"};
        const auto seconds = medians(
            times,
            {[&] { return seconds_with(engines[0]); }, [&] { return seconds_with(engines[1]); },
             [&] { return seconds_with(engines[2]); }, [&] { return gdb(hits, "", stores(hits)).seconds; }});
        for (std::size_t i = 0; i < engines.size(); ++i) {
            print_row(fmt::format("Whole run, {} hits with stacks, `{}`", hits, engines[i]),
                      seconds[3] / seconds[i], "× as fast as gdb",
                      fmt::format("{:.0f} ms against {:.0f} ms", seconds[i] * 1000, seconds[3] * 1000),
                      i == 0 ? target : Target{});
        }
    }

    void growth(const std::string& what, const Command& options, long few) const {
        const long many = sized(5'000'000);
        const double before = flooded(few, options, {on_every_core()}).peak_megabytes;
        const Run after = flooded(many, options, {on_every_core()});
        print_row(fmt::format("Peak memory with {}", what), after.peak_megabytes, "MB",
                  fmt::format("{} hits, {} lost", many, after.number(summary_lost)), {.must = 150});
        print_row("The same", after.peak_megabytes / before, fmt::format("× that after {} hits", few),
                  fmt::format("{:.1f} MB against {:.1f} MB", after.peak_megabytes, before),
                  {.must = same_memory});
    }
};

}  // namespace
}  // namespace trapline::benchmarks

int main(int argc, char** argv) {
    using trapline::benchmarks::Benchmarks;
    return trapline::benchmarks::run_named<Benchmarks>({{"cost", &Benchmarks::cost},
                                                        {"filter", &Benchmarks::filter},
                                                        {"patch", &Benchmarks::patch},
                                                        {"hooks", &Benchmarks::hooks},
                                                        {"neighbours", &Benchmarks::neighbours},
                                                        {"interpreter", &Benchmarks::interpreter},
                                                        {"arguments", &Benchmarks::arguments},
                                                        {"runs", &Benchmarks::runs},
                                                        {"flood", &Benchmarks::flood},
                                                        {"stacks", &Benchmarks::stacks},
                                                        {"loss", &Benchmarks::loss},
                                                        {"memory", &Benchmarks::memory},
                                                        {"last", &Benchmarks::last},
                                                        {"budget", &Benchmarks::budget},
                                                        {"objects", &Benchmarks::objects}},
                                                       {argv + 1, argv + argc});
}
