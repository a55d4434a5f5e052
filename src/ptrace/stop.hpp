// What a tracer reports.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "arch/thread_state.hpp"
#include "trapline/types.hpp"

namespace trapline::trace {

// Results of an interrupted system call that only a tracer sees.

/// -ERESTARTSYS: the kernel makes the system call again, unless a handler without SA_RESTART runs.
constexpr std::int64_t restart_if_allowed = -512;
/// -ERESTARTNOHAND: the kernel makes it again, unless any handler runs.
constexpr std::int64_t restart_unless_handled = -514;
/// -ERESTART_RESTARTBLOCK: the kernel has `restart_syscall` continue it, unless any handler runs.
constexpr std::int64_t resume_unless_handled = -516;

/// Any of the ERESTART results.
constexpr bool asks_for_restart(std::int64_t result) noexcept {
    return result <= restart_if_allowed && result >= resume_unless_handled;
}

struct SystemCall {
    long number = -1;
    arch::SyscallArguments arguments{};
    std::int64_t result = 0;  ///< At its exit: the value, or minus an errno.
    long resumes = -1;        ///< For `restart_syscall`: the number of the one that it continues, if known.
    bool disturbed = false;   ///< Our PTRACE_INTERRUPT was pending at its entry, and may interrupt it.
};

/// What has happened on memory that a userfaultfd protects. ptrace/userfaults.hpp says more.
struct Userfault {
    enum class Kind {
        instruction,   ///< The thread stands before an instruction that writes `range`.
        kernel_waits,  ///< The kernel is about to write `range` for the thread, which is not stopped.
        /// That thread has stopped, on its way out of `Stop::syscall` if the number is not negative.
        kernel_done,
        signal_frame,  ///< The same, where the kernel has begun a handler. The registers are from before.
        thread_exit,   ///< The thread is about to end, and others go on.
        let_through,   ///< `range` has lost its protection, for a writer that we could not make wait.
        unmapped,      ///< `range` has been unmapped, or is about to be. It may have been mapped again.
        discarded,     ///< `madvise` discards `range`.
        moved,         ///< `range` has been moved to `target`.
    };

    Kind kind = Kind::instruction;
    Range range;
    Address target = 0;
};

struct Stop {
    enum class Kind {
        debug_trap,  ///< The debug registers in `fired` have trapped.
        breakpoint,  ///< The thread stands at our breakpoint at `address`.
        fault,       ///< Page protection refused `address`. It becomes a SIGSEGV unless it is suppressed.
        signal,      ///< The program is about to get `signal`.
        /// Of `syscall`. Without `Tracer::enable_syscall_stops` these two come only for the first system
        /// calls of a new process, and for one that our stop has interrupted and that the thread makes again.
        syscall_entry,
        syscall_exit,
        userfault,    ///< See `userfault`.
        born,         ///< A new thread or process, before its first instruction.
        exec,         ///< A new program, before its first instruction. It has no slots and no breakpoints.
        crash,        ///< The process is dying of `signal`, which this thread took, at `address` if a fault.
        exiting,      ///< The last thread in an address space is about to end. The memory is still there.
        ended,        ///< The thread has ended.
        suspended,    ///< The adopted child has been stopped by `signal`.
        child_ended,  ///< The adopted child has ended, with `exit`, and has been reaped.
    };

    Kind kind = Kind::ended;
    Pid pid;
    Tid tid;
    std::uint64_t time_ns = 0;
    arch::Registers registers;  ///< For `debug_trap`, `breakpoint`, `fault`, `born`, `exec` and `crash`.
    std::vector<arch::Slot> fired;
    std::uint64_t lost = 0;  ///< For `debug_trap`: earlier traps of the thread, at which it did not stop.
    /// Only on a processor that traps before the access. There the tracer has stepped the thread over the
    /// access, `registers` are from before it, and this has the aligned word of each data slot in `fired`,
    /// before and after.
    std::vector<std::array<std::optional<std::uint64_t>, 2>> words;
    std::optional<Address> address;
    int signal = 0;
    SystemCall syscall;
    Pid parent;                  ///< For `born`.
    Tid creator;                 ///< For `born`.
    bool shares_memory = false;  ///< For `born`: a thread, or a child of vfork.
    ExitStatus exit;
    Userfault userfault;
};

}  // namespace trapline::trace
