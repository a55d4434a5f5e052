#include "cli/console.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/text.hpp"

namespace trapline::cli {
namespace {

/// The worker may leave it.
const pid_t job_at_start = getpgrp();

}  // namespace

bool terminal_is_capable() {
    const char* terminal = std::getenv("TERM");
    return terminal == nullptr || std::string_view(terminal) != "dumb";
}

bool is_in_background(int fd) noexcept {
    const pid_t foreground = tcgetpgrp(fd);
    return foreground > 0 && foreground != job_at_start;
}

void print_to_stderr(std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), stderr);
}

void print_error(std::string_view cause, std::string_view remedy) {
    std::string text;
    // Later lines keep their own indentation: one may point at a column of the line above.
    for (const std::string_view line : split(cause, '\n'))
        text += (text.empty() ? "trapline: " : "") + printable(line) + '\n';
    for (const std::string_view line : split(remedy, '\n')) text += "  " + printable(line) + '\n';
    print_to_stderr(text);
}

}  // namespace trapline::cli
