#pragma once

#include "ptrace/sequence_stepper.hpp"
#include "ptrace/signal_repair.hpp"
#include "ptrace/stepper.hpp"

namespace trapline::trace {

/// Lets stopped threads run on, with the ptrace request that each needs.
class Resumer {
public:
    Resumer(ThreadTable& table, StopQueue& stops, Waiter& waiter, SignalRepair& signals, Stepper& stepper,
            SequenceStepper& sequences) noexcept
        : table_(table),
          stops_(stops),
          waiter_(waiter),
          signals_(signals),
          stepper_(stepper),
          sequences_(sequences) {}

    /// Resumes every stopped thread that is not parked. Some must first be stepped over a trap, or have a
    /// handler restored; if that brings in new stops, no thread is resumed.
    void resume_all();

    /// Resumes one stopped thread at once.
    void resume(Thread& thread);

    /// Has a stopped thread take its signal, and stops it again before its next instruction.
    void deliver_signal(Thread& thread);

private:
    void prepare(Thread& thread);

    ThreadTable& table_;
    StopQueue& stops_;
    Waiter& waiter_;
    SignalRepair& signals_;
    Stepper& stepper_;
    SequenceStepper& sequences_;
};

}  // namespace trapline::trace
