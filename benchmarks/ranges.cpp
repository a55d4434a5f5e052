// Watches that are too large for the debug registers. docs/performance.md has the method.
//
// ranges_bench [NAME...]
#include <array>
#include <fstream>

#include "support/probes.hpp"
#include "watching/contenders.hpp"
#include "watching/named.hpp"

namespace trapline::benchmarks {
namespace {

constexpr long mebibyte = 1 << 20;

/// How much two medians may differ and still count as the same.
constexpr double same_time = 1.05;
constexpr double same_memory = 1.1;

std::string option(std::string_view name, long value) {
    return fmt::format("{}={}", name, value);
}

class Benchmarks {
public:
    void against_gdb() const {
        constexpr long writes = 10, work = 1'000'000;
        const long stepped = sized(4'000);
        const auto seconds = medians(rounds(3), {[&] {
                                                     const Command options{option("work", work)};
                                                     return watch(mebibyte, writes, options).seconds;
                                                 },
                                                 [&] { return gdb(writes, 0).seconds; },
                                                 [&] { return gdb(writes, stepped).seconds; }});
        const double scaled = seconds[1] + (seconds[2] - seconds[1]) * work / static_cast<double>(stepped);
        print_row("Ten writes to 1 MiB among a million instructions", scaled / seconds[0], "× gdb's speed",
                  fmt::format("{:.0f} ms against {:.0f} s, scaled from {:.1f} s for {} instructions",
                              seconds[0] * 1000, scaled, seconds[2], stepped),
                  {.sense = Target::at_least, .must = 1000});
    }

    void elsewhere() const {
        const Command options{option("sweeps", sized(200))};
        const auto ns =
            medians(rounds(61), {[&] { return watch(mebibyte, 1, options).number("sweep_ns="); },
                                 [&] {
                                     return Run(Command{program_, "1"} + options).number("sweep_ns=");
                                 }});
        print_row("Code on other pages", ns[0] / ns[1], "× its own time", microseconds(ns[0], ns[1]),
                  {.must = 1.02});
    }

    void calls() const {
        const long count = sized(4'000);
        const auto ns = medians(
            rounds(5), {[&] { return watch(mebibyte, 1, {option("calls", count)}).number("call_ns="); },
                        [&] { return watch(sizeof(long), count, {}, false, "ptrace").number(each_ns); }});
        print_row("A system call", ns[0] / ns[1], "× a `ptrace` hit", microseconds(ns[0], ns[1]));
    }

    void faults() const {
        print_faults("A fault of a store", {});
        print_faults("A fault of an atomic addition", {"add"});
        print_faults("A fault of a store while another thread runs", {"crowd"});
        print_faults("A fault of an atomic addition while another thread runs", {"add", "crowd"});
    }

    void sizes() const {
        const long writes = sized(5'000);
        std::array<double, 2> megabytes{};
        const auto hit_ns = [&](long bytes, double& peak) {
            const Run run = watch(bytes, writes, {"pages=256"});
            peak = std::max(peak, run.peak_megabytes);
            return run.number(each_ns);
        };
        const auto ns = medians(rounds(9), {[&] { return hit_ns(256 * mebibyte, megabytes[0]); },
                                            [&] { return hit_ns(mebibyte, megabytes[1]); }});
        print_row("A hit with 256 MiB watched", ns[0] / ns[1], "× that with 1 MiB",
                  microseconds(ns[0], ns[1]), {.must = same_time});
        print_row("trapline's memory with 256 MiB watched", megabytes[0] / megabytes[1], "× that with 1 MiB",
                  fmt::format("{:.1f} MB against {:.1f} MB", megabytes[0], megabytes[1]),
                  {.must = same_memory});

        const Run refused(Command{"sh", "-c", R"(! "$@")", "sh", TRAPLINE_COMMAND, "watch",
                                  "table/5000000000", "--", program_, "1"});
        refused.expect_occurrences("4 GiB", 1);
        refused.expect_occurrences(each_ns, 0);
        const double accepted = watch(mebibyte, 1, {}).seconds;
        print_row("Refusing 5 GB", refused.seconds / accepted, "× a run with one hit",
                  fmt::format("{:.0f} ms against {:.0f} ms", refused.seconds * 1000, accepted * 1000));
    }

private:
    /// Watches the first `bytes` of the table, and checks that every write is reported.
    Run watch(long bytes, long writes, const Command& options, bool keys = true,
              const std::string& engine = "auto") const {
        Run run(Command{"env", "TRAPLINE_USERFAULTFD=0", option("TRAPLINE_PROTECTION_KEYS", keys ? 1 : 0),
                        TRAPLINE_COMMAND, "watch", fmt::format("table[0..{}]", bytes / sizeof(long)),
                        "--engine", engine, "--summary-only", "--format", "json", "--", program_,
                        std::to_string(writes)} +
                options);
        run.expect_number(summary_hits, writes);
        run.expect_occurrences(R"("exact":true)", 1);
        return run;
    }

    /// It steps through `write_all` alone: stepped, `clock_gettime` would start over for ever.
    Run gdb(long writes, long work) const {
        const std::string script = scratch_ / "commands.gdb";
        std::ofstream(script) << fmt::format(R"(
            set max-value-size unlimited
            set can-use-hw-watchpoints 0
            set print elements 1
            break write_all
            run
            break clock_gettime
            watch table[0]@{}
            commands
                continue
            end
            continue
        )",
                                             mebibyte / sizeof(long));
        Run run(Command{"gdb", "-q", "-nx", "-batch", "-x", script, "--args", program_,
                        std::to_string(writes), option("work", work)});
        run.expect_occurrences("New value", writes);
        return run;
    }

    void print_faults(const std::string& what, const Command& options) const {
        const long writes = sized(4'000);
        const auto hit_ns = [&](long bytes, bool keys, const char* engine) {
            return [=, this] { return watch(bytes, writes, options, keys, engine).number(each_ns); };
        };
        std::vector<std::function<double()>> measures{hit_ns(sizeof(long), false, "ptrace"),
                                                      hit_ns(mebibyte, false, "auto")};
        if (testing::has_protection_keys()) measures.emplace_back(hit_ns(mebibyte, true, "auto"));
        const auto ns = medians(rounds(5), measures);
        for (std::size_t i = 1; i < ns.size(); ++i)
            print_row(what + (i == 1 ? ", `mprotect`" : ", keys"), ns[i] / ns[0], "× a `ptrace` hit",
                      microseconds(ns[i], ns[0]), {.must = 3, .aim = 1.5});
    }

    testing::Scratch scratch_;
    std::string program_ = testing::build("timed_ranges.c");
};

}  // namespace
}  // namespace trapline::benchmarks

int main(int argc, char** argv) {
    using trapline::benchmarks::Benchmarks;
    return trapline::benchmarks::run_named<Benchmarks>({{"gdb", &Benchmarks::against_gdb},
                                                        {"elsewhere", &Benchmarks::elsewhere},
                                                        {"calls", &Benchmarks::calls},
                                                        {"faults", &Benchmarks::faults},
                                                        {"sizes", &Benchmarks::sizes}},
                                                       {argv + 1, argv + argc});
}
