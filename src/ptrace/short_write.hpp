// Finishing the writes, and the other transfers, that tracing has cut short.
//
// A blocking write to a pipe, socket or terminal returns a short count if it is interrupted after some bytes.
// Alone, only a signal handler or job control does that, so a program with neither need not expect it. Under
// ptrace, each PTRACE_INTERRUPT does it, and so does each signal that the program ignores. "Write" stands
// here for every system call that behaves so: see arch/interruptions.hpp.
#pragma once

#include <optional>

#include "arch/tracing.hpp"
#include "ptrace/stop.hpp"
#include "ptrace/tracee.hpp"
#include "ptrace/transfer.hpp"

namespace trapline::trace {

/// For a thread at the syscall-enter-stop of `entered`: might a stop cut that short?
bool stop_would_cut_write(const Tracee& tracee, const SystemCall& entered);

/// Does this thread, traced or not, sleep in a write that a stop might cut short?
bool stop_would_cut_write(Tid tid);

/// Sends one thread back to its system call instruction for the rest of a short write, as often as it takes,
/// and then gives it the sum as the result, with its arguments as they were.
class ShortWriteResumer {
public:
    /// While this holds, the thread must stop at system calls, and must not be detached.
    bool is_active() const noexcept { return write_.has_value(); }

    /// At a signal-delivery-stop or PTRACE_EVENT_STOP. `blocked` is from `arch::save_blocked_syscall`.
    void on_interruption(const Tracee& tracee, const std::optional<arch::InterruptedSyscall>& blocked = {});

    /// At every syscall-exit-stop. `interrupted` says that our PTRACE_INTERRUPT came during the system call.
    void on_syscall_exit(const Tracee& tracee, const SystemCall& syscall, bool interrupted);

    /// Before the thread is resumed with `signal`, which may be 0. A signal that the program does not ignore
    /// ends the write, as it would without us.
    void before_delivery(const Tracee& tracee, int signal);

    /// Has the write return what has been written so far. Not at a syscall-enter-stop.
    void finish(const Tracee& tracee);

private:
    struct Write {
        SystemCall original;
        Address return_address = 0;
        std::uint64_t processor_flags = 0;
        Transfer rest;
    };

    void begin(const Tracee& tracee, const SystemCall& syscall, bool interrupted);
    void send_back(const Tracee& tracee) const;

    std::optional<Write> write_;
};

}  // namespace trapline::trace
