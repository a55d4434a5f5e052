// Where a stop of a followed process reaches the triggers.
#pragma once

#include <algorithm>
#include <array>
#include <set>

#include "watch/sources.hpp"
#include "watch/triggers/at_until.hpp"
#include "watch/triggers/blocks.hpp"
#include "watch/triggers/libraries.hpp"
#include "watch/triggers/locals.hpp"
#include "watch/triggers/pointers.hpp"
#include "watch/triggers/shared_slots.hpp"

namespace trapline::watch {

/// Gives each new thread, process and program its watches, and passes stops to each `Trigger`. Before a
/// thread is resumed, it has `Sources` carry out what the triggers have changed.
class Triggers final : control::Observer {
public:
    Triggers(control::Controller& controller, Sources& sources, stacks::StackService& stacks,
             Reporter& reporter, run::RunLog& log);

    /// Would the process have to be followed? If nothing else says so, adds its watches to find out.
    bool must_follow(control::Process& process);
    /// Arms a process that is followed and stopped, and lets the controller detach if that is possible.
    void start(control::Process& process);

    /// A few times a second.
    void sweep();
    /// For when the debug registers have been off.
    void check_pointers();

private:
    control::Needs needs(control::Process& process) override;
    void on_stop(const trace::Stop& stop) override;
    void after_stop(const trace::Stop& stop) override;
    void on_hold(Pid pid) override { to_apply_.insert(pid); }

    /// A child of vfork makes calls of its own, but its heap, pointers and libraries are its parent's.
    std::span<Trigger* const> triggers_of(const control::Process& process) const noexcept {
        return {process.borrows_memory ? std::ranges::find(all_, &locals_) : all_.begin(), all_.end()};
    }

    void on_birth(control::Process& process, const trace::Stop& stop);
    void on_exec(control::Process& process);
    void on_names(const control::Paused& paused);
    void apply_changes();

    control::Controller& controller_;
    Sources& sources_;
    Reporter& reporter_;
    run::RunLog& log_;
    Pointers pointers_;
    Libraries libraries_;
    Locals locals_;
    AtUntil at_until_;
    Blocks blocks_;
    SharedSlots shared_slots_;
    std::array<Trigger*, 6> all_{&blocks_, &pointers_, &libraries_, &locals_, &at_until_, &shared_slots_};
    std::set<Pid> to_apply_;  ///< Their plans may have changed, or their pointers.
    control::Controller::Subscription subscription_ = controller_.subscribe(*this);
};

}  // namespace trapline::watch
