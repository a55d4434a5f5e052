// What `waitpid` says of a tracee. The names of the stops are those of ptrace(2).
#pragma once

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>

namespace trapline::trace {

struct WaitStatus {
    int id = 0;
    int status = 0;
    bool is_peeked = false;  ///< See `Ticker::peek_at_signals`.

    /// If not, the thread has ended.
    bool is_stop() const noexcept { return WIFSTOPPED(status); }
    /// For a stop.
    int signal() const noexcept { return WSTOPSIG(status); }
    /// A PTRACE_EVENT_ constant, or 0.
    int event() const noexcept { return is_stop() ? status >> 16 : 0; }

    /// A syscall-enter-stop or syscall-exit-stop.
    bool is_syscall_stop() const noexcept { return is_stop() && status >> 8 == (SIGTRAP | 0x80); }
    /// After PTRACE_INTERRUPT, for a group-stop, and as the first stop of a new thread.
    bool is_event_stop() const noexcept { return event() == PTRACE_EVENT_STOP; }
    bool is_group_stop() const noexcept { return is_event_stop() && signal() != SIGTRAP; }
    /// The signal of a signal-delivery-stop, or 0.
    int signal_to_deliver() const noexcept {
        return is_stop() && event() == 0 && !is_syscall_stop() ? signal() : 0;
    }
};

}  // namespace trapline::trace
