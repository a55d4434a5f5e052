// Where a command's output goes, and its messages.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command_line.hpp"
#include "trapline/report.hpp"

namespace trapline::cli {

/// `-o` and `--format`, as given.
struct OutputOptions {
    std::vector<std::string> paths;
    std::optional<Format> format;
    bool every_format = false;  ///< Set before `add_output_options`; if false, only text and JSON.
};

struct Destination {
    Output output;
    Format format;
    bool colour;     ///< It is a terminal, and NO_COLOR is not set.
    bool on_stderr;  ///< It is the same file, pipe or terminal as standard error.
};

/// Declares `-o` and `--format`, under a heading of their own.
void add_output_options(CommandLine& line, OutputOptions& options);

/// Opens every output. Without `-o` that is standard error if trapline starts a command, else standard
/// output. Call it before the target is touched, and `close` each output at the end.
std::vector<Destination> open_outputs(const OutputOptions& options, bool starts_command);

/// Are these two names of one regular file?
bool is_same_file(const std::string& first, const std::string& second);

/// May we move the cursor on a terminal?
bool terminal_is_capable();

/// Is `fd` a terminal that the shell has given to another job than the one that trapline started in?
bool is_in_background(int fd) noexcept;

/// Failures are ignored: there is nowhere left to report them.
void print_to_stderr(std::string_view text);

/// "trapline: cause", then the remedy on a line of its own. Both are made printable.
void print_error(std::string_view cause, std::string_view remedy = {});

}  // namespace trapline::cli
