#pragma once

#include <optional>

#include "ptrace/thread_table.hpp"
#include "ptrace/waiter.hpp"

namespace trapline::trace {

/// Has a stopped thread make a system call for us, and puts the thread back as it was.
class Injector {
public:
    Injector(ThreadTable& table, Waiter& waiter) noexcept : table_(table), waiter_(waiter) {}

    /// Returns the result, or minus the errno; nothing if the thread has gone or is not usable. Afterwards
    /// the thread is at the same kind of stop as before: at the entry of its own system call, or about to get
    /// its signal.
    std::optional<std::int64_t> inject_syscall(Tid tid, long number,
                                               const arch::SyscallArguments& arguments = {});

    /// Makes this system call the stopped thread's next instruction, with no way back: for an exec. Returns
    /// false if it cannot.
    bool aim_at_syscall(Tid tid, long number, const arch::SyscallArguments& arguments);

    /// A stopped thread in the address space of `pid` that `inject_syscall` can use. Stops threads if need
    /// be.
    std::optional<Tid> usable_thread(Pid pid);
    /// The same, but never a thread of another process.
    Thread* usable_own_thread(const Process& process) { return find_usable(process, false); }

    /// Do injected system calls bypass this stopped thread's seccomp filter? That needs privilege.
    bool can_suspend_seccomp(Tid tid) const;

    /// Might a seccomp filter kill this stopped thread for them? The filters that we share with it, as in a
    /// container, evidently allow the usual ones.
    bool is_confined(Tid tid) const;

    /// Gives the tracer memory for the arguments of the system calls that it injects itself. Without any, or
    /// with 0, it uses the stack, which fails if that is protected.
    void set_scratch_memory(Pid pid, Address address);

    /// For a thread at a syscall-enter-stop: skips the system call, and puts the thread back before the
    /// instruction, to make the system call when it is resumed. Does nothing under seccomp.
    void rewind_syscall(Thread& thread);
    void rewind_syscall(Tid tid);

private:
    Thread* find_usable(const Process& process, bool or_of_sharer);
    void return_to_signal(Thread& thread, int signal);

    ThreadTable& table_;
    Waiter& waiter_;
};

}  // namespace trapline::trace
