#pragma once

#include "os/descriptor.hpp"
#include "trapline/types.hpp"

namespace trapline::trace {

/// Has the kernel send a process SIGCONT if we die, since a SIGSTOP of our perf events that was on its way
/// would otherwise stop the process for good.
///
/// The signal comes from a pipe with O_ASYNC: whichever end closes first signals through the other. It must
/// come after the last of our events has closed. So both ends lie unread in a socket, and the kernel releases
/// what a socket holds only after all of the dying process's own descriptors.
class DeathGuard {
public:
    /// Throws `Error` if descriptors have run out.
    explicit DeathGuard(Pid pid);
    DeathGuard(const DeathGuard&) = delete;
    /// Sends nothing.
    ~DeathGuard() { set_armed(false); }

    /// A process that job control has stopped must stay stopped.
    void set_armed(bool armed) noexcept;

private:
    os::Descriptor socket_;
};

}  // namespace trapline::trace
