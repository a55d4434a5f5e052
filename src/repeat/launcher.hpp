// What the first run inherited, and starting the command again with the same.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "os/descriptor.hpp"
#include "ptrace/tracee.hpp"
#include "trapline/launch.hpp"

namespace trapline::repeat {

/// A rerun gets each file that the first run could only read, at the same offset, and /dev/null in place of
/// every other descriptor: those are "streams".
class Launcher {
public:
    /// `first` stands at its exec.
    Launcher(std::vector<std::string> command, Pid first);

    /// Is that descriptor a stream, or any other character device? The answer is the same in every run.
    bool is_stream(Tid thread, std::uint64_t descriptor) const;

    /// In a process group of its own, and without address randomisation.
    SuspendedChild launch_again(bool in_new_session = false) const;
    /// The same for a command of the shell.
    SuspendedChild launch_shell(const std::string& text) const;

private:
    struct Inherited {
        int number = 0;
        os::Descriptor file;  ///< None for a stream.
        std::string path;     ///< That opens `file` afresh, or /dev/null.
        off_t offset = 0;
    };

    void enter(bool in_new_session) const noexcept;

    std::vector<std::string> command_;
    std::vector<Inherited> inherited_;
    std::set<std::pair<dev_t, ino_t>> streams_;
    trace::SignalMask blocked_ = 0;
    trace::SignalMask ignored_ = 0;
};

/// If trapline is killed, a rerun must not go on by itself. Children inherit the option.
void end_with_tracer(Tid thread) noexcept;

}  // namespace trapline::repeat
