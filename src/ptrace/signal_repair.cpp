#include "ptrace/signal_repair.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <tuple>
#include <utility>

#include "os/proc.hpp"
#include "ptrace/injector.hpp"
#include "trapline/error.hpp"

namespace trapline::trace {
namespace {

/// As opposed to forced on the thread by an instruction.
bool was_sent(const siginfo_t& info) {
    constexpr int from_perf_event = 6;  // TRAP_PERF
    return info.si_code <= 0 || (info.si_signo == SIGTRAP && info.si_code == from_perf_event);
}

/// For a thread with no trap on its way.
SignalMask read_mask(const Thread& thread) {
    // We saw this thread enter its system call, so we know its mask. /proc would give the temporary mask of a
    // wait such as `ppoll`.
    if (thread.state == Thread::State::in_kernel && thread.syscall) return thread.signals.mask;
    const auto mask = thread.tracee.signal_mask();
    return mask ? *mask : status_mask(thread.tid(), "SigBlk");
}

/// The action that this system call sets, if it is an `rt_sigaction` for one of the `trap_signals`.
SignalAction* action_set_by(const SystemCall& syscall, Process& process) {
    if (syscall.number != SYS_rt_sigaction || syscall.arguments[1] == 0) return nullptr;
    return process.trap_actions.find(static_cast<int>(syscall.arguments[0]));
}

/// `exit_group` and fatal signals send the other threads SIGKILL, which takes them out of any stop.
bool is_ending(const Thread& thread) {
    constexpr int flags_field = 9;
    constexpr std::uint64_t exiting_or_signalled = 0x4 | 0x400;  // PF_EXITING, PF_SIGNALED
    return thread.place == Thread::Place::exit ||
           (status_mask(thread.tid(), "SigPnd") & mask_of(SIGKILL)) != 0 ||
           (os::stat_field(thread.tid(), flags_field).value_or(exiting_or_signalled) &
            exiting_or_signalled) != 0;
}

}  // namespace

bool has_sigtrap_action(Tid tid) {
    return ((status_mask(tid, "SigCgt") | status_mask(tid, "SigIgn")) & mask_of(SIGTRAP)) != 0;
}

void SignalState::save_temporary_mask(Tid tid, SignalMask shown) {
    if (temporary_mask) return;
    // ptrace shows the mask that the thread will return to, and /proc the one in force.
    if (const SignalMask in_force = status_mask(tid, "SigBlk"); in_force != shown) temporary_mask = in_force;
}

void SignalRepair::suppress(Tid tid) {
    Thread* thread = table_.find(tid);
    if (thread == nullptr || !thread->is_stopped()) return;
    thread->signal = 0;
    thread->last_signal = {};
    if (thread->process->masks == Masks::tracked) undo_forced_signal(*thread, SIGSEGV);
}

void SignalRepair::learn(Process& process) {
    const auto tids = table_.threads(process.pid);
    if (tids.empty()) return;
    for (const Tid tid : tids) {
        Thread& thread = *table_.find(tid);
        thread.signals.mask = read_mask(thread);
    }
    const SignalMask ignored = status_mask(tids.front(), "SigIgn");
    const SignalMask caught = status_mask(tids.front(), "SigCgt");
    for (const int signal : trap_signals) {
        SignalAction& action = *process.trap_actions.find(signal) = {};
        if ((ignored & mask_of(signal)) != 0) action.handler = SignalAction::ignore;
        if ((caught & mask_of(signal)) == 0) continue;
        Thread* thread = injector_.usable_own_thread(process);
        if (thread != nullptr && inject_sigaction(*thread, signal, action, Direction::get) == 0) continue;
        // The handlers of a process that is ending no longer matter.
        const auto is_over = [&](Tid tid) {
            const Thread* each = table_.find(tid);
            return each == nullptr || is_ending(*each);
        };
        if (!std::ranges::all_of(tids, is_over))
            throw Error(Error::Kind::system,
                        fmt::format("cannot read the signal handlers of process {}", process.pid.value),
                        "it may be stuck in the kernel; try again, or use --engine bpf or perf");
    }
}

bool SignalRepair::can_infer(const Process& process) const {
    const auto tids = table_.threads(process.pid);
    // /proc could show what one of our traps has just done.
    const bool is_tracked = process.masks == Masks::tracked;
    const bool has_action =
        is_tracked ? TrapActions(process.trap_actions).find(SIGTRAP)->handler != SignalAction::by_default
                   : !tids.empty() && has_sigtrap_action(tids.front());
    return !has_action && std::ranges::all_of(tids, [&](Tid tid) {
        const Thread& thread = *table_.find(tid);
        return is_inferable(is_tracked ? thread.signals.mask : read_mask(thread));
    });
}

void SignalRepair::stop_tracking(Process& process, Masks masks) {
    restore_actions(process);
    process.trap_actions = {};
    if (std::exchange(process.masks, masks) != Masks::untouched) return;
    for (const Tid tid : table_.threads(process.pid)) {
        Thread& thread = *table_.find(tid);
        thread.signals.mask = read_mask(thread);
    }
}

void SignalRepair::infer_mask(Thread& thread) {
    // The mask was read before a step, and has been put back.
    if (thread.process->masks != Masks::inferred || thread.step.stepping) return;
    const SignalMask shown = thread.tracee.signal_mask().value_or(0);
    thread.signals.mask = thread.signal == SIGTRAP ? inferred_mask(shown) : shown;
}

void SignalRepair::on_syscall_entry(Thread& thread) {
    // `learn` may need the mask while the thread is still in this system call.
    if (thread.process->masks != Masks::tracked)
        thread.signals.mask = thread.tracee.signal_mask().value_or(0);
    // By the exit, the kernel may have put the old action in the same place.
    if (action_set_by(*thread.syscall, *thread.process) != nullptr)
        thread.signals.requested_action =
            SignalAction::read(thread.tracee, thread.syscall->arguments[1]).value_or(SignalAction{});
}

void SignalRepair::on_syscall_exit(Thread& thread, const SystemCall& syscall) {
    if (arch::sets_signal_mask(syscall.number))
        thread.signals.mask = thread.tracee.signal_mask().value_or(thread.signals.mask);
    if (thread.process->masks != Masks::tracked) return;
    if (SignalAction* action = action_set_by(syscall, *thread.process);
        action != nullptr && syscall.result == 0)
        *action = thread.signals.requested_action;
    if (!arch::sets_action_in_old_form(syscall.number) || syscall.result < 0) return;
    // Rather than decode the old structures, we ask the kernel for the outcome.
    const auto signal = static_cast<int>(syscall.arguments[0]);
    if (SignalAction* action = thread.process->trap_actions.find(signal))
        inject_sigaction(thread, signal, *action, Direction::get);
}

void SignalRepair::on_fork(Process& child, const Thread& parent, std::uint64_t flags) {
    constexpr std::uint64_t clear_handlers = std::uint64_t{1} << 32;  // CLONE_CLEAR_SIGHAND
    for (const int signal : trap_signals) {
        SignalAction& action = *child.trap_actions.find(signal);
        if ((flags & clear_handlers) != 0 && action.handler != SignalAction::ignore) action = {};
        // The kernel may have copied the action after another thread's trap reset it, and before our repair.
        const auto can_reset = [&](const Thread* sibling) {
            return sibling != &parent &&
                   (action.handler == SignalAction::ignore || (sibling->signals.mask & mask_of(signal)) != 0);
        };
        if (action.handler != SignalAction::by_default &&
            std::ranges::any_of(parent.space().threads, can_reset))
            child.trap_actions.reset |= mask_of(signal);
    }
}

void SignalRepair::undo_forced_signal(Thread& thread, int signal) {
    TrapActions& actions = thread.process->trap_actions;
    const bool blocked = (thread.signals.mask & mask_of(signal)) != 0;
    const Address handler = actions.find(signal)->handler;
    if (blocked) thread.tracee.set_signal_mask(thread.signals.mask);
    if (handler == SignalAction::ignore || (blocked && handler != SignalAction::by_default))
        actions.reset |= mask_of(signal);
}

void SignalRepair::restore_actions(Process& process) {
    TrapActions& actions = process.trap_actions;
    for (const int signal : trap_signals) {
        if ((actions.reset & mask_of(signal)) == 0) continue;
        if (Thread* thread = injector_.usable_own_thread(process))
            inject_sigaction(*thread, signal, *actions.find(signal), Direction::set);
    }
    actions.reset = 0;
}

bool SignalRepair::has_absorbed_trap(const Thread& thread) {
    const SignalMask signal = mask_of(thread.signal);
    if (!was_sent(thread.last_signal) || (thread.signals.mask & signal) == 0) return false;
    // A wait such as `sigsuspend` also lets a blocked signal through, but ptrace then still shows it blocked.
    return thread.step.stepping || (thread.tracee.signal_mask().value_or(signal) & signal) == 0;
}

void SignalRepair::withhold(Thread& thread) {
    const int signal = std::exchange(thread.signal, 0);
    std::vector<siginfo_t>& withheld = thread.signals.withheld;
    if (std::ranges::find(withheld, signal, &siginfo_t::si_signo) == withheld.end())
        withheld.push_back(thread.last_signal);
    undo_forced_signal(thread, signal);
}

void SignalRepair::requeue_withheld(Thread& thread) {
    const Pid pid = thread.process->pid;
    const Tid tid = thread.tid();
    for (const siginfo_t& info : std::exchange(thread.signals.withheld, {})) {
        // The kernel takes some values of `si_code` only from the receiving thread itself.
        if (syscall(SYS_rt_tgsigqueueinfo, pid.value, tid.value, info.si_signo, &info) == 0) continue;
        if (!inject_sigqueue(thread, info)) tgkill(pid.value, tid.value, info.si_signo);
    }
}

std::optional<std::int64_t> SignalRepair::inject_sigaction(Thread& thread, int signal, SignalAction& action,
                                                           Direction direction) {
    const auto state = thread.tracee.state();
    if (!state) return {};
    const bool set = direction == Direction::set;
    const Address sp = state->registers().sp() & ~Address{15};
    const auto bytes = action.image(thread.tracee.abi());
    std::optional<std::int64_t> result;
    // The last resort is for a thread at the end of a small stack, which has no room below its red zone.
    for (const Address scratch : {thread.space().scratch, sp - arch::red_zone_size - sizeof action, sp}) {
        std::array<std::byte, sizeof action> saved{};
        // Writing it even for `get` shows that it can be put back.
        if (!thread.tracee.peek(scratch, saved) || !thread.tracee.poke(scratch, bytes)) continue;
        result = injector_.inject_syscall(
            thread.tid(), SYS_rt_sigaction,
            {static_cast<std::uint64_t>(signal), set ? scratch : 0, set ? 0 : scratch, sizeof(SignalMask)});
        if (!set && result == 0) action = SignalAction::read(thread.tracee, scratch).value_or(action);
        if (!thread.tracee.poke(scratch, saved)) return {};
        if (result != -EFAULT) break;
    }
    return result;
}

/// Has the thread queue a signal to itself.
bool SignalRepair::inject_sigqueue(Thread& thread, const siginfo_t& info) {
    const Tid tid = thread.tid();
    const auto state = thread.tracee.state();
    if (!state || !state->is_native()) return false;
    if (thread.tracee.has_seccomp() && !injector_.can_suspend_seccomp(tid)) return false;
    const Address given = thread.space().scratch;
    const Address scratch = given != 0 ? given : state->registers().sp() - arch::red_zone_size - sizeof info;
    std::array<std::byte, sizeof info> saved{};
    if (!thread.tracee.peek(scratch, saved)) return false;
    const bool queued = thread.tracee.poke(scratch, std::as_bytes(std::span(&info, 1))) &&
                        injector_.inject_syscall(tid, SYS_rt_tgsigqueueinfo,
                                                 {innermost_id(tid, "NStgid"), innermost_id(tid, "NSpid"),
                                                  static_cast<std::uint64_t>(info.si_signo), scratch}) == 0;
    // This fails only where the first write did, or if the thread has gone.
    std::ignore = thread.tracee.poke(scratch, saved);
    return queued;
}

}  // namespace trapline::trace
