#pragma once

#include <cstdint>

#include "trapline/watcher.hpp"

namespace trapline::watch {

/// About what one trap costs the watched program with that engine on this machine. It is measured with
/// traps of our own, which takes a millisecond.
std::uint64_t trap_cost_ns(Engine engine);

}  // namespace trapline::watch
