#pragma once

#include <map>
#include <set>

#include "ptrace/deferred_detach.hpp"
#include "ptrace/injector.hpp"
#include "ptrace/signal_repair.hpp"

namespace trapline::trace {

/// Detaches from processes, and leaves them as they would have been without us.
class Detacher {
public:
    Detacher(ThreadTable& table, StopQueue& stops, Waiter& waiter, Injector& injector,
             SignalRepair& signals) noexcept
        : table_(table), stops_(stops), waiter_(waiter), injector_(injector), signals_(signals) {}

    /// See the methods of `Tracer` that have these names.
    void detach(Pid pid, bool leave_stopped);
    void finish_writes();
    bool await_writes(std::chrono::nanoseconds limit);
    void end_with_thread() noexcept { ends_with_thread_ = true; }

    /// Is this thread still attached, until its write ends?
    bool is_deferred(Tid tid) const { return deferred_.contains(tid); }

    /// Must see each wait status first. Returns true if it is a stop of such a thread, and so of no other
    /// use.
    bool take_status(WaitStatus status);

private:
    void detach_thread(Thread& thread, bool leave_stopped);
    void leave_sleepers(Space& space);

    ThreadTable& table_;
    StopQueue& stops_;
    Waiter& waiter_;
    Injector& injector_;
    SignalRepair& signals_;
    std::map<Tid, DeferredDetach> deferred_;
    std::set<Tid> sleepers_;  ///< They are detached at their next stop.
    bool ends_with_thread_ = false;
};

}  // namespace trapline::trace
