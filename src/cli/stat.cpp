#include <algorithm>

#include "cli/commands.hpp"
#include "cli/interrupts.hpp"
#include "cli/options.hpp"
#include "cli/printer.hpp"
#include "cli/stat_table.hpp"
#include "trapline/measurement.hpp"

namespace trapline::cli {
namespace {

constexpr std::string_view stat_epilogue =
    R"(An event is a perf name (instructions, page-faults, L1-dcache-loads), a raw code (r01c2), a name
that libpfm4 knows, or mem:SPEC. :u or :k after it counts only in user code or in the kernel.

Examples:
  trapline stat -- gzip big.txt
  trapline stat -e '{cycles,instructions}:u' -r 10 -- ./app
  trapline stat -e mem:requests:w -I 1s -p 4242
)";

struct StatRequest {
    Target target;
    std::vector<std::vector<Event>> groups;
    std::vector<Event> events;
    std::uint64_t repeats = 1;
    std::optional<std::chrono::nanoseconds> interval;
    std::optional<std::chrono::nanoseconds> duration;

    void add_events(std::string_view list) {
        for (auto& group : parse_events(list)) {
            events.insert(events.end(), group.begin(), group.end());
            groups.push_back(std::move(group));
        }
    }
};

void print_table(Printer& printer, const StatTable& table) {
    printer.print([&](bool) { return table.text(); }, [&](JsonLines& lines) { table.write(lines); });
}

/// Prints the intervals, if there are any. Returns the last of them, or the whole run.
StatSample measure(const StatRequest& request, Measurement& measurement, Printer& printer) {
    const auto end = request.duration.value_or(std::chrono::nanoseconds::max());
    StatSample last;
    std::chrono::nanoseconds previous{};
    for (bool over = false; !over;) {
        // Intervals keep to their grid, and skip what a slow output has made them miss.
        const auto step = request.interval.value_or(end);
        const auto due = std::min(end, (previous / step + 1) * step);
        over = measurement.wait(due - measurement.elapsed()) || due == end;
        const auto now = measurement.elapsed();
        last = {measurement.take(), static_cast<std::uint64_t>((now - previous).count())};
        previous = now;
        if (request.interval) print_table(printer, StatTable(request.events, {last}, now.count()));
    }
    return last;
}

/// Returns the first status that is not 0.
int measure_every_run(const StatRequest& request, Printer& printer) {
    const bool starts_command = !request.target.command.empty();
    std::vector<StatSample> samples;
    int status = 0;
    for (bool is_last = false; !is_last;) {
        Measurement measurement(request.target, request.groups);
        const Interrupts interrupts(
            {[&] { return measurement.exit_status() ? std::nullopt : measurement.pid(); },
             [&] { measurement.stop(); }, starts_command});
        samples.push_back(measure(request, measurement, printer));
        is_last = interrupts.any() || samples.size() == request.repeats;
        if (is_last && !request.interval) print_table(printer, StatTable(request.events, samples));
        // After -d the command runs on, and the shell must not take the terminal back from it.
        measurement.detach();
        if (starts_command) measurement.wait();
        if (status == 0) status = measurement.exit_status().value_or(ExitStatus()).shell_status();
    }
    return status;
}

}  // namespace

int stat_command(CommandLine& line) {
    StatRequest request;
    OutputOptions output;
    line.usage("[-e EVENTS] [OPTIONS] TARGET");
    add_target_options(line, request.target);
    line.heading("What to count");
    line.option("-e,--event", "EVENTS",
                "a,b are counted separately, {a,b} as a group. Repeatable. By default, perf's.",
                [&](const std::string& text) { request.add_events(text); });
    line.option("-r,--repeat", "N", "Run the command N times, and give the mean and the standard deviation.",
                [&](const std::string& text) { request.repeats = parse_count(text); });
    line.option("-I,--interval", "DURATION",
                "Print the counts of each interval. A bare number is milliseconds, as in perf.",
                [&](const std::string& text) {
                    const bool is_bare = text.find_first_not_of("0123456789.") == std::string::npos;
                    request.interval = parse_duration(is_bare ? text + "ms" : text);
                });
    line.option("-d,--duration", "DURATION", "Stop counting after so long. The program runs on.",
                [&](const std::string& text) { request.duration = parse_duration(text); });
    add_output_options(line, output);
    line.epilogue(stat_epilogue);
    line.parse();
    if (!line.operands().empty())
        throw line.misuse("unexpected '" + line.operands().front() + "'",
                          "events follow -e, and a command follows --");
    finish_target(line, request.target);
    if (request.repeats > 1 && (request.target.command.empty() || request.interval || request.duration))
        throw line.misuse("-r needs a command to repeat, and cannot be used with -I or -d");
    if (request.interval && request.interval < std::chrono::milliseconds(1))
        throw line.misuse("an interval must be at least 1ms");
    if (request.groups.empty()) {
        request.add_events(request.target.whole_machine ? "cpu-clock" : "task-clock");
        request.add_events(
            "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses");
    }

    prepare_signals();
    Printer printer(output, !request.target.command.empty());
    const int status = measure_every_run(request, printer);
    printer.close();
    return status;
}

}  // namespace trapline::cli
