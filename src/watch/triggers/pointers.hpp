#pragma once

#include "watch/triggers/trigger.hpp"

namespace trapline::watch {

/// Moves a watch when a pointer on the way to its data changes, or the thread pointer that it starts from.
/// A write to a pointer arrives in `on_trap`, or under page protection in `EventReader::on_touch`. Both only
/// mark the instance in the `WatchSet`; `Triggers::apply_changes` then calls `relocate_moved`.
///
/// What the kernel or another process writes raises no trap. Such a change is found when the program next
/// reads the pointer, by a sweep, or at the end, and is a gap.
class Pointers final : public Trigger {
public:
    Pointers(control::Controller& controller, run::RunLog& log) noexcept
        : controller_(controller), log_(log) {}

    control::Needs needs(control::Process& process) override;
    void on_start(const control::Paused& paused) override;
    void on_names(const control::Paused& paused) override;
    void after_stop(control::Process& process, const trace::Stop& stop) override;
    void sweep(control::Process& process) override;

    void on_trap(control::Process& process, const trace::Stop& stop);

    /// Relocates each marked instance that has moved. No thread may be resumed before this.
    void relocate_moved(control::Process& process);

private:
    void on_syscall_exit(control::Process& process, const trace::Stop& stop);
    void choose_what_traps(control::Process& process);

    control::Controller& controller_;
    run::RunLog& log_;
};

}  // namespace trapline::watch
