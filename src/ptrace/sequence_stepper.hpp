#pragma once

#include "ptrace/stepper.hpp"

namespace trapline::trace {

/// Gets a thread through a restartable sequence in which our traps or faults stop it. Each such stop would
/// abort the critical section, and the program would retry for ever.
///
/// So we take the section over: we hide it from the kernel, and step through it while every other thread is
/// held, which makes it atomic too. That is sound only if no other thread has run since the section began.
/// Otherwise we abort it once, and take over its retry at the first instruction.
class SequenceStepper {
public:
    SequenceStepper(ThreadTable& table, StopQueue& stops, Waiter& waiter, Injector& injector,
                    Stepper& stepper) noexcept
        : table_(table),
          stops_(stops),
          waiter_(waiter),
          stepper_(stepper),
          single_stepper_(table, waiter, injector) {}

    /// Does this thread stand in a critical section?
    bool is_inside(Tid tid) const;

    /// For such a thread, unless other processes use the section's memory. Returns false if the section has
    /// been aborted instead, so that the instruction at which the thread stood is not to run now.
    bool take_over(Tid tid);

    /// Before the threads are resumed: brings this one out of its section. Returns early with a new stop.
    void advance(Thread& thread);

private:
    void await_retry(Thread& thread);

    ThreadTable& table_;
    StopQueue& stops_;
    Waiter& waiter_;
    Stepper& stepper_;
    SingleStepper single_stepper_;
};

}  // namespace trapline::trace
