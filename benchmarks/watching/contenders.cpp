#include "watching/contenders.hpp"

#include <fmt/format.h>

#include <fstream>

namespace trapline::benchmarks {
namespace {

Run run_trapline(const Command& arguments, const Command& program) {
    return Run(Command{TRAPLINE_COMMAND, "watch", "--format", "json"} + arguments + Command{"--"} + program);
}

void expect_exactly(const Run& run, long hits) {
    run.expect_number(summary_hits, hits);
    run.expect_number(summary_lost, 0);
    run.expect_occurrences(R"("exact":true)", 1);
}

}  // namespace

Command Contenders::stores(long count, const Command& options) const {
    return Command{stores_, std::to_string(count)} + options;
}

Run Contenders::floor(long count, const Command& options) const {
    Run run(stores(count, Command{"floor"} + options));
    run.expect_number("traps=", count);
    return run;
}

Run Contenders::watch(const Command& options, const Command& program) {
    return run_trapline(Command{"total"} + options, program);
}

Run Contenders::watch_exactly(long hits, const Command& options, const Command& program) {
    Run run = watch(options, program);
    expect_exactly(run, hits);
    return run;
}

Run Contenders::watch_unread(long count, const std::string& engine) const {
    // The program's own output goes to a file, where it appears at its exit. Only then are the records read.
    const std::string script = R"(
        rm -f "$0"
        "$@" | { timeout 60 sh -c 'until [ -s "$0" ]; do sleep 0.1; done' "$0" && tail -n 1; })";
    const std::string output = scratch_ / "output";
    const Command watch{TRAPLINE_COMMAND, "watch", "total", "--engine", engine,
                        "--format",       "json",  "-o",    "-"};
    Run run(Command{"sh", "-c", script, output} + watch + Command{"--"} +
            stores(count, {"threads=2", "output=" + output}));
    run.expect_number(summary_hits, count - static_cast<long>(run.number(summary_lost)));
    return run;
}

long Contenders::whole_records(const Command& program) const {
    const std::string path = scratch_ / "run.jsonl";
    const std::string script =
        R"sh("$@" && echo "whole=$(grep -c '^{"type":"hit".*"new":[0-9].*"function":"main"' "$0")")sh";
    const Run run(Command{"sh", "-c", script, path, TRAPLINE_COMMAND, "watch", "total", "-o", path, "--"} +
                  program);
    std::filesystem::remove(path);
    return static_cast<long>(run.number("whole="));
}

Run Contenders::run_gdb(const std::string& script, const Command& program) const {
    const std::string path = scratch_ / "commands.gdb";
    std::ofstream(path) << script;
    return Run(Command{"gdb", "-q", "-nx", "-batch", "-x", path, "--args"} + program);
}

Run Contenders::gdb(long hits, const std::string& condition, const Command& program) const {
    Run run =
        run_gdb(fmt::format("break main\nrun\nwatch total{}\ncommands\nbacktrace\ncontinue\nend\ncontinue\n",
                            condition.empty() ? "" : " if " + condition),
                program);
    run.expect_occurrences(" in main (", hits);
    return run;
}

// perf record can write a sample twice. Its perf_mmap__push reads the head of the ring twice, copies up to
// the second reading, and goes on from the first the next time. So samples are told apart by thread and time.
long Contenders::distinct_samples(const std::string& path) {
    const Run counting({"sh", "-c",
                        R"sh(echo "distinct=$(perf script -i "$0" -F tid,time --ns | sort -u | wc -l)")sh",
                        path});
    return static_cast<long>(counting.number("distinct="));
}

Contenders::Sampled Contenders::perf_record(long count, const Command& options) const {
    const std::string event = fmt::format("mem:{:#x}/8:w", testing::address_of(stores_, "total"));
    const std::string samples = scratch_ / "perf.data";
    const Run run(Command{"perf", "record", "-e", event + "u", "-c", "1", "--call-graph", "dwarf", "-N", "-o",
                          samples, "--"} +
                  stores(count, options));
    const double kept = static_cast<double>(distinct_samples(samples)) / static_cast<double>(count);
    std::filesystem::remove(samples);
    run.expect(kept > 0 && kept <= 1, "its samples are not the stores");
    return {run.number(each_ns), 100 * (1 - kept)};
}

Run Contenders::watch_calls(long count, const Command& arguments) const {
    Run run = run_trapline(arguments + Command{"--summary-only"}, {calls_, std::to_string(count)});
    expect_exactly(run, 1);
    return run;
}

Run Contenders::hooked(const std::string& what, long count, const Command& arguments, long hits) const {
    const Command program{hooks_, what, std::to_string(count)};
    if (arguments.empty()) return Run(program);
    Run run = run_trapline(arguments + Command{"--summary-only"}, program);
    expect_exactly(run, hits);
    return run;
}

Run Contenders::watch_objects(long live, long turns) const {
    Run run = run_trapline(
        {"object->key", "--at", "object_open", "--at-every", "--until", "object_close", "--summary-only"},
        {objects_, std::to_string(live), std::to_string(turns)});
    expect_exactly(run, live);
    return run;
}

Run Contenders::gdb_objects(long live, long turns) const {
    // Watchpoints are numbered from 3, after the two breakpoints.
    const std::string script = R"(
        set $oldest = 3
        break object_open
        commands
            silent
            watch -location object->key
            commands
                continue
            end
            continue
        end
        break object_close
        commands
            silent
            delete $oldest
            set $oldest = $oldest + 1
            continue
        end
        run
    )";
    Run run = run_gdb(script, {objects_, std::to_string(live), std::to_string(turns)});
    run.expect_occurrences("New value = 1", live);
    return run;
}

}  // namespace trapline::benchmarks
