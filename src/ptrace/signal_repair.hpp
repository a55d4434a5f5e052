// Undoing what our traps and faults do to the program's signals.
//
// The kernel forces their SIGTRAP or SIGSEGV on the thread. If that signal is blocked or ignored, the kernel
// unblocks it and resets its action to SIG_DFL before the tracer hears of it. So we must know the masks and
// the actions beforehand. The traps of ptrace/stop_events.hpp force nothing, and need none of this.
//
// The program may also have such a signal blocked and pending. The kernel keeps only one of each, so it drops
// ours and delivers the program's, which has then "absorbed" our trap. We withhold that signal from the
// thread, and queue it again before the program could miss it.
#pragma once

#include <optional>
#include <vector>

#include "ptrace/signal_action.hpp"
#include "ptrace/stop.hpp"

namespace trapline::trace {

class Injector;
class ThreadTable;
struct Process;
struct Thread;

/// How we know the signal masks and actions of a process.
enum class Masks {
    untouched,  ///< We need not, since no trap of ours forces a signal.
    /// At each stop. A trap has unblocked SIGTRAP by then, but no other signal: SIGTRAP counts as blocked if
    /// SIGILL and SIGFPE are. That is only for SIGTRAP, and only while its action is SIG_DFL.
    inferred,
    tracked,  ///< From a stop at every system call.
};

constexpr SignalMask signals_of_inference = mask_of(SIGTRAP) | mask_of(SIGILL) | mask_of(SIGFPE);

/// What `mask` is inferred to have been before a trap.
constexpr SignalMask inferred_mask(SignalMask mask) noexcept {
    const bool blocks_others = ((mask | mask_of(SIGTRAP)) & signals_of_inference) == signals_of_inference;
    return blocks_others ? mask | mask_of(SIGTRAP) : mask & ~mask_of(SIGTRAP);
}

constexpr bool is_inferable(SignalMask mask) noexcept {
    return inferred_mask(mask) == mask;
}

/// Does /proc show that the thread's process catches or ignores SIGTRAP?
bool has_sigtrap_action(Tid tid);

/// Of one thread.
struct SignalState {
    SignalMask mask = 0;  ///< As the program has set it.
    /// The mask of the `sigsuspend`, `ppoll` or the like that the thread's signal has interrupted. The kernel
    /// forgets it at an injected system call, but the signal must be delivered under it.
    std::optional<SignalMask> temporary_mask;
    SignalAction requested_action;  ///< By the `rt_sigaction` that the thread is in.
    std::vector<siginfo_t> withheld;

    /// At a signal-delivery-stop, before a system call is injected. `shown` is from PTRACE_GETSIGMASK.
    void save_temporary_mask(Tid tid, SignalMask shown);
};

class SignalRepair {
public:
    SignalRepair(ThreadTable& table, Injector& injector) noexcept : table_(table), injector_(injector) {}

    /// The signal at which the thread stands is ours, so the program is never to get it.
    void suppress(Tid tid);

    // Knowing the masks and the actions

    /// Reads them from a process whose threads are held. Throws `Error` if it cannot.
    void learn(Process& process);
    bool can_infer(const Process& process) const;
    /// For a held process: restores its actions, and from now on knows only its masks, or nothing.
    void stop_tracking(Process& process, Masks masks);
    /// At a stop. At a signal-delivery-stop, `thread.signal` must be set, and not yet judged.
    static void infer_mask(Thread& thread);
    /// These follow changes, for `thread.syscall`.
    static void on_syscall_entry(Thread& thread);
    void on_syscall_exit(Thread& thread, const SystemCall& syscall);
    /// `child` is a copy of the process of `parent`, which has made it with these CLONE_ flags.
    static void on_fork(Process& child, const Thread& parent, std::uint64_t flags);

    // Restoring them

    /// After our trap or fault has raised `signal`: restores the mask, and notes if the action was reset.
    static void undo_forced_signal(Thread& thread, int signal);
    /// The threads must be held, since setting SIG_IGN again would discard their unreported traps.
    void restore_actions(Process& process);

    // Signals that have absorbed a trap

    /// Is the signal at which the thread stands one of those?
    static bool has_absorbed_trap(const Thread& thread);
    static void withhold(Thread& thread);
    void requeue_withheld(Thread& thread);

private:
    enum class Direction { get, set };

    std::optional<std::int64_t> inject_sigaction(Thread& thread, int signal, SignalAction& action,
                                                 Direction direction);
    bool inject_sigqueue(Thread& thread, const siginfo_t& info);

    ThreadTable& table_;
    Injector& injector_;
};

}  // namespace trapline::trace
