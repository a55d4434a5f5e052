#include "cli/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>

#include "base/text.hpp"
#include "os/proc.hpp"
#include "os/target.hpp"
#include "select/pattern.hpp"

namespace trapline::cli {
namespace {

Error bad_value(std::string_view text, std::string_view wanted, const std::string& remedy) {
    return {Error::Kind::usage, fmt::format("'{}' is not {}", text, wanted), remedy};
}

struct Unit {
    std::string_view name;
    std::uint64_t factor;
};

/// A decimal number times its unit, rounded; nothing unless that is from 1 to INT64_MAX.
std::optional<std::uint64_t> parse_scaled(std::string_view text, std::initializer_list<Unit> units) {
    const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
    const auto* unit = std::ranges::find(units, text.substr(digits.size()), &Unit::name);
    if (unit == units.end()) return {};
    if (const auto whole = parse_unsigned(digits)) {
        if (*whole == 0 || *whole > INT64_MAX / unit->factor) return {};
        return *whole * unit->factor;
    }
    double number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    number = std::round(number * static_cast<double>(unit->factor));
    if (error != std::errc{} || end != digits.data() + digits.size() || unit->factor == 1) return {};
    if (number < 1 || number >= 0x1p63) return {};
    return static_cast<std::uint64_t>(number);
}

int parse_id(std::string_view text) {
    const auto id = parse_unsigned(text);
    if (!id || *id == 0 || *id > INT_MAX)
        throw bad_value(text, "a process or thread id", "give a number; `pidof NAME` finds a program's");
    return static_cast<int>(*id);
}

template <typename Id>
void add_new_ids(std::vector<Id>& ids, std::string_view text) {
    const auto pieces = split(text, ',');
    if (pieces.empty()) parse_id(text);
    for (const std::string_view piece : pieces) {
        const Id id(parse_id(piece));
        if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
    }
}

}  // namespace

std::uint64_t parse_count(std::string_view text) {
    const auto count =
        parse_scaled(text, {{"", 1}, {"k", 1'000}, {"K", 1'000}, {"M", 1'000'000}, {"G", 1'000'000'000}});
    if (!count)
        throw bad_value(text, "a count", "give a whole number from 1 to 2^63 - 1, such as 20, 10k or 5M");
    return *count;
}

std::chrono::nanoseconds parse_duration(std::string_view text) {
    constexpr std::uint64_t second = 1'000'000'000;
    const auto time = parse_scaled(text, {{"ns", 1},
                                          {"us", 1'000},
                                          {"ms", 1'000'000},
                                          {"", second},
                                          {"s", second},
                                          {"m", 60 * second},
                                          {"h", 3600 * second}});
    if (!time) throw bad_value(text, "a duration", "give a time above 0, such as 200ms, 1.5s, 10m or 2h");
    return std::chrono::nanoseconds(*time);
}

double parse_percent(std::string_view text) {
    constexpr std::uint64_t steps = 1'000'000;
    const auto scaled = parse_scaled(text, {{"", steps}, {"%", steps}});
    if (!scaled || *scaled > 100 * steps)
        throw bad_value(text, "a percentage", "give one above 0 and up to 100, such as 2% or 0.5%");
    return static_cast<double>(*scaled) / (100.0 * steps);
}

std::vector<int> parse_cpus(std::string_view text) {
    try {
        return os::parse_cpu_list(text);
    } catch (const Error& error) {
        throw bad_value(text, "a list of CPUs", error.remedy());
    }
}

std::size_t parse_choice(std::string_view text, const std::vector<std::string>& choices) {
    const auto found = std::find(choices.begin(), choices.end(), text);
    if (found == choices.end()) throw bad_value(text, "a choice", "give one of " + join(choices, ", "));
    return found - choices.begin();
}

void add_ids(std::vector<Pid>& ids, std::string_view text) {
    add_new_ids(ids, text);
}

void add_ids(std::vector<Tid>& ids, std::string_view text) {
    add_new_ids(ids, text);
}

void add_process_option(CommandLine& line, Target& target) {
    line.option("-p,--pid", "PID[,PID]", "Running processes, with all their threads.",
                [&](const std::string& text) { add_ids(target.processes, text); });
}

void add_thread_option(CommandLine& line, Target& target) {
    line.option("-t,--tid", "TID[,TID]", "Running threads.",
                [&](const std::string& text) { add_ids(target.threads, text); });
}

void add_target_options(CommandLine& line, Target& target) {
    line.heading("TARGET is `-- COMMAND [ARGS]`, to start a command, or one of");
    add_process_option(line, target);
    add_thread_option(line, target);
    line.flag("-a,--all-cpus", "The whole machine.", target.whole_machine);
    line.option("-C,--cpu", "CPUS",
                "These CPUs, such as 0,2-5. Beside a command or a process: only while it runs there.",
                [&](const std::string& text) { target.cpus = parse_cpus(text); });
}

void finish_target(const CommandLine& line, Target& target) {
    if (const auto& command = line.command()) {
        if (command->empty()) throw line.misuse("no command follows --", "name it: -- ./program ARGS");
        target.command = *command;
    }
    const int given =
        !target.command.empty() + !target.processes.empty() + !target.threads.empty() + target.whole_machine;
    if (given > 1)
        throw line.misuse("more than one kind of target", "give only one of -- COMMAND, -p, -t and -a");
    if (given == 1) return;
    if (target.cpus.empty())
        throw line.misuse("no target",
                          "end with `-- COMMAND ARGS` to start a program, or attach to one with -p PID");
    target.whole_machine = true;
}

void finish_running_target(const CommandLine& line, const Target& target) {
    if (line.command()) throw line.misuse("this command starts no program", "attach to one with -p PID");
    if (target.processes.empty() && target.threads.empty())
        throw line.misuse("no target", "give -p PID or -t TID");
    if (!target.processes.empty() && !target.threads.empty())
        throw line.misuse("more than one kind of target", "give only one of -p and -t");
    os::check_target(target);
}

void add_stack_options(CommandLine& line, std::string_view things, std::string_view stack,
                       std::vector<std::string>& from, std::vector<std::string>& not_from) {
    const auto add_to = [](std::vector<std::string>& patterns) {
        return [&patterns](const std::string& text) {
            select::check_pattern(text);
            patterns.push_back(text);
        };
    };
    line.option("--from", "FUNC",
                fmt::format("Only {} with this function on {}. Repeatable; takes globs and 'libc.so.6::*'.",
                            things, stack),
                add_to(from));
    line.option("--not-from", "FUNC", fmt::format("Only {} without this function on {}.", things, stack),
                add_to(not_from));
}

void add_selection_options(CommandLine& line, Selection& selection) {
    line.heading("Which hits");
    line.flag("--changes", "Only hits that change the value.", selection.changes_only);
    line.option("--if", "EXPR", "Only hits where this C expression holds, such as 'new < 0 && tid != pid'.",
                selection.condition);
    add_stack_options(line, "hits", "the stack", selection.from, selection.not_from);
    line.option("--last", "N", "Keep only the last N hits of each watch, and report them at the end.",
                [&](const std::string& text) { selection.last = parse_count(text); });
    add_choice<GroupBy>(line, "--by", "GROUP",
                        "Sum up by site (the default), caller, stack, thread or function, as a call tree.",
                        {GroupBy::site, GroupBy::caller, GroupBy::stack, GroupBy::thread, GroupBy::function},
                        selection.by);
}

void add_detail_options(CommandLine& line, SinkOptions& options) {
    line.flag("-g,--call-graph",
              "Show every hit with its stack. By default each distinct stack is shown once, and a flood is "
              "thinned out.",
              options.every_stack);
    line.flag("--registers", "Add the registers to each hit.", options.registers);
    line.flag("--summary-only", "No hit lines or records. On a terminal, a live table of the writers.",
              options.summary_only);
}

}  // namespace trapline::cli
