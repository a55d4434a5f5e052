#include "ptrace/injector.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "os/proc.hpp"
#include "ptrace/restoring_code.hpp"
#include "trapline/error.hpp"
#include "trapline/memory.hpp"

namespace trapline::trace {
namespace {

/// Searches the vDSO first, and then the code of mapped files. 0 if it is nowhere.
Address find_in_code(Pid pid, std::span<const std::byte> wanted) {
    auto mappings = os::mappings_of(pid);
    std::erase_if(mappings, [](const os::Mapping& mapping) {
        return mapping.protection != (PROT_READ | PROT_EXEC) || mapping.path.empty();
    });
    std::stable_partition(mappings.begin(), mappings.end(),
                          [](const os::Mapping& mapping) { return mapping.path == "[vdso]"; });
    try {
        ProcessMemory memory(pid);
        for (const os::Mapping& mapping : mappings) {
            std::vector<std::byte> code(std::min<std::size_t>(mapping.range.size(), 4 << 20));
            code.resize(memory.read_some(mapping.range.begin, code));
            for (std::size_t at = 0; at + wanted.size() <= code.size(); at += arch::instruction_alignment)
                if (std::equal(wanted.begin(), wanted.end(), &code[at])) return mapping.range.begin + at;
        }
    } catch (const Error&) {
        // The process has gone.
    }
    return 0;
}

/// One of the program's own, so that no code need be changed.
Address find_syscall_instruction(const Thread& thread, const arch::ThreadState& state) {
    Address& address = thread.space().syscall_instruction;
    if (!thread.tracee.is_syscall_instruction(address))
        address = find_in_code(thread.process->pid, arch::syscall_instruction_of(state));
    return address;
}

/// Turns syscall user dispatch off while it lives, which would answer our system call with SIGSYS.
class DispatchSuspension {
public:
    explicit DispatchSuspension(Tracee tracee)
        : tracee_(tracee), saved_(tracee.syscall_dispatch().value_or(SyscallDispatch{})) {
        if (saved_.mode != 0) tracee_.set_syscall_dispatch({});
    }
    DispatchSuspension(const DispatchSuspension&) = delete;
    ~DispatchSuspension() {
        if (saved_.mode != 0) tracee_.set_syscall_dispatch(saved_);
    }

private:
    Tracee tracee_;
    SyscallDispatch saved_;
};

}  // namespace

std::optional<std::int64_t> Injector::inject_syscall(Tid tid, long number,
                                                     const arch::SyscallArguments& arguments) {
    Thread* thread = table_.find(tid);
    if (thread == nullptr || !thread->is_usable()) return {};
    // The kernel would see the thread outside its critical section, and forget to abort that.
    if (!thread->sequence.taken_over) abort_critical_section(*thread);
    const auto saved = thread->tracee.state();
    const auto mask = thread->tracee.signal_mask();
    if (!saved || !mask) return {};
    const bool at_entry = thread->place == Thread::Place::syscall_entry;
    // A process on which we force signals would not outlive us anyway.
    std::optional<RestoringCode> restoring;
    if (!at_entry && !thread->process->forces_signals()) restoring.emplace(thread->tracee, *saved, *mask);
    const Address instruction = restoring && restoring->address() != 0
                                    ? restoring->address()
                                    : find_syscall_instruction(*thread, *saved);
    if (instruction == 0) return {};
    const auto run_to_stop = [&] { return waiter_.run_to_syscall_stop(*thread); };

    const int signal = std::exchange(thread->signal, 0);
    const auto restart =
        thread->restart.pending_restart(*saved, thread->place == Thread::Place::syscall_exit);
    const bool is_in_syscall = saved->syscall_number() >= 0 || restart;
    const arch::SyscallClobbered clobbered(tid);
    const DispatchSuspension undispatched(thread->tracee);
    if (signal != 0 && is_in_syscall) thread->signals.save_temporary_mask(tid, *mask);
    auto state = *saved;
    state.set_syscall_arguments(arguments);
    if (at_entry)
        state.set_syscall_number(number);
    else
        state.aim_at_syscall(instruction, number);
    thread->rights.apply(thread->tracee, thread->space().has_keys);
    // Only a privileged tracer may do this. It keeps a filter from judging our system call as the program's.
    const bool unconfined = thread->tracee.set_options(trace_options | PTRACE_O_SUSPEND_SECCOMP);
    // The mask is changed only while the thread stands in the code that would restore it.
    const bool is_aimed = state.store(tid);
    thread->tracee.set_signal_mask(~SignalMask{0});
    const bool made = is_aimed && (at_entry || run_to_stop()) && run_to_stop();
    const auto after = made ? thread->tracee.state() : std::nullopt;
    if (made && restart) {
        // The kernel will restart the program's system call with the first argument of the thread's latest.
        // So the latest must be a harmless one with the same arguments.
        state.set_syscall_arguments(restart->arguments);
        state.aim_at_syscall(instruction, SYS_gettid);
        if (state.store(tid) && run_to_stop() && run_to_stop()) restart->state_at_exit.store(tid);
    }
    if (unconfined) thread->tracee.set_options(trace_options);

    if (made && at_entry) {
        state = *saved;
        state.aim_at_syscall(instruction, saved->syscall_number());
        if (state.store(tid) && run_to_stop()) thread->place = Thread::Place::syscall_entry;
    } else if (made && signal != 0) {
        return_to_signal(*thread, signal);
    }
    if (thread->state == Thread::State::gone) return {};
    thread->tracee.set_signal_mask(*mask);
    (restart && thread->place == Thread::Place::syscall_exit ? restart->state_at_exit : *saved).store(tid);
    clobbered.restore();
    thread->restart.set_needs_signal_check(!at_entry && is_in_syscall);
    return after ? std::optional(after->syscall_result()) : std::nullopt;
}

/// Brings the thread from a syscall-exit-stop back to the signal-delivery-stop of `signal`.
void Injector::return_to_signal(Thread& thread, int signal) {
    // Sending the signal again would change its place in the queue. So we send another, which the kernel
    // itself never raises, and exchange the two at its signal-delivery-stop.
    constexpr int carrier = SIGSTKFLT;
    thread.tracee.set_signal_mask(~mask_of(carrier));
    for (int to_send = carrier;;) {
        thread.tracee.resume_until_syscall(to_send);
        const auto status = waiter_.await(thread);
        if (!status) return;
        to_send = status->signal_to_deliver();
        if (to_send == carrier) break;
        if (thread.claim_stop_signal(*status)) {
            to_send = 0;
        } else if (status->is_event_stop()) {
            thread.group_stopped = status->is_group_stop();
        } else if (to_send != SIGSTOP) {
            waiter_.decode(*status);
            return;
        }
    }
    thread.place = Thread::Place::signal;
    thread.signal = signal;
    thread.tracee.set_signal_info(thread.last_signal);
}

void Injector::rewind_syscall(Thread& thread) {
    auto state = thread.tracee.state();
    // A seccomp filter would see the skipped system call as number -1, and might kill the thread for it.
    if (!state || !thread.syscall || state->syscall_number() < 0 || thread.tracee.has_seccomp()) return;
    // This both skips the system call and rewinds, so the thread does the right thing even if we die next.
    state->rewind_syscall();
    if (!state->store(thread.tid()) || !waiter_.run_to_syscall_stop(thread)) return;
    state->store(thread.tid());
    thread.syscall.reset();
}

void Injector::rewind_syscall(Tid tid) {
    Thread* thread = table_.find(tid);
    if (thread != nullptr && thread->is_stopped() && thread->place == Thread::Place::syscall_entry)
        rewind_syscall(*thread);
}

bool Injector::aim_at_syscall(Tid tid, long number, const arch::SyscallArguments& arguments) {
    const Thread* thread = table_.find(tid);
    auto state = thread != nullptr ? thread->tracee.state() : std::nullopt;
    const Address instruction = state ? find_syscall_instruction(*thread, *state) : 0;
    if (instruction == 0) return false;
    state->aim_at_syscall(instruction, number);
    state->set_syscall_arguments(arguments);
    return state->store(tid);
}

std::optional<Tid> Injector::usable_thread(Pid pid) {
    const auto process = table_.find(pid);
    const Thread* thread = process ? find_usable(*process, true) : nullptr;
    return thread != nullptr ? std::optional(thread->tid()) : std::nullopt;
}

Thread* Injector::find_usable(const Process& process, bool or_of_sharer) {
    const auto best_stopped = [&]() -> Thread* {
        Thread* found = nullptr;
        for (Thread* thread : process.space->threads) {
            if (!thread->is_usable() || !(or_of_sharer || thread->process.get() == &process)) continue;
            // The cheapest is one that need not be brought back to a signal or to the entry of a system call.
            if (thread->signal == 0 && thread->place != Thread::Place::syscall_entry) return thread;
            found = thread;
        }
        return found;
    };
    if (Thread* thread = best_stopped()) return thread;
    waiter_.hold(process);
    if (Thread* thread = best_stopped()) return thread;
    waiter_.stop_all(process);
    return best_stopped();
}

bool Injector::can_suspend_seccomp(Tid tid) const {
    const Thread* thread = table_.find(tid);
    return thread != nullptr && thread->is_stopped() &&
           thread->tracee.set_options(trace_options | PTRACE_O_SUSPEND_SECCOMP) &&
           thread->tracee.set_options(trace_options);
}

bool Injector::is_confined(Tid tid) const {
    const auto differs = [&](const char* key) {
        const auto its = os::status_field(tid, key);
        return its && its != "0" && its != os::status_field(Tid(gettid()), key);
    };
    return (differs("Seccomp") || differs("Seccomp_filters")) && !can_suspend_seccomp(tid);
}

void Injector::set_scratch_memory(Pid pid, Address address) {
    if (const auto process = table_.find(pid)) process->space->scratch = address;
}

}  // namespace trapline::trace
