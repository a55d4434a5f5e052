// What the controller asks of those who use it.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <thread>

#include "control/process.hpp"
#include "ptrace/stop.hpp"

namespace trapline::control {

/// The events that an observer needs from one process. The controller picks the cheapest way to get them, and
/// detaches from a process of which nobody needs any.
struct Needs {
    bool crash = false;      ///< The stop at a fatal signal.
    bool lifecycle = false;  ///< A stop at each birth, exec and end. The process is then `followed`.
    bool traps = false;      ///< Any stop that forces a signal, faults included. Costs `syscalls`.
    bool syscalls = false;   ///< A stop at the entry and the exit of each system call.
    bool sigtraps = false;   ///< Only the stops that force SIGTRAP: breakpoint instructions, single steps.
    bool slots = false;      ///< `Tracer::set_slots`, which may force SIGTRAP.

    Needs& operator|=(Needs more) noexcept {
        return *this = {crash || more.crash,       lifecycle || more.lifecycle, traps || more.traps,
                        syscalls || more.syscalls, sigtraps || more.sigtraps,   slots || more.slots};
    }
};

/// Observers are told of each stop in the order in which they subscribed.
class Observer {
public:
    virtual ~Observer() = default;

    /// Asked after `Controller::review`.
    virtual Needs needs(Process& /*process*/) { return {}; }

    /// Before any observer is told of it: may make a stop into the one that it stands for.
    virtual void translate(trace::Stop& /*stop*/) {}
    /// The process table still describes the moment before the stop. For a `debug_trap` stop this may be
    /// called from within `Controller::hold`, and then `after_stop` is not.
    virtual void on_stop(const trace::Stop& /*stop*/) {}
    /// The process table now has the new thread or the new program, and lacks the thread that has ended.
    virtual void after_stop(const trace::Stop& /*stop*/) {}

    /// The threads are held: resolves the accesses that they have made so far.
    virtual void on_hold(Pid /*pid*/) {}

    /// The code there is about to get a breakpoint that no trampoline serves. It may be lifted already now.
    virtual void before_breakpoint(const Paused& /*paused*/, Address /*address*/,
                                   const trace::BreakpointOptions& /*options*/) {}
    /// Pages are about to be protected, or no longer.
    virtual void before_protection(Process& /*process*/) {}

    /// Nobody needs the `lifecycle` of this stopped process any more. Its entry stays in the table.
    virtual void on_unfollow(Process& /*process*/) {}

    /// The controller is about to leave this stopped process, so nothing more may be armed there. Returns
    /// false to let the process run a little longer first; the controller then asks again, for a second at
    /// most.
    virtual bool prepare_to_leave(Process& /*process*/) { return true; }
    /// The process is stopped and its changes are undone; it is detached next. `hazard` is empty, or says
    /// what the process is about to do that tracing would break.
    virtual void on_leave(Process& /*process*/, std::string_view /*hazard*/) {}
};

/// The observer for whom the controller's loop runs.
class Client : public Observer {
public:
    struct Wait {
        /// The period of the timer that ends each wait.
        std::chrono::nanoseconds tick;
        /// An earlier end for this wait alone.
        std::optional<std::chrono::nanoseconds> limit;
    };

    virtual bool is_done() = 0;

    /// Called before each wait for a stop. Threads that have stopped are resumed only after it.
    virtual Wait before_wait() = 0;
    /// In place of that wait, while nothing is traced.
    virtual void sleep(std::chrono::nanoseconds limit) { std::this_thread::sleep_for(limit); }
    /// Called after each wait, and after the observers have had its `stop`, if there was one.
    virtual void after_wait(const trace::Stop* /*stop*/) {}
};

}  // namespace trapline::control
