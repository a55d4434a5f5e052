#pragma once

#include "watch/rig.hpp"

namespace trapline::watch {

/// With only the command, the host and the time.
Start start_now(const Target& target);

/// Adds how the watches stand in the first process, once `rig` has armed them.
void describe_watches(Start& start, const Context& context, Rig& rig, Pid command);

}  // namespace trapline::watch
