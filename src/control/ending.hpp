#pragma once

#include <functional>

#include "control/controller.hpp"
#include "run/controls.hpp"
#include "run/run_log.hpp"

namespace trapline::control {

/// Keeps the host of a session from waiting for a program that cannot be left yet: one that is frozen, in an
/// uninterruptible sleep, or in a write that a detach would cut short. The host gets its summary and may go,
/// and the helper stays until the program is whole again.
class Ending {
public:
    /// `summarize` delivers the summary, from what is known so far. After `Run::stop_now` it is called from
    /// within any wait of the tracer's.
    Ending(Controller& controller, run::RunLog& log, run::Controls& controls,
           std::function<void()> summarize);
    Ending(const Ending&) = delete;
    ~Ending();

    /// After `Controller::leave_all`: calls `summarize` unless that has been done. Returns when nothing is
    /// traced.
    void finish();

private:
    void summarize_and_release_host();

    Controller& controller_;
    run::RunLog& log_;
    run::Controls& controls_;
    std::function<void()> summarize_;
};

}  // namespace trapline::control
