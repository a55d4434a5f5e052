#pragma once

#include <cstdint>

#include "select/values.hpp"

namespace trapline::select {

/// Earlier hits that one hit stands for. They differ from it only in their times and values.
struct Repeats {
    std::uint64_t count = 0;
    std::uint64_t unchanged = 0;
    Sum net;
    /// If not, the hit has only the frames that decide its group, and is no example of the group's stacks.
    bool has_whole_stack = true;
};

}  // namespace trapline::select
