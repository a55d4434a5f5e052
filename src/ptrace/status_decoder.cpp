#include "ptrace/status_decoder.hpp"

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <utility>

#include "os/proc.hpp"
#include "os/signals.hpp"

namespace trapline::trace {
namespace {

/// A new process stops at so many system calls. If it is to do what it cannot do while it is traced, such as
/// PTRACE_TRACEME, it almost always does so among those.
constexpr unsigned early_syscalls = 32;

/// The CLONE_ flags, for a thread at the PTRACE_EVENT stop of clone, fork or vfork.
std::uint64_t clone_flags_of(const Tracee& parent) {
    const auto state = parent.state();
    if (!state) return 0;
    const std::uint64_t first = arch::first_syscall_argument(*state);
    std::uint64_t flags = 0;
    if (state->syscall_number() == SYS_clone3)
        parent.peek(first, std::as_writable_bytes(std::span(&flags, 1)));
    return arch::clone_flags(state->syscall_number(), {first}).value_or(flags);
}

/// The process that `parent` has started with these CLONE_ flags.
std::shared_ptr<Process> forked_process(const Thread& parent, Pid pid, std::uint64_t flags) {
    auto process = std::make_shared<Process>(*parent.process);
    process->pid = pid;
    process->early_syscalls = early_syscalls;
    process->death_guard.reset();
    if ((flags & CLONE_VM) == 0)
        process->space =
            std::make_shared<Space>(Space{.breakpoints = parent.space().breakpoints,
                                          .syscall_instruction = parent.space().syscall_instruction,
                                          .events = parent.space().events.forked()});
    SignalRepair::on_fork(*process, parent, flags);
    return process;
}

void forget_unmapped_breakpoints(Space& space, const SystemCall& syscall) {
    const auto& arguments = syscall.arguments;
    const bool replaces = syscall.number == SYS_mmap && (arguments[3] & MAP_FIXED) != 0;
    if ((syscall.number == SYS_munmap || replaces) && syscall.result >= 0)
        space.breakpoints.forget({arguments[0], arguments[0] + arguments[1]});
}

}  // namespace

StatusDecoder::~StatusDecoder() {
    for (const auto& [tid, status] : unannounced_) Tracee(tid).detach();
}

void StatusDecoder::decode(WaitStatus status) {
    const int event = status.event();
    Thread* thread = table_.find(Tid(status.id));
    if (event == PTRACE_EVENT_EXEC) {
        on_exec(status.id);
        return;
    }
    if (thread != nullptr && !status.is_stop()) {
        stops_.push(Stop::Kind::ended, *thread);
        table_.remove(*std::exchange(thread, nullptr));
    }
    if (thread == nullptr) {
        on_unknown_thread(status);
        return;
    }

    if (status.is_event_stop()) {
        on_event_stop(*thread, status);
    } else if (event == PTRACE_EVENT_EXIT) {
        on_exit(*thread);
    } else if (event != 0) {
        on_clone(*thread, event == PTRACE_EVENT_VFORK);
    } else if (status.is_syscall_stop()) {
        thread->restart.forget_restart();
        const auto info = thread->tracee.syscall_info();
        if (info.op == PTRACE_SYSCALL_INFO_ENTRY)
            on_syscall_entry(*thread, info);
        else
            on_syscall_exit(*thread, info.exit.rval);
    } else {
        table_.mark_stopped(*thread, Thread::Place::signal);
        signal_decoder_.report_events(*thread);
        if (thread->claim_stop_signal(status))
            SignalRepair::infer_mask(*thread);
        else
            signal_decoder_.decode(*thread, status.signal());
        if (status.is_peeked) pass_signal(*thread);
    }
    // Any stop cancels a pending PTRACE_INTERRUPT.
    if (thread->is_stopped()) thread->interrupted = false;
}

/// Unless the thread also stands at a trap of ours, which must be handled first.
void StatusDecoder::pass_signal(Thread& thread) {
    const auto is_its_own = [&](const Stop& stop) { return stop.tid == thread.tid(); };
    const auto is_other = [&](const Stop& stop) {
        return is_its_own(stop) && stop.kind != Stop::Kind::signal;
    };
    if (thread.process->forces_signals() || thread.parked || stops_.find(is_other) != nullptr) return;
    stops_.drop(is_its_own);
    // This stop has cancelled our PTRACE_INTERRUPT.
    if (std::exchange(thread.interrupted, false)) thread.restart.set_needs_signal_check(true);
    resumer_.resume(thread);
}

void StatusDecoder::on_unknown_thread(WaitStatus status) {
    const Tid tid(status.id);
    if (status.id == child_.value) {
        Stop& stop =
            stops_.push(status.is_stop() ? Stop::Kind::suspended : Stop::Kind::child_ended, child_, {});
        stop.signal = status.is_stop() ? status.signal() : 0;
        stop.exit = os::exit_status_of(status.status);
        if (!status.is_stop()) child_ = Pid();
    } else if (status.is_stop() && status.event() != PTRACE_EVENT_EXIT) {
        unannounced_[tid] = status;
    } else {
        // A new thread that was killed before its creator could report the clone.
        unannounced_.erase(tid);
        if (status.is_stop()) Tracee(tid).detach();
    }
}

void StatusDecoder::on_event_stop(Thread& thread, WaitStatus status) {
    Process& process = *thread.process;
    const Tracee& tracee = thread.tracee;
    thread.group_stopped = status.is_group_stop();
    const bool was_suspended = std::exchange(process.suspended, thread.group_stopped);
    if (thread.group_stopped && !was_suspended && process.pid == child_)
        stops_.push(Stop::Kind::suspended, thread).signal = status.signal();
    if (process.death_guard && was_suspended != process.suspended)
        process.death_guard->set_armed(was_suspended);
    if (process.forces_signals() && tracee.has_unreported_trap()) {
        // The trap has changed the thread's mask, and its signal would kill the thread if we detached now. So
        // let the thread go on to the signal-delivery-stop.
        tracee.resume_until_syscall();
        thread.state = Thread::State::running;
        thread.interrupted = true;
        return;
    }
    table_.mark_stopped(thread, Thread::Place::interrupt);
    signal_decoder_.report_events(thread);
    thread.restart.set_needs_signal_check(false);
    thread.note_progress();
    const auto blocked = thread.restart.take_blocked();
    if (!thread.group_stopped) {
        thread.restart.repeat_wait(tracee, blocked);
        thread.short_write.on_interruption(tracee, blocked);
    }
    if (process.forces_signals()) thread.signals.mask = tracee.signal_mask().value_or(thread.signals.mask);
    if (process.stops_at_syscalls()) return;
    thread.restart.note_resumable(tracee);
    const auto state = thread.interrupted ? tracee.state() : std::nullopt;
    thread.follows_next_syscall |=
        state && state->syscall_number() >= 0 && asks_for_restart(state->syscall_result());
}

void StatusDecoder::on_syscall_entry(Thread& thread, const __ptrace_syscall_info& info) {
    table_.mark_stopped(thread, Thread::Place::syscall_entry);
    SystemCall syscall{.number = arch::entered_syscall_number(thread.tid(), info.arch, info.entry.nr),
                       .disturbed = thread.interrupted};
    std::ranges::copy(info.entry.args, syscall.arguments.begin());
    if (syscall.number == SYS_restart_syscall) syscall.resumes = thread.restart.resumable();
    thread.syscall = syscall;
    thread.substitute.reset();
    // Our PTRACE_INTERRUPT may have come after this stop began. It is then still pending, and would interrupt
    // the system call, so have the thread enter it afresh.
    if (thread.interrupted) injector_.rewind_syscall(thread);
    if (!thread.is_stopped() || !thread.syscall) return;
    thread.follows_next_syscall = false;
    if (unsigned& early = thread.process->early_syscalls; early != 0) --early;
    SignalRepair::on_syscall_entry(thread);
    thread.restart.on_syscall_entry(thread.tracee, syscall);
    waiter_.add_deadline(thread.restart.due_ns());
    stops_.push(Stop::Kind::syscall_entry, thread).syscall = syscall;
}

void StatusDecoder::on_syscall_exit(Thread& thread, std::int64_t result) {
    table_.mark_stopped(thread, Thread::Place::syscall_exit);
    const Tracee& tracee = thread.tracee;
    std::optional<SystemCall> syscall = std::exchange(thread.syscall, {});
    result = thread.restart.on_syscall_exit(tracee, syscall ? &*syscall : nullptr, result);
    if (!syscall) SignalRepair::infer_mask(thread);
    if (!syscall) return;
    syscall->result = result;
    if (const auto made = std::exchange(thread.substitute, {}))
        tracee.set_exited_syscall(made->number, syscall->arguments);
    if (result == resume_unless_handled) thread.restart.note_resumable(tracee);
    thread.short_write.on_syscall_exit(tracee, *syscall, thread.interrupted || syscall->disturbed);
    if (result < 0) thread.restart.note_restart(tracee, syscall->arguments);
    if (syscall->number == SYS_rt_sigreturn && thread.space().has_keys) thread.rights.forget();
    forget_unmapped_breakpoints(thread.space(), *syscall);
    stops_.push(Stop::Kind::syscall_exit, thread).syscall = *syscall;
    signals_.on_syscall_exit(thread, *syscall);
}

void StatusDecoder::on_clone(Thread& parent, bool is_vfork) {
    table_.mark_stopped(parent, Thread::Place::inside_syscall);
    const Tid tid(static_cast<int>(parent.tracee.event_message()));
    const std::uint64_t flags = clone_flags_of(parent.tracee);
    // No system call can be injected at a PTRACE_EVENT stop, and the parent of a vfork cannot be interrupted.
    // So run the parent to its syscall-exit-stop.
    parent.tracee.resume_until_syscall();
    parent.state = Thread::State::in_kernel;
    parent.interrupted = false;
    parent.unstoppable = is_vfork;
    if (tid.value != 0) add_child(parent, tid, flags);
}

void StatusDecoder::add_child(Thread& parent, Tid tid, std::uint64_t flags) {
    const std::shared_ptr<Process> parent_process = parent.process;
    Thread& child = table_.add(
        tid, (flags & CLONE_THREAD) != 0 ? parent_process : forked_process(parent, tid.value, flags));
    child.rights.inherit(parent.rights);
    const auto early = unannounced_.extract(tid);
    const auto status = early ? std::optional(early.mapped()) : waiter_.await(child);
    if (!status) return;
    decode(*status);
    if (!child.is_stopped()) return;
    const bool shares_memory = child.process->space == parent_process->space;
    if (!shares_memory) child.space().breakpoints.reconcile(child.tracee);
    Stop& stop = stops_.push(Stop::Kind::born, child);
    stop.registers = child.tracee.registers();
    stop.parent = parent_process->pid;
    stop.creator = parent.tid();
    stop.shares_memory = shares_memory;
    breakpoints_.on_birth(child);
}

void StatusDecoder::on_exec(Pid pid) {
    // Whichever thread called exec has now the id of the process, and the other threads have gone.
    const auto before = table_.find(pid);
    auto process = std::make_shared<Process>(Process{.pid = pid, .space = std::make_shared<Space>()});
    if (before && before->masks == Masks::tracked) process->masks = Masks::tracked;
    for (const Tid tid : table_.threads(pid)) table_.remove(*table_.find(tid));
    stops_.drop([&](const Stop& stop) { return stop.pid == pid && stop.kind != Stop::Kind::debug_trap; });
    Thread& thread = table_.add(os::main_thread(pid), process);
    table_.mark_stopped(thread, Thread::Place::inside_syscall);
    if (!waiter_.run_to_syscall_stop(thread)) return;
    if (process->masks == Masks::tracked) signals_.learn(*process);
    stops_.push(Stop::Kind::exec, thread).registers = thread.tracee.registers();
}

void StatusDecoder::on_exit(Thread& thread) {
    table_.mark_stopped(thread, Thread::Place::exit);
    thread.signal = 0;
    thread.step.at_breakpoint = 0;
    breakpoints_.on_exit(thread);
    const int signal = os::exit_status_of(static_cast<int>(thread.tracee.event_message())).signal;
    if (signal == 0 || signal != thread.last_signal.si_signo) {
        // While other threads are left, one of them may be waiting for this one to end.
        if (thread.space().threads.size() == 1)
            stops_.push(Stop::Kind::exiting, thread);
        else if (!thread.userfault.delays_exit)
            resumer_.resume(thread);
        return;
    }
    Stop& stop = stops_.push(Stop::Kind::crash, thread);
    stop.registers = thread.tracee.registers();
    stop.signal = signal;
    stop.address = fault_address(thread.last_signal);
}

}  // namespace trapline::trace
