#include "ptrace/sequence_stepper.hpp"

#include <algorithm>

namespace trapline::trace {
namespace {

/// Other stops, such as those at system calls, may come between an abort and its retry.
constexpr int most_runs_to_retry = 16;
/// A compiler may have copied the section into the abort path, so that the retry starts at another address.
constexpr int most_steps_to_retry = 32;
/// A longer section is probably waiting for a thread that we hold.
constexpr int most_steps_in_section = 10'000;

bool can_run_alone(const Thread& thread) {
    return thread.is_usable() && thread.place != Thread::Place::syscall_entry && thread.signal == 0 &&
           !thread.parked && !thread.group_stopped;
}

bool has_section_taken_over(const Space& space) {
    return std::ranges::any_of(space.threads,
                               [](const Thread* thread) { return thread->sequence.taken_over.has_value(); });
}

}  // namespace

bool SequenceStepper::is_inside(Tid tid) const {
    const Thread* thread = table_.find(tid);
    return thread != nullptr && thread->is_stopped() && critical_section_of(*thread);
}

bool SequenceStepper::take_over(Tid tid) {
    Thread* thread = table_.find(tid);
    const auto section = thread != nullptr ? critical_section_of(*thread) : std::nullopt;
    if (!section || thread->sequence.taken_over) return true;
    waiter_.hold(*thread->process);
    const bool is_undisturbed =
        thread->space().threads.size() == 1 || thread->tracee.registers().ip() == section->code.begin;
    constexpr std::array<std::byte, sizeof(Address)> no_section{};
    if (is_undisturbed && !has_section_taken_over(thread->space()) &&
        thread->tracee.poke(section->announced_at, no_section)) {
        thread->sequence = {.taken_over = section};
        return true;
    }
    abort_critical_section(*thread);
    thread->sequence = {
        .retry = section->code.begin, .steps_left = most_steps_to_retry, .runs_left = most_runs_to_retry};
    return false;
}

void SequenceStepper::await_retry(Thread& thread) {
    SequenceState& state = thread.sequence;
    while (state.runs_left > 0 && stops_.empty() && can_run_alone(thread) &&
           !has_section_taken_over(thread.space())) {
        const Address ip = thread.tracee.registers().ip();
        const auto section = critical_section_of(thread);
        if (section || thread.tracee.is_syscall_instruction(ip)) state.steps_left = 0;
        if (section && section->code.begin == ip) {
            if (!take_over(thread.tid())) state.runs_left = 0;
        } else if (state.steps_left > 0) {
            --state.steps_left;
            stepper_.step(thread.tid());
        } else {
            --state.runs_left;
            single_stepper_.run(thread, SingleStepper::Until::trap_or_timeout, state.retry);
        }
    }
}

void SequenceStepper::advance(Thread& thread) {
    await_retry(thread);
    for (int steps = 0; thread.sequence.taken_over && stops_.empty(); ++steps) {
        if (steps < most_steps_in_section && can_run_alone(thread) && is_inside(thread.tid()))
            stepper_.step(thread.tid());
        else
            abort_critical_section(thread);
    }
}

}  // namespace trapline::trace
