// ptrace on one thread.
#pragma once

#include <sys/ptrace.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "arch/abi.hpp"
#include "arch/thread_state.hpp"
#include "ptrace/wait_status.hpp"
#include "trapline/types.hpp"

namespace trapline::trace {

/// A set of signals as the kernel keeps it.
using SignalMask = std::uint64_t;

constexpr SignalMask mask_of(int signal) noexcept {
    return SignalMask{1} << (signal - 1);
}

/// If one of these were blocked when an instruction raised it, the kernel would reset its handler.
constexpr SignalMask synchronous_signals = mask_of(SIGTRAP) | mask_of(SIGSEGV) | mask_of(SIGBUS) |
                                           mask_of(SIGILL) | mask_of(SIGFPE) | mask_of(SIGSYS);

/// A set that /proc/TID/status lists, such as "SigCgt".
SignalMask status_mask(Tid tid, std::string_view key);

/// Would that signal end the thread's process with a core dump?
bool will_dump_core(Tid tid, int signal);

/// "NStgid" or "NSpid": the id in the thread's own pid namespace.
std::uint64_t innermost_id(Tid tid, std::string_view key);

/// What a thread has set with PR_SET_SYSCALL_USER_DISPATCH, as ptrace gives it.
struct SyscallDispatch {
    std::uint64_t mode = 0;  ///< 0 if it is off.
    Address selector = 0;
    Address offset = 0;
    std::uint64_t length = 0;
};

/// What a thread has registered with `rseq`.
struct SequenceArea {
    Range range;
    std::uint32_t signature = 0;
};

/// The ptrace requests for one thread. All must come from the thread that seized it. A tracee can be killed
/// at any moment, so one that has gone is no error: a request then does nothing, and returns false or nothing
/// where that matters.
class Tracee {
public:
    explicit Tracee(Tid tid) noexcept : tid_(tid) {}

    Tid tid() const noexcept { return tid_; }

    /// Starts tracing, without a stop. Returns false if the thread has gone; throws `Error` if refused.
    bool seize(unsigned options) const;
    void interrupt() const noexcept;

    /// Polls for the thread's next wait status, for up to `limit`.
    std::optional<WaitStatus> wait(std::chrono::nanoseconds limit) const;

    /// Is the thread under a seccomp filter, or in seccomp's strict mode?
    bool has_seccomp() const;

    // The rest need the thread stopped.

    bool set_options(unsigned options) const noexcept;
    void resume(int signal = 0) const noexcept;
    void resume_until_syscall(int signal = 0) const noexcept;
    void step(int signal = 0) const noexcept;
    /// Leaves the thread in its group-stop, to report again when it is continued.
    void listen() const noexcept;
    /// Returns false if SIGKILL has ended the stop: the thread is then still traced, and will stop to exit.
    bool detach(int signal = 0) const noexcept;

    /// While `arch::is_stepped_by_kernel`: lets the thread run for a moment, to finish that step, and
    /// interrupts it.
    void finish_kernel_step(int signal) const noexcept;

    std::optional<arch::ThreadState> state() const noexcept { return arch::ThreadState::load(tid_); }
    /// All zero if the thread has gone.
    arch::Registers registers() const noexcept;
    arch::Abi abi() const noexcept;
    __ptrace_syscall_info syscall_info() const noexcept;
    /// At a syscall-enter-stop: has the kernel make this system call instead.
    void set_syscall(long number, const arch::SyscallArguments& arguments) const noexcept;
    /// The same at a syscall-exit-stop, where it decides what the kernel would restart. Keeps the result.
    void set_exited_syscall(long number, const arch::SyscallArguments& arguments) const noexcept;
    siginfo_t signal_info() const noexcept;
    void set_signal_info(const siginfo_t& info) const noexcept;
    unsigned long event_message() const noexcept;
    std::optional<SignalMask> signal_mask() const noexcept;
    void set_signal_mask(SignalMask mask) const noexcept;
    SequenceArea sequence_area() const noexcept;
    /// Nothing before Linux 6.4.
    std::optional<SyscallDispatch> syscall_dispatch() const noexcept;
    void set_syscall_dispatch(SyscallDispatch dispatch) const noexcept;

    /// Is a SIGTRAP or SIGSEGV pending that the thread has raised? The kernel reports the stop for our
    /// PTRACE_INTERRUPT before such a signal.
    bool has_unreported_trap() const noexcept;

    /// Is the thread's instruction for system calls at `address`?
    bool is_syscall_instruction(Address address) const noexcept;

    /// Both ignore page protection, and return false unless the whole range is mapped.
    bool peek(Address address, std::span<std::byte> into) const noexcept;
    [[nodiscard]] bool poke(Address address, std::span<const std::byte> bytes) const noexcept;

private:
    Tid tid_;
};

}  // namespace trapline::trace
