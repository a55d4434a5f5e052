#include "ptrace/signal_decoder.hpp"

#include <utility>

namespace trapline::trace {

std::optional<Address> fault_address(const siginfo_t& info) noexcept {
    const bool is_fault = info.si_signo == SIGSEGV || info.si_signo == SIGBUS || info.si_signo == SIGILL ||
                          info.si_signo == SIGFPE;
    if (!is_fault || info.si_code <= 0 || info.si_code == SI_KERNEL) return {};
    return reinterpret_cast<Address>(info.si_addr);
}

void SignalDecoder::decode(Thread& thread, int signal) {
    const siginfo_t previous = std::exchange(thread.last_signal, thread.tracee.signal_info());
    thread.signal = signal;
    thread.note_progress();
    SignalRepair::infer_mask(thread);
    if (signal == SIGTRAP && thread.process->forces_signals() && claim_trap(thread)) {
        const auto address = arch::trap_to_step_over(std::exchange(thread.last_signal, previous));
        if (address && !thread.step.stepping && thread.step.at_breakpoint == 0)
            stepper_.on_early_trap(thread, *address);
        return;
    }
    const bool may_be_our_fault = signal == SIGSEGV && thread.process->masks == Masks::tracked;
    if (may_be_our_fault && SignalRepair::has_absorbed_trap(thread)) {
        // The instruction will fault again, and that signal will tell the address.
        SignalRepair::withhold(thread);
        thread.last_signal = previous;
        return;
    }
    if (!thread.process->stops_at_syscalls()) {
        // A traced thread is woken even for a signal that it ignores, and we saw no syscall-exit-stop.
        thread.restart.repeat_wait(thread.tracee);
        thread.short_write.on_interruption(thread.tracee);
    }
    thread.restart.on_signal(thread.tracee, signal);
    if (may_be_our_fault && (thread.last_signal.si_code == SEGV_ACCERR || claim_key_fault(thread))) {
        Stop& stop = stops_.push(Stop::Kind::fault, thread);
        stop.registers = thread.tracee.registers();
        stop.address = fault_address(thread.last_signal);
    } else {
        stops_.push(Stop::Kind::signal, thread).signal = signal;
    }
}

void SignalDecoder::report_events(Thread& thread) {
    breakpoints_.report_uprobe(thread);
    StopEvents::Fired fired = thread.slots.events().take_fired();
    const auto state = fired.slots.empty() ? std::nullopt : thread.tracee.state();
    if (!state) return;
    const bool is_at_breakpoint = EventBreakpoints::take_code_slots(thread, state->registers(), fired.slots);
    if (!fired.slots.empty() || fired.lost != 0) {
        Stop& stop = stops_.push(Stop::Kind::debug_trap, thread);
        stop.registers = state->registers();
        stop.fired = std::move(fired.slots);
        stop.lost = fired.lost;
    }
    if (is_at_breakpoint) breakpoints_.report(thread, state->registers());
}

/// Reports the breakpoint or the slots behind a SIGTRAP. Returns false if the program is to get the signal.
bool SignalDecoder::claim_trap(Thread& thread) {
    auto state = thread.tracee.state();
    if (!state) return false;
    const int code = thread.last_signal.si_code;
    const bool absorbed = SignalRepair::has_absorbed_trap(thread);
    const Address site = arch::breakpoint_before(state->registers().ip());
    const Breakpoints& breakpoints = thread.space().breakpoints;

    if ((arch::is_breakpoint_code(code) || absorbed) && breakpoints.was_ever_set(site)) {
        state->return_to_breakpoint(site);
        state->store(thread.tid());
        if (breakpoints.is_set(site)) {
            thread.step.at_breakpoint = site;
            Stop& stop = stops_.push(Stop::Kind::breakpoint, thread);
            stop.registers = state->registers();
            stop.address = site;
        }
    } else if (code == TRAP_HWBKPT || code == TRAP_TRACE || absorbed) {
        if (auto fired = thread.slots.fired(thread.tid()); !fired.empty()) {
            Stop& stop = stops_.push(Stop::Kind::debug_trap, thread);
            stop.registers = state->registers();
            stop.fired = std::move(fired);
        }
        // A program that single-steps itself still gets its signal.
        if (code == TRAP_TRACE && !thread.step.stepping) return false;
    } else {
        return false;
    }
    if (absorbed) SignalRepair::withhold(thread);
    thread.signal = 0;
    SignalRepair::undo_forced_signal(thread, SIGTRAP);
    return true;
}

}  // namespace trapline::trace
