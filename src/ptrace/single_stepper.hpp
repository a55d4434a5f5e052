#pragma once

#include <optional>

#include "arch/registers.hpp"

namespace trapline::trace {

class Injector;
class ThreadTable;
class Waiter;
struct Thread;

/// Of one thread: the traps that it must be stepped over, and the step in progress.
struct StepState {
    Address at_breakpoint =
        0;                ///< The breakpoint that it has reported, and whose instruction has yet to run.
    Address at_slot = 0;  ///< Likewise for an `execute` slot that would trap again.
    bool in_kernel_step = false;  ///< We have stopped it while `arch::is_stepped_by_kernel`.
    bool stepping = false;        ///< The wait status that is being decoded ends a step of ours.
    /// It was resumed with these registers at a uprobe whose arrival it had reported, so that comes again.
    std::optional<arch::Registers> repeated_arrival;
};

/// Lets one stopped thread run a short way, with asynchronous signals blocked. A breakpoint at its ip is
/// taken out meanwhile, with the other threads held.
class SingleStepper {
public:
    enum class Until {
        next_instruction,
        trap,             ///< Or a syscall-enter-stop.
        trap_or_timeout,  ///< For code that may spin on a lock which a held thread has.
    };

    SingleStepper(ThreadTable& table, Waiter& waiter, Injector& injector) noexcept
        : table_(table), waiter_(waiter), injector_(injector) {}

    /// Unless `breakpoint` is 0, the thread runs on to a temporary breakpoint there. Returns false if the
    /// thread faulted or ended. That, and any slot that fires, is reported as usual.
    bool run(Thread& thread, Until until, Address breakpoint = 0);

private:
    ThreadTable& table_;
    Waiter& waiter_;
    Injector& injector_;
};

}  // namespace trapline::trace
