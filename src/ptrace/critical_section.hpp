// The critical sections of restartable sequences (rseq). The kernel aborts one whose thread has been stopped.
#pragma once

#include <optional>

#include "ptrace/tracee.hpp"

namespace trapline::trace {

struct Thread;

struct CriticalSection {
    Range code;  ///< Its last instruction commits.
    Address abort_handler = 0;
    Address announced_at = 0;  ///< The thread's `rseq_cs`, by which the kernel knows of the section.
};

/// What the `SequenceStepper` keeps for one thread.
struct SequenceState {
    std::optional<CriticalSection> taken_over;  ///< The kernel no longer knows of it.
    Address retry = 0;                          ///< The start of the section that we have aborted.
    int steps_left = 0;  ///< For how many more instructions we look for the start of any section.
    int runs_left = 0;   ///< How many more times we wait for the thread at `retry` after that.
};

/// The section in which a stopped thread stands, if any.
std::optional<CriticalSection> critical_section_of(const Thread& thread);

/// Sends a stopped thread to the abort handler of that section, as the kernel would.
void abort_critical_section(Thread& thread);

}  // namespace trapline::trace
