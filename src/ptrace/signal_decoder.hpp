#pragma once

#include "ptrace/event_breakpoints.hpp"
#include "ptrace/stepper.hpp"
#include "ptrace/stop_queue.hpp"

namespace trapline::trace {

/// The address at which the instruction faulted, for a signal that has one.
std::optional<Address> fault_address(const siginfo_t& info) noexcept;

/// Tells whose signal a signal-delivery-stop is: that of a breakpoint, a slot or a step of ours, a fault that
/// may be ours, or the program's own.
class SignalDecoder {
public:
    SignalDecoder(StopQueue& stops, Stepper& stepper, EventBreakpoints& breakpoints) noexcept
        : stops_(stops), stepper_(stepper), breakpoints_(breakpoints) {}

    /// For a thread that has been marked as stopped there.
    void decode(Thread& thread, int signal);

    /// At any signal-delivery-stop or PTRACE_EVENT_STOP: reports the traps of the thread's `StopEvents`.
    void report_events(Thread& thread);

private:
    bool claim_trap(Thread& thread);

    StopQueue& stops_;
    Stepper& stepper_;
    EventBreakpoints& breakpoints_;
};

}  // namespace trapline::trace
