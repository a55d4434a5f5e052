// What the debug registers can cover.
#pragma once

#include <cstddef>
#include <vector>

#include "trapline/types.hpp"

namespace trapline::arch {

/// The setting of one debug register.
struct Slot {
    Range range;
    Access access = Access::write;

    auto operator<=>(const Slot&) const = default;
};

/// How many slots a thread has, and the most bytes that one covers.
constexpr std::size_t slot_count = 4;
constexpr std::size_t slot_width = 8;

/// The fewest slots that cover `range` and nothing else. Each traps at least on `access`: x86 cannot trap
/// on reads alone. An `execute` slot is the one byte at `range.begin`. Stops at `slot_count + 1` slots.
std::vector<Slot> slots_for(Range range, Access access);

}  // namespace trapline::arch
