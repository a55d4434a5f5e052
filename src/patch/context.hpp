// What all the patches of a run use.
#pragma once

#include <functional>

#include "control/controller.hpp"
#include "patch/clock.hpp"
#include "patch/settings.hpp"
#include "resolve/hit_builder.hpp"

namespace trapline::patch {

struct Context {
    Settings settings;
    control::Controller& controller;
    stacks::StackService& stacks;
    resolve::HitBuilder& hits;
    /// For a process that is watched, and one of its threads or `Tid()`.
    std::function<resolve::ProcessView(control::Process&, Tid)> view_of;
    TickClock clock;
};

}  // namespace trapline::patch
