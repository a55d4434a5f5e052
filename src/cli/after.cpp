#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/interrupts.hpp"
#include "cli/options.hpp"
#include "cli/printer.hpp"
#include "os/signals.hpp"
#include "report/wording.hpp"
#include "trapline/remote_alarm.hpp"

namespace trapline::cli {
namespace {

constexpr std::string_view after_epilogue =
    R"(COUNT takes 10k and 5M, and a time such as 200ms for task-clock. Each thread counts for itself.

Examples:
  trapline after 5M -- ./app                          stop it after five million instructions
  trapline after 1000 -e mem:balance:w -p 4242        stop it at the thousandth write
  trapline after 10ms -e task-clock --every --signal PROF -- ./app
)";

int parse_signal(const std::string& text) {
    std::string name = text;
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
    if (!name.starts_with("SIG")) name.insert(0, "SIG");
    if (name == "SIGRTMIN") return SIGRTMIN;
    if (name == "SIGRTMAX") return SIGRTMAX;
    if (name == "SIGIO") return SIGIO;
    NearestNames nearest(name);
    for (int signal = 1; signal <= SIGRTMAX; ++signal) {
        if (signal > SIGSYS && signal < SIGRTMIN) continue;  // The C library's own.
        if (text == std::to_string(signal) || name == os::name_of_signal(signal) ||
            (signal >= SIGRTMIN && name == fmt::format("SIGRTMAX-{}", SIGRTMAX - signal)))
            return signal;
        if (signal <= SIGSYS) nearest.consider(os::name_of_signal(signal));
    }
    const auto suggestion = nearest.suggestion();
    throw Error(Error::Kind::usage, fmt::format("there is no signal '{}'", text),
                fmt::format("{}{}give one as USR1, SIGUSR1, 50 or RTMIN+3; `kill -l` lists them", suggestion,
                            suggestion.empty() ? "" : " "));
}

/// For a clock, a count without a unit of time is nanoseconds.
std::uint64_t parse_amount(const std::string& text, const Event& event) {
    const bool is_time = text.ends_with('s') || text.ends_with('m') || text.ends_with('h');
    if (!is_time) return parse_count(text);
    const auto time = parse_duration(text);
    if (!event.is_clock())
        throw Error(Error::Kind::usage,
                    fmt::format("'{}' is a time, but '{}' is no clock", text, event.name()),
                    "add -e task-clock, or give a count such as 10k or 5M");
    return time.count();
}

std::string expiry_text(const RemoteExpiry& expiry, const Event& event, const RemoteAlarmOptions& options,
                        bool colour) {
    const auto amount = [&](std::uint64_t count) {
        return event.is_clock() ? fmt::format("{:.3f} ms", static_cast<double>(count) / 1e6)
                                : report::grouped(count);
    };
    std::string text = fmt::format("{} to {} when {} reached {}{}\n", os::name_of_signal(options.signal),
                                   report::describe_thread(expiry.comm, expiry.pid, expiry.tid),
                                   printable(event.name()), amount(expiry.count),
                                   expiry.late == 0 ? "" : fmt::format(" ({} late)", amount(expiry.late)));
    if (options.signal != SIGSTOP) return text;
    text += to_text(expiry.stack, colour);
    // With --every it is still traced, so no debugger could attach.
    if (options.repeat == Repeat::once) text += fmt::format("to debug it:     gdb -p {}\n", expiry.pid.value);
    return text + fmt::format("to continue it:  kill -CONT {}\n", expiry.pid.value);
}

void write_expiry(JsonLines& lines, const RemoteExpiry& expiry, const Event& event, int signal) {
    auto json = lines.record("alarm");
    json.key("event").string(event.name()).key("signal").string(os::name_of_signal(signal));
    json.key("count").number(expiry.count).key("late").number(expiry.late);
    json.key("pid").number(expiry.pid.value).key("tid").number(expiry.tid.value);
    json.key("comm").string(expiry.comm).key("ip").address(expiry.ip);
    if (signal == SIGSTOP) json.key("stack").stack(expiry.stack);
}

}  // namespace

int after_command(CommandLine& line) {
    Target target;
    OutputOptions output;
    RemoteAlarmOptions options;
    std::string event_name = "instructions";
    bool quiet = false;
    line.usage("COUNT [-e EVENT] [--signal SIG] [--every] TARGET");
    add_target_options(line, target);
    line.heading("The alarm");
    line.option("-e,--event", "EVENT",
                "What to count, as for `trapline stat`. By default, user instructions.", event_name);
    line.option("--signal", "SIG",
                "USR1, SIGUSR1, 50 or RTMIN+3. By default STOP, which also shows the stack.",
                [&](const std::string& text) { options.signal = parse_signal(text); });
    line.flag("--every", "Signal after every COUNT events, not just once.",
              [&] { options.repeat = Repeat::every; });
    line.flag("--exact", "For instructions: stop early, and step the rest.", options.exact);
    add_output_options(line, output);
    line.flag("-q,--quiet", "Do not report each signal.", quiet);
    line.epilogue(after_epilogue);
    line.parse();
    if (line.operands().size() != 1)
        throw line.misuse("give exactly one COUNT", "as in: trapline after 5M -- ./program");
    finish_target(line, target);
    const Event event(event_name);
    RemoteAlarm alarm(target, event, parse_amount(line.operands().front(), event), options);

    prepare_signals();
    Printer printer(output, !target.command.empty());
    const Interrupts interrupts({[&] { return alarm.pid(); }, [&] { alarm.stop(); }, !target.command.empty(),
                                 options.signal == SIGSTOP});
    bool fired = false;
    const auto exit = alarm.run([&](const RemoteExpiry& expiry) {
        fired = true;
        if (quiet) return;
        printer.print([&](bool colour) { return expiry_text(expiry, event, options, colour); },
                      [&](JsonLines& lines) { write_expiry(lines, expiry, event, options.signal); });
    });
    if (!fired) print_error("no signal was sent: no thread completed the count");
    printer.close();
    return exit.value_or(interrupts.status_without_command()).shell_status();
}

}  // namespace trapline::cli
