// The rare events that must not be raced, each handled while its thread is stopped.
#pragma once

#include <map>
#include <set>
#include <string>

#include "watch/calls.hpp"
#include "watch/coverage.hpp"
#include "watch/placer.hpp"

namespace trapline::watch {

/// It traces a process only for as long as there is something to wait for, and stops it at system calls
/// only while it has traps of its own there.
class Supervisor {
public:
    Supervisor(Context& context, Capture& capture, Coverage& coverage);

    /// Places the watches whose names and addresses are known, if all are of that kind. Returns whether the
    /// process needs a supervisor all the same.
    bool is_needed(Process& process);

    /// Covers a process that is traced and stopped, and lets go of it if it can.
    void take_on(Process& process);

    void on_stop(const trace::Stop& stop);

    /// A few times a second.
    void sweep();
    /// For when the guards have been off.
    void check_pointers();

    /// With every traced process stopped and no stop waiting: leaves each as it would be alone, but for
    /// `leave_stopped`.
    void leave(std::optional<Pid> leave_stopped);

private:
    void dispatch(Process& process, const trace::Stop& stop);
    void on_birth(const trace::Stop& stop);
    void on_fork(Process& child, const trace::Stop& stop);
    void on_exec(const trace::Stop& stop);
    void on_end(Process& process, Tid thread);
    void on_call_exit(Process& process, const trace::Stop& stop);
    void on_crash(const trace::Stop& stop);

    void update(Process& process);
    void follow_pointers();
    void follow_pointers(Process& process);
    void choose_guards(Process& process);

    bool needs_tracing(const Process& process) const;
    bool needs_care(Process& process) const;
    void ease_off();
    void ease_off(Process& process);
    void let_go(Pid pid, const std::string& reason);

    Context& context_;
    Capture& capture_;
    Coverage& coverage_;
    Placer placer_;
    CallTracker calls_;
    /// These need the process stopped with nothing left to report, so they wait for such a moment.
    std::set<Pid> easing_;
    std::map<Pid, std::string> letting_go_;
};

}  // namespace trapline::watch
