// Running programs from tests, and talking to them through pipes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "os/descriptor.hpp"
#include "trapline/types.hpp"

namespace trapline::testing {

struct Outcome {
    int status = 0;  ///< As a shell reports it.
    std::string out;
    std::string err;
};

/// A program in a session of its own, with pipes for its streams. It and its children are killed with this
/// object. Whatever waits throws after a minute.
class Process {
public:
    /// `in_child` runs between fork and exec.
    explicit Process(const std::vector<std::string>& command, const std::function<void()>& in_child = {});
    Process(const Process&) = delete;
    ~Process();

    Pid pid() const { return pid_; }
    void send(const std::string& text);
    /// The next line of its standard output, without the newline.
    std::string answer();
    std::string ask(const std::string& text);
    void signal(int number) const;
    void close_input() { in_.close(); }
    /// Closes its input and waits for it to end. The output is what `answer` has not taken.
    Outcome finish();

private:
    /// Moves what has arrived into `outcome_`, waiting a moment if nothing has.
    bool collect(int wait_ms);

    Pid pid_;
    bool reaped_ = false;
    os::Descriptor in_;
    os::Descriptor out_;
    os::Descriptor err_;
    Outcome outcome_;
};

Outcome run(const std::vector<std::string>& command, const std::string& input = {},
            const std::function<void()>& in_child = {});

/// Polls until `condition` holds; throws, naming `what`, after a minute.
void wait_for(const std::function<bool()>& condition, const std::string& what);

bool is_installed(const std::string& program);

}  // namespace trapline::testing
