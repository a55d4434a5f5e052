#pragma once

#include <map>

#include "ptrace/resumer.hpp"
#include "ptrace/signal_decoder.hpp"

namespace trapline::trace {

/// Turns each wait status into changes to the table of threads, and into the stops that a client sees.
class StatusDecoder {
public:
    StatusDecoder(ThreadTable& table, StopQueue& stops, Waiter& waiter, Injector& injector,
                  SignalRepair& signals, Stepper& stepper, Resumer& resumer,
                  EventBreakpoints& breakpoints) noexcept
        : table_(table),
          stops_(stops),
          waiter_(waiter),
          injector_(injector),
          signals_(signals),
          resumer_(resumer),
          breakpoints_(breakpoints),
          signal_decoder_(stops, stepper, breakpoints) {}
    StatusDecoder(const StatusDecoder&) = delete;
    /// Detaches any unannounced thread.
    ~StatusDecoder();

    void decode(WaitStatus status);

    /// See `Tracer::adopt`.
    void adopt(Pid child) noexcept { child_ = child; }

    /// Waits for the first stop of a thread that `parent` has made with these CLONE_ flags, and reports it.
    void add_child(Thread& parent, Tid tid, std::uint64_t flags);

    /// Is this a new thread that has stopped before its creator reported the clone?
    bool is_unannounced(Tid tid) const { return unannounced_.contains(tid); }

private:
    void pass_signal(Thread& thread);
    void on_unknown_thread(WaitStatus status);
    void on_event_stop(Thread& thread, WaitStatus status);
    void on_syscall_entry(Thread& thread, const __ptrace_syscall_info& info);
    void on_syscall_exit(Thread& thread, std::int64_t result);
    void on_clone(Thread& parent, bool is_vfork);
    void on_exec(Pid pid);
    void on_exit(Thread& thread);

    ThreadTable& table_;
    StopQueue& stops_;
    Waiter& waiter_;
    Injector& injector_;
    SignalRepair& signals_;
    Resumer& resumer_;
    EventBreakpoints& breakpoints_;
    SignalDecoder signal_decoder_;
    std::map<Tid, WaitStatus> unannounced_;
    Pid child_;
};

}  // namespace trapline::trace
