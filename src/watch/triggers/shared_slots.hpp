#pragma once

#include "stacks/stack_service.hpp"
#include "watch/triggers/trigger.hpp"

namespace trapline::watch {

/// Compilers give one slot of a frame to the variables of different blocks. A thread's own accesses show by
/// their stack which variable has the slot. For those of other threads, this trigger stops the owner wherever
/// the slot changes hands, for as long as such a local is watched in a process with several threads.
class SharedSlots final : public Trigger {
public:
    SharedSlots(control::Controller& controller, stacks::StackService& stacks, run::RunLog& log) noexcept
        : controller_(controller), stacks_(stacks), log_(log) {}

    control::Needs needs(control::Process& /*process*/) override { return {}; }
    void on_names(const control::Paused& paused) override { update(paused.process(), nullptr); }
    void after_stop(control::Process& process, const trace::Stop& stop) override;

private:
    void update(control::Process& process, const trace::Stop* breakpoint);
    void find_holder(const control::Paused& paused, WatchedRange& local, const trace::Stop* breakpoint);

    control::Controller& controller_;
    stacks::StackService& stacks_;
    run::RunLog& log_;
};

}  // namespace trapline::watch
