// The command line of `perf-prof breakpoint`.
#include <fmt/format.h>

#include <bit>

#include "base/text.hpp"
#include "cli/breakpoint_sinks.hpp"
#include "cli/commands.hpp"
#include "cli/options.hpp"
#include "cli/worker.hpp"
#include "os/proc.hpp"

namespace trapline::cli {
namespace {

constexpr std::size_t most_breakpoints = 4;

constexpr std::string_view breakpoint_epilogue =
    R"(ADDR is decimal or hex; up to four may be given. LEN is 1 (the default), 2, 4 or 8. The access is w
by default; r means reads and writes; x overrides both.

Examples:
  trapline breakpoint 0x7ffd8c7dae28/8:w -p 4242 -g
  trapline breakpoint 0x401136:x -t 4250 -N 100 --flame-graph callers

`trapline watch` takes names as well, and adds values and source lines.
)";

Breakpoint parse_breakpoint(std::string_view text) {
    const auto refusal = [&](std::string_view cause) {
        return Error(Error::Kind::usage, fmt::format("'{}': {}", text, cause),
                     "write ADDR[/1|2|4|8][:rwx], such as 0x7ffd8c7dae28/8:w");
    };
    const std::string_view place = text.substr(0, text.find(':'));
    const std::string_view letters = text.substr(std::min(place.size() + 1, text.size()));
    const std::string_view digits = place.substr(0, place.find('/'));
    const std::string_view length_digits = place.substr(std::min(digits.size() + 1, place.size()));

    const bool is_hex = digits.starts_with("0x") || digits.starts_with("0X");
    const auto address = is_hex ? parse_unsigned(digits.substr(2), 16) : parse_unsigned(digits);
    if (!address) throw refusal("the address is no decimal or hex number of 64 bits");
    const std::uint64_t length = length_digits.empty() ? 1 : parse_unsigned(length_digits).value_or(0);
    if (length > 8 || !std::has_single_bit(length)) throw refusal("the length is not 1, 2, 4 or 8");
    if (letters.find_first_not_of("rwx") != std::string_view::npos)
        throw refusal("the access is not made of r, w and x");
    if (letters.find('x') != std::string_view::npos) return {*address, sizeof(long), Access::execute};
    return {*address, length,
            letters.find('r') != std::string_view::npos ? Access::read_write : Access::write};
}

std::string spec_of(const Breakpoint& breakpoint) {
    if (breakpoint.access == Access::execute) return fmt::format("{:#x}:x", breakpoint.address);
    return fmt::format("{:#x}/{}:{}", breakpoint.address, breakpoint.length,
                       reads(breakpoint.access) ? "rw" : "w");
}

std::size_t parse_ring_size(std::string_view text) {
    constexpr std::uint64_t most_pages = 1 << 18;
    const std::uint64_t pages = parse_unsigned(text).value_or(0);
    if (pages == 0 || pages > most_pages)
        throw Error(Error::Kind::usage, fmt::format("'{}' is not a number of pages", text),
                    fmt::format("give one from 1 to {}", most_pages));
    return std::bit_ceil(pages) * os::page_size();
}

struct BreakpointOptions {
    Target target;
    WatchOptions watch;
    std::string output = "-";
    std::string flame_graph;
    bool call_graph = false;
    Callchain frames;
    bool verbose = false;
};

void add_perf_prof_options(CommandLine& line, BreakpointOptions& options) {
    const auto add_processes = [&](const std::string& text) { add_ids(options.target.processes, text); };
    const auto add_threads = [&](const std::string& text) { add_ids(options.target.threads, text); };
    const auto set_cpus = [&](const std::string& text) { options.target.cpus = parse_cpus(text); };
    line.heading("Target (the whole machine by default)");
    line.option("-p,--pids", "PID[,PID]", "Running processes.", add_processes);
    line.option("-t,--tids", "TID[,TID]", "Running threads.", add_threads);
    line.option("-C,--cpus", "CPUS", "These CPUs, such as 0,2-5.", set_cpus);
    line.option("--pid", "PID", "", add_processes);
    line.option("--tid", "TID", "", add_threads);
    line.option("--cpu", "CPUS", "", set_cpus);
    line.flag("--exclude-user", "Ignore accesses by user code.", options.watch.exclude_user);
    line.flag("--exclude-kernel", "Ignore accesses by the kernel.", options.watch.exclude_kernel);

    line.heading("Output");
    line.flag("-g,--call-graph", "Add registers and frames to each trap.", options.call_graph);
    line.option("--flame-graph", "NAME", "Write NAME.folded and NAME.html instead of registers and frames.",
                options.flame_graph);
    line.flag("--user-callchain", "", options.frames.user);
    line.flag("--kernel-callchain", "", options.frames.kernel);
    line.flag("--no-user-callchain", "Leave out user frames.", [&] { options.frames.user = false; });
    line.flag("--no-kernel-callchain", "Leave out kernel frames.", [&] { options.frames.kernel = false; });
    line.option("-o,--output", "FILE", "Append to this file.", options.output);
    line.option("-N,--exit-N", "N", "Exit after so many traps; 0 is no limit.", [&](const std::string& text) {
        options.watch.max_hits = text == "0" ? std::nullopt : std::optional(parse_count(text));
    });
    line.option("-m,--mmap-pages", "PAGES", "The size of each ring.",
                [&](const std::string& text) { options.watch.ring_size = parse_ring_size(text); });
    line.flag("-v,--verbose", "Say on standard error when the breakpoints are in place.", options.verbose);
    line.option("-i,--interval", "MS", "Accepted; lines are written as they come.",
                [](const std::string& text) {
                    if (text != "0") parse_count(text);
                });
    line.flag("--order", "Accepted; traps are always in order.", [] {});
}

}  // namespace

int breakpoint_command(CommandLine& line) {
    BreakpointOptions options;
    line.usage("ADDR[/LEN][:rwx]... [OPTIONS] [-- COMMAND]");
    add_perf_prof_options(line, options);
    line.epilogue(breakpoint_epilogue);
    line.parse();
    if (line.operands().empty()) throw line.misuse("no address to watch");
    if (line.operands().size() > most_breakpoints)
        throw line.misuse("more than four breakpoints", "`trapline watch` takes any number");
    if (options.watch.exclude_user && options.watch.exclude_kernel)
        throw line.misuse("--exclude-user and --exclude-kernel leave nothing to see",
                          "give at most one of them");
    std::vector<Breakpoint> breakpoints;
    std::vector<std::string> specs;
    for (const std::string& text : line.operands())
        specs.push_back(spec_of(breakpoints.emplace_back(parse_breakpoint(text))));
    Target& target = options.target;
    target.whole_machine = !line.command() && target.processes.empty() && target.threads.empty();
    finish_target(line, target);

    const bool prints_frames = options.call_graph && options.flame_graph.empty();
    options.watch.registers = prints_frames;
    Fanout outputs;
    Output lines(options.output, Output::Mode::append);
    lines.give_up_if(is_output_overdue, {});
    const bool on_terminal = lines.columns() != 0;
    outputs.add(
        open_trap_lines(std::move(lines), breakpoints,
                        prints_frames ? std::optional(options.frames) : std::nullopt, options.verbose),
        on_terminal);
    if (!options.flame_graph.empty()) outputs.add(open_flame_graph(options.flame_graph, options.frames));
    options.watch.raw_traps = true;
    return run_watch(target, specs, options.watch, outputs);
}

}  // namespace trapline::cli
