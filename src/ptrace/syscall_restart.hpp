// Keeping our stops from interrupting the program's system calls.
//
// The kernel itself restarts most system calls after a stop. Some waits, which arch/interruptions.hpp
// lists, fail with EINTR instead. We change that result to ERESTARTNOHAND, so that the kernel restarts those
// too. The timeout of such a "repeated wait" would start over each time, so we follow the wait to its exit,
// and end it when it is due.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "arch/tracing.hpp"
#include "ptrace/stop.hpp"
#include "ptrace/tracee.hpp"

namespace trapline::trace {

/// If a stop has made the thread's wait fail with EINTR, has the wait made again unless a handler runs.
/// Returns whether it did. `blocked` is from `arch::save_blocked_syscall`.
bool hide_eintr(const Tracee& tracee, const std::optional<arch::InterruptedSyscall>& blocked = {}) noexcept;

/// For one thread.
class SyscallRestarter {
public:
    static constexpr std::uint64_t never = UINT64_MAX;

    /// Saves the blocking system call that PTRACE_INTERRUPT is about to interrupt. Needed only while system
    /// calls are not traced.
    void before_interrupt(const Tracee& tracee) { blocked_ = arch::save_blocked_syscall(tracee.tid()); }
    std::optional<arch::InterruptedSyscall> take_blocked() noexcept { return std::exchange(blocked_, {}); }

    void on_syscall_entry(const Tracee& tracee, const SystemCall& syscall);
    /// `syscall` is null if its entry was not seen. Returns `result`, or that of a timeout which is due.
    std::int64_t on_syscall_exit(const Tracee& tracee, const SystemCall* syscall, std::int64_t result);

    // Repeated waits

    /// At a signal-delivery-stop or PTRACE_EVENT_STOP: as `hide_eintr`.
    void repeat_wait(const Tracee& tracee, const std::optional<arch::InterruptedSyscall>& blocked = {});
    /// A signal that has a handler does end the wait.
    void on_signal(const Tracee& tracee, int signal);
    /// While this holds, the thread must stop at system calls.
    bool is_repeating_wait() const noexcept { return wait_.has_value(); }
    /// When the thread must be interrupted, for its wait to time out.
    std::uint64_t due_ns() const noexcept { return wait_ ? wait_->due_ns : never; }

    /// The kernel restarts a system call only in its check for signals. If we have set an ERESTART result
    /// outside that check, the thread needs a PTRACE_INTERRUPT to go through the check.
    void set_needs_signal_check(bool needed) noexcept { needs_signal_check_ = needed; }
    bool take_needs_signal_check() noexcept { return std::exchange(needs_signal_check_, false); }

    // `restart_syscall`

    /// Notes the thread's system call if `restart_syscall` is to continue it.
    void note_resumable(const Tracee& tracee);
    /// The number of that system call, or -1.
    long resumable() const noexcept { return resumable_; }

    // Restarts that an injected system call would spoil: see `arch::save_exited_syscall`.

    struct PendingRestart {
        arch::ThreadState state_at_exit;
        arch::SyscallArguments arguments{};
    };

    /// At the syscall-exit-stop of a system call that has failed.
    void note_restart(const Tracee& tracee, const arch::SyscallArguments& arguments);
    void forget_restart() noexcept { to_restart_.reset(); }
    /// Forgets the restart if the thread has moved on, as into a signal handler.
    void note_progress(const Tracee& tracee);
    bool is_restart_pending() const noexcept { return to_restart_.has_value(); }
    /// Given the registers `now`; nothing if the thread has run since that syscall-exit-stop.
    std::optional<PendingRestart> pending_restart(arch::ThreadState now, bool at_syscall_exit) const;

private:
    struct RepeatedWait {
        std::uint64_t since_ns = 0;  ///< The program began to wait no later than this.
        std::uint64_t due_ns = never;
        std::int64_t timeout_result = 0;
    };

    std::optional<arch::InterruptedSyscall> blocked_;
    std::optional<arch::InterruptedSyscall> to_restart_;
    std::optional<RepeatedWait> wait_;
    std::uint64_t entered_ns_ = 0;  ///< Of the latest syscall-enter-stop.
    long resumable_ = -1;
    bool needs_signal_check_ = false;
};

}  // namespace trapline::trace
