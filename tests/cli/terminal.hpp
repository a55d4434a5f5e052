// A pseudo-terminal with an interactive shell in it, for tests of job control and of what the screen shows.
#pragma once

#include <optional>
#include <string>

#include "support/process.hpp"

namespace trapline::testing {

class Terminal {
public:
    /// Returns once bash shows its prompt. There, `trapline` is the command under test.
    Terminal();
    Terminal(const Terminal&) = delete;
    /// Kills every process of the terminal's session.
    ~Terminal();

    void type(const std::string& keys);

    /// Waits for `text`, and returns all that has come since the last call, up to its end, without carriage
    /// returns. Throws, with what has come, after a minute.
    std::string await(const std::string& text);
    std::string await_prompt();

    /// Types a line and waits for the next prompt.
    std::string enter(const std::string& line);

    /// Waits until a job other than the shell has the terminal.
    void await_foreground_job() const;

private:
    os::Descriptor master_;
    std::optional<Process> shell_;
    std::string unread_;
};

}  // namespace trapline::testing
