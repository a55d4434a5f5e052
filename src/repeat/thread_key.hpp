// What is compared between two runs of one command.
#pragma once

#include <cstdint>
#include <vector>

namespace trapline::repeat {

/// A thread, by its descent: {2, 0} is the first thread or process that was started by the third that the
/// command started. The command itself is {}.
using ThreadKey = std::vector<std::uint32_t>;

/// Thrown when a rerun has not done what an earlier run did.
struct Diverged {};

}  // namespace trapline::repeat
