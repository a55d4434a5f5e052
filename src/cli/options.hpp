// The options and kinds of value that several commands share. All throw `Error` of kind `usage`.
#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>
#include <vector>

#include "cli/command_line.hpp"
#include "trapline/records.hpp"
#include "trapline/report.hpp"

namespace trapline::cli {

/// At least 1: `20`, `10k`, `5M`, `2G`.
std::uint64_t parse_count(std::string_view text);

/// More than none: `200ms`, `1.5s`; also `ns`, `us`, `m` and `h`. A bare number is seconds.
std::chrono::nanoseconds parse_duration(std::string_view text);

/// `2%` or `2`, as the share 0.02.
double parse_percent(std::string_view text);

/// `0,2-5`, in order and each once.
std::vector<int> parse_cpus(std::string_view text);

/// The place of `text` among `choices`.
std::size_t parse_choice(std::string_view text, const std::vector<std::string>& choices);

/// The `to_string` of each.
template <typename Enum>
std::vector<std::string> names_of(const std::vector<Enum>& choices) {
    std::vector<std::string> names;
    names.reserve(choices.size());
    for (const Enum choice : choices) names.emplace_back(to_string(choice));
    return names;
}

/// Declares an option that sets `chosen` to one of `choices`, by its name.
template <typename Enum, typename Chosen>
void add_choice(CommandLine& line, std::string_view names, std::string_view value_name, std::string_view help,
                const std::vector<Enum>& choices, Chosen& chosen) {
    line.choice(names, value_name, help, names_of(choices),
                [choices, &chosen](std::size_t place) { chosen = choices[place]; });
}

/// Add each id of `4242,4243` that is not there yet.
void add_ids(std::vector<Pid>& ids, std::string_view text);
void add_ids(std::vector<Tid>& ids, std::string_view text);

/// For commands that take only some kinds of target. Both may be repeated.
void add_process_option(CommandLine& line, Target& target);
void add_thread_option(CommandLine& line, Target& target);

/// Declares `-p`, `-t`, `-a` and `-C`, under a heading of their own.
void add_target_options(CommandLine& line, Target& target);

/// After `parse`: takes the command that follows `--`, and insists on exactly one target.
void finish_target(const CommandLine& line, Target& target);

/// The same for a command that takes only `-p` or `-t`. Also throws if one of them does not exist.
void finish_running_target(const CommandLine& line, const Target& target);

/// Declares `--from` and `--not-from`, which keep only `things` by what is on `stack`.
void add_stack_options(CommandLine& line, std::string_view things, std::string_view stack,
                       std::vector<std::string>& from, std::vector<std::string>& not_from);

/// Declares `--changes`, `--if`, `--from`, `--not-from`, `--last` and `--by`.
void add_selection_options(CommandLine& line, Selection& selection);

/// Declares `-g`, `--registers` and `--summary-only`.
void add_detail_options(CommandLine& line, SinkOptions& options);

}  // namespace trapline::cli
