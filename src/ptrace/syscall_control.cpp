#include "ptrace/syscall_control.hpp"

#include <thread>

#include "os/proc.hpp"

namespace trapline::trace {
namespace {

/// Most system calls return within this; only after it is /proc worth asking.
constexpr std::chrono::microseconds quick_syscall{50};
/// A system call that is busy for longer may be waiting for a thread that we hold.
constexpr std::chrono::seconds longest_busy_syscall{2};

bool is_asleep(Tid tid) {
    return os::status_field(tid, "State").value_or("S").starts_with('S');
}

}  // namespace

Thread* SyscallControl::find_at_entry(Tid tid) const {
    Thread* thread = table_.find(tid);
    const bool at_entry =
        thread != nullptr && thread->is_usable() && thread->place == Thread::Place::syscall_entry;
    return at_entry ? thread : nullptr;
}

void SyscallControl::substitute(Tid tid, const std::optional<SystemCall>& syscall) {
    if (Thread* thread = find_at_entry(tid)) thread->substitute = syscall;
}

std::optional<std::int64_t> SyscallControl::run(Tid tid, std::chrono::nanoseconds patience) {
    using Clock = std::chrono::steady_clock;
    Thread* thread = find_at_entry(tid);
    if (thread == nullptr) return {};
    resumer_.resume(*thread);
    for (const auto began = Clock::now(); thread->state == Thread::State::in_kernel;) {
        if (thread->unstoppable) return {};
        if (waiter_.collect(false)) continue;
        const auto waited = Clock::now() - began;
        if (waited > quick_syscall && waited > patience && (waited > longest_busy_syscall || is_asleep(tid)))
            return {};
        if (waited < 10 * quick_syscall)
            std::this_thread::yield();
        else
            std::this_thread::sleep_for(waited / 8);
    }
    const Stop* exit = stops_.find(
        [&](const Stop& stop) { return stop.tid == tid && stop.kind == Stop::Kind::syscall_exit; });
    return exit != nullptr ? std::optional(exit->syscall.result) : std::nullopt;
}

std::vector<std::pair<Tid, SystemCall>> SyscallControl::in_progress(Pid pid) const {
    std::vector<std::pair<Tid, SystemCall>> syscalls;
    if (const auto process = table_.find(pid))
        for (const Thread* thread : process->space->threads)
            if (thread->state == Thread::State::in_kernel && thread->syscall &&
                thread->userfault.phase == UserfaultState::Phase::none)
                syscalls.emplace_back(thread->tid(), *thread->syscall);
    return syscalls;
}

}  // namespace trapline::trace
