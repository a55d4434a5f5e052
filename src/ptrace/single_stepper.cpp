#include "ptrace/single_stepper.hpp"

#include <tuple>
#include <utility>

#include "ptrace/injector.hpp"

namespace trapline::trace {
namespace {

constexpr std::chrono::milliseconds longest_spin{2};

/// Resumes the thread, and returns the wait status that ends its run. The program's SIGSTOP, which cannot be
/// blocked, does not end it, nor do stale interrupts.
std::optional<WaitStatus> resume_and_await(Waiter& waiter, Thread& thread, SingleStepper::Until until) {
    using enum SingleStepper::Until;
    for (int signal = std::exchange(thread.signal, 0);;) {
        if (until == next_instruction)
            thread.tracee.step(signal);
        else
            thread.tracee.resume_until_syscall(signal);
        auto status = until == trap_or_timeout ? thread.tracee.wait(longest_spin) : std::nullopt;
        const bool timed_out = until == trap_or_timeout && !status;
        if (timed_out) thread.tracee.interrupt();
        if (!status) status = waiter.await(thread);
        if (!status) return {};
        signal = status->signal_to_deliver();
        const bool is_of_earlier_trap = thread.slots.events().owes_signal();
        if (thread.claim_stop_signal(*status)) {
            if (!is_of_earlier_trap) return status;
            signal = 0;
            continue;
        }
        if (signal == SIGSTOP) continue;
        if (timed_out || !status->is_event_stop() || thread.userfault.phase != UserfaultState::Phase::none)
            return status;
        thread.group_stopped = status->is_group_stop();
    }
}

}  // namespace

bool SingleStepper::run(Thread& thread, Until until, Address breakpoint) {
    thread.short_write.before_delivery(thread.tracee, thread.signal);
    const auto state = thread.tracee.state();
    if (!state) return false;
    const Address ip = state->registers().ip();
    const std::shared_ptr<Space> space = thread.process->space;
    const Pid pid = thread.process->pid;
    const bool lifts = space->breakpoints.is_set(ip);
    // A step through a uprobe would end in a SIGTRAP that is not forced, and that the program may have
    // blocked.
    const bool may_have_uprobe = !lifts && space->events.replaced.contains(ip);
    if ((lifts || may_have_uprobe || breakpoint != 0) && waiter_.hold(*thread.process) && !thread.is_usable())
        return false;
    if (lifts) space->breakpoints.remove(thread.tracee, ip);
    const bool lifts_uprobe =
        may_have_uprobe &&
        replace_instruction(thread.tracee, ip, arch::breakpoint_instruction, space->events.replaced.at(ip));
    thread.step.at_breakpoint = 0;
    thread.apply_settings();

    // A system call may block, so the thread gets only as far as its entry.
    const bool enters_syscall =
        thread.short_write.is_active() || (lifts && thread.tracee.is_syscall_instruction(ip));
    const bool is_temporary = breakpoint != 0 && !space->breakpoints.is_set(breakpoint);
    const bool has_breakpoint = breakpoint != 0 && space->breakpoints.insert(thread.tracee, breakpoint);
    if (until == Until::next_instruction && (enters_syscall || has_breakpoint)) until = Until::trap;
    thread.tracee.set_signal_mask(thread.signals.mask | ~synchronous_signals);
    bool done = false;
    if (const auto status = resume_and_await(waiter_, thread, until)) {
        if (is_temporary && has_breakpoint) space->breakpoints.remove(thread.tracee, breakpoint);
        thread.tracee.set_signal_mask(thread.signals.mask);
        thread.step.stepping = true;
        waiter_.decode(*status);
        thread.step.stepping = false;
        done = thread.is_usable() && status->signal() != SIGSEGV &&
               (thread.signal == 0 || thread.signal == SIGTRAP);
        // An unfinished string instruction, or an instruction that has faulted, is still at the breakpoint.
        if ((lifts || lifts_uprobe) && thread.tracee.registers().ip() == ip) thread.step.at_breakpoint = ip;
    }
    // The thread may have gone, or have made an exec.
    const auto process = lifts || lifts_uprobe ? table_.find(pid) : nullptr;
    const auto tid = process && process->space == space ? injector_.usable_thread(pid) : std::nullopt;
    if (tid && lifts) space->breakpoints.insert(Tracee(*tid), ip);
    // The kernel knows a uprobe's instruction only for as long as the uprobe is open. We have just written
    // these bytes, so this fails only if the process has gone.
    if (tid && lifts_uprobe && space->events.has_uprobe_at(ip))
        std::ignore = Tracee(*tid).poke(ip, arch::breakpoint_instruction);
    return done;
}

}  // namespace trapline::trace
