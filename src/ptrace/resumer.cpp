#include "ptrace/resumer.hpp"

#include <utility>

#include "trapline/error.hpp"

namespace trapline::trace {
namespace {

/// At a signal handler's first instruction: sets the mask that the handler's return will restore.
void set_mask_after_handler(const Tracee& thread, const arch::Registers& registers, SignalMask mask) {
    const auto bytes = std::as_bytes(std::span(&mask, 1));
    const auto [low, high] = arch::mask_halves_after_handler(registers);
    if ((thread.poke(low, bytes.first<4>()) && thread.poke(high, bytes.last<4>())) || !thread.state()) return;
    throw Error(Error::Kind::unsupported, "cannot restore a signal mask, since ptrace cannot write the stack",
                "use --engine bpf or perf, and watch no more than the debug registers cover");
}

}  // namespace

void Resumer::resume_all() {
    // By index, since preparing one thread can stop others.
    for (std::size_t i = 0; i < table_.stopped().size(); ++i) {
        if (Thread& thread = *table_.stopped()[i]; thread.is_stopped()) prepare(thread);
        if (!stops_.empty()) return;
    }
    for (Thread* thread : table_.take_stopped())
        if (thread->is_stopped() && !thread->parked) resume(*thread);
    table_.free_removed();
}

/// Does what needs the other threads held. Holding them can bring in stops, and those must be reported first.
void Resumer::prepare(Thread& thread) {
    sequences_.advance(thread);
    if (!stops_.empty()) return;
    Process& process = *thread.process;
    const bool must_step =
        (thread.space().breakpoints.is_set(thread.step.at_breakpoint) || thread.must_step_over_slot()) &&
        thread.signal == 0 && !thread.parked;
    // If other threads ran, a trap in one could reset the handler just before this signal is delivered.
    const SignalAction* action =
        process.masks == Masks::tracked ? process.trap_actions.find(thread.signal) : nullptr;
    const bool must_deliver =
        thread.signals.temporary_mask || (action != nullptr && action->handler != SignalAction::by_default);
    if (!must_step && !must_deliver && process.trap_actions.reset == 0) return;
    waiter_.hold(process);
    if (stops_.empty()) signals_.restore_actions(process);
    if (!stops_.empty()) return;
    if (must_step) stepper_.step(thread.tid());
    if (must_deliver) deliver_signal(thread);
}

void Resumer::resume(Thread& thread) {
    using enum Thread::Place;
    const Tracee& tracee = thread.tracee;
    const bool tracks_masks = thread.process->masks == Masks::tracked;
    // A thread needs a system call to unblock a signal, or to learn that one is pending.
    if (thread.place == syscall_entry || !tracks_masks) signals_.requeue_withheld(thread);
    if (!thread.is_stopped()) return;
    if (thread.place == exit) {
        stops_.push(Stop::Kind::ended, thread);
        tracee.detach();
        table_.remove(thread);
        return;
    }
    if (thread.sequence.taken_over) abort_critical_section(thread);
    thread.apply_settings();
    if (thread.signal != 0 && thread.space().has_keys) thread.rights.on_signal_delivery();
    thread.short_write.before_delivery(tracee, thread.signal);
    if (thread.signal == 0 && thread.space().events.uprobe_stops(thread.tid(), thread.step.at_breakpoint))
        thread.step.repeated_arrival = tracee.registers();
    thread.step.at_breakpoint = thread.step.at_slot = 0;
    if (thread.group_stopped && thread.place == interrupt) {
        thread.state = Thread::State::listening;
        tracee.listen();
        return;
    }
    // A handler runs with another mask and other key rights, and its frame may need protected pages opened.
    // So we need a stop at its first instruction.
    if (thread.signal != 0 && !thread.space().userfaults.expired())
        thread.userfault.before_signal = tracee.registers();
    if (thread.restart.take_needs_signal_check() || thread.group_stopped ||
        (tracks_masks && thread.signal != 0) || thread.userfault.before_signal) {
        tracee.interrupt();
        thread.interrupted = true;
    }
    if (thread.place == syscall_entry && thread.substitute)
        tracee.set_syscall(thread.substitute->number, thread.substitute->arguments);
    const bool in_syscall = thread.place == syscall_entry || thread.place == inside_syscall;
    thread.state = in_syscall ? Thread::State::in_kernel : Thread::State::running;
    const int to_deliver = std::exchange(thread.signal, 0);
    // No other step gets the thread past the kernel's own, so that comes before a stop at a system call.
    const bool must_step = thread.step.in_kernel_step && !in_syscall && !thread.process->forces_signals();
    const bool needs_syscall_stop = in_syscall || thread.process->stops_at_syscalls() ||
                                    thread.follows_next_syscall || thread.restart.is_repeating_wait() ||
                                    thread.short_write.is_active();
    if (needs_syscall_stop && !must_step)
        tracee.resume_until_syscall(to_deliver);
    else if (std::exchange(thread.step.in_kernel_step, false))
        tracee.step(to_deliver);  // The kernel takes this step for its own, and lets the thread run on.
    else
        tracee.resume(to_deliver);
}

void Resumer::deliver_signal(Thread& thread) {
    if (!thread.is_usable() || thread.signal == 0) return;
    const std::shared_ptr<Process> process = thread.process;
    SignalState& signals = thread.signals;
    // Follow what the kernel does to the action: for a forced signal, and for SA_RESETHAND.
    if (SignalAction* action = process->trap_actions.find(thread.signal)) {
        const bool blocked = (signals.temporary_mask.value_or(signals.mask) & mask_of(thread.signal)) != 0;
        if (thread.last_signal.si_code > 0 && (blocked || action->handler == SignalAction::ignore))
            action->handler = SignalAction::by_default;
        signals_.restore_actions(*process);
        if (!blocked && (action->flags & SA_RESETHAND) != 0) action->handler = SignalAction::by_default;
    }
    const auto before = thread.tracee.state();
    if (!before || !thread.is_usable()) return;
    const SignalMask usual_mask = signals.mask;
    const auto temporary_mask = std::exchange(signals.temporary_mask, {});
    if (temporary_mask) thread.tracee.set_signal_mask(*temporary_mask);
    resume(thread);
    // A fatal signal may wait for the other threads to end, so we must take the wait statuses of all.
    waiter_.hold(*process);

    const auto after = temporary_mask && thread.is_usable() ? thread.tracee.state() : std::nullopt;
    if (!after) return;
    const bool is_in_handler = after->registers().sp() != before->registers().sp();
    if (is_in_handler) {
        set_mask_after_handler(thread.tracee, after->registers(), usual_mask);
    } else {
        signals.mask = usual_mask;
        thread.tracee.set_signal_mask(usual_mask);
    }
}

}  // namespace trapline::trace
