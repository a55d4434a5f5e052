// One engine at work on the processes of a run.
#pragma once

#include "watch/capture.hpp"
#include "watch/coverage.hpp"
#include "watch/supervisor.hpp"

namespace trapline::watch {

class Rig {
public:
    /// Throws `Error` if the engine cannot work here.
    Rig(Context& context, Engine kind);

    /// Covers the processes that the run begins with. Those that stay traced have not been resumed yet.
    /// Throws `Error` if any thread cannot be covered.
    void arm();
    /// After `arm` has failed: leaves the processes fit for another engine.
    void give_up();

    Engine kind() const noexcept { return kind_; }
    Capture& capture() noexcept { return capture_; }
    Coverage& coverage() noexcept { return coverage_; }
    Supervisor& supervisor() noexcept { return supervisor_; }

private:
    void arm_whole_machine(Process& pattern);
    void arm_running(Process& process);
    bool try_without_a_stop(Process& process, bool needs_values);
    void arm_stopped(Process& process);
    void follow(Process& process);

    Context& context_;
    Engine kind_;
    Capture capture_;
    Coverage coverage_;
    Supervisor supervisor_;
};

}  // namespace trapline::watch
