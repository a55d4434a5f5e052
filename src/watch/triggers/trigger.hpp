// What makes watches begin, move and end while the program runs.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "control/controller.hpp"
#include "run/run_log.hpp"
#include "watch/watch_set.hpp"

namespace trapline::watch {

/// A trigger changes the `WatchSet` of a followed process while the thread that caused the change is still
/// stopped, so that no access can come between. It keeps its own state as data of the process.
class Trigger {
public:
    virtual ~Trigger() = default;

    /// Also asked before the process is traced. Breakpoints that stand need not be counted.
    virtual control::Needs needs(control::Process& process) = 0;

    /// The process has just come under control, at an attach, a launch or an exec.
    virtual void on_start(const control::Paused& /*paused*/) {}
    /// After that, after a fork, and whenever the dynamic linker has changed the libraries.
    virtual void on_names(const control::Paused& /*paused*/) {}

    /// Any stop but an exec, after the process table has been updated.
    virtual void after_stop(control::Process& /*process*/, const trace::Stop& /*stop*/) {}
    /// A few times a second.
    virtual void sweep(control::Process& /*process*/) {}
};

/// Records a gap if it cannot be set.
control::Change add_breakpoint(const control::Paused& paused, Address address, run::RunLog& log,
                               const trace::BreakpointOptions& options = {});

/// The breakpoints of one trigger in one process.
class BreakpointSet {
public:
    /// Sets and removes breakpoints so that they are at `addresses`. `options_at` is asked about each
    /// new one.
    void keep_at(const control::Paused& paused, const std::set<Address>& addresses, run::RunLog& log,
                 const std::function<trace::BreakpointOptions(Address)>& options_at = {});
    bool contains(Address address) const { return breakpoints_.contains(address); }
    bool is_at(const std::set<Address>& addresses) const {
        return std::ranges::equal(breakpoints_, addresses, {}, [](const auto& each) { return each.first; });
    }

private:
    std::map<Address, control::Change> breakpoints_;
};

/// Records a gap if some calls of the function may come to none of its points.
void warn_if_inlined(const expr::CodePoint& point, run::RunLog& log);

}  // namespace trapline::watch
