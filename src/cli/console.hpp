// The user's terminal, and messages on standard error.
#pragma once

#include <string_view>

namespace trapline::cli {

/// May we move the cursor on a terminal?
bool terminal_is_capable();

/// Is `fd` a terminal that the shell has given to another job than the one that trapline started in?
bool is_in_background(int fd) noexcept;

/// Failures are ignored: there is nowhere left to report them.
void print_to_stderr(std::string_view text);

/// "trapline: cause", then the remedy on a line of its own. Both are made printable.
void print_error(std::string_view cause, std::string_view remedy = {});

}  // namespace trapline::cli
