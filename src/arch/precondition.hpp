// Tests of a thread that is about to run an instruction, simple enough for the kernel to make.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace trapline::arch {

/// The bit patterns from `low` to `high`, inclusive. It wraps around if `high` is below `low`.
struct Interval {
    std::uint64_t low = 0;
    std::uint64_t high = 0;

    bool operator==(const Interval&) const = default;
};

/// Some bits of a register, or of memory that the register leads to. It is unknown if that memory cannot be
/// read, or if a pointer on the way is null.
struct Operand {
    /// Replaces the value so far by the `size` bytes at that value plus `offset`.
    struct Load {
        std::uint64_t offset = 0;
        std::size_t size = 0;

        bool operator==(const Load&) const = default;
    };

    /// The index in `Registers::general`. Without one, the first load's offset is its address.
    std::optional<int> base;
    std::vector<Load> loads;
    unsigned shift = 0;
    unsigned bits = 64;

    bool operator==(const Operand&) const = default;
};

/// Of a test's operand with another, after both have been extended to 64 bits.
struct Comparison {
    enum class Relation : std::uint8_t { less, less_equal, greater, greater_equal, equal, not_equal };

    Relation relation = Relation::equal;
    Operand other;
    bool extends_sign = false;
    bool extends_sign_of_other = false;
    bool is_signed = false;

    bool operator==(const Comparison&) const = default;
};

/// Fails if the operand is known, and lies in none of the intervals.
struct OperandTest {
    Operand operand;
    std::vector<Interval> intervals;
    // The kernel leaves out a test that has either of these. Only a trampoline makes it.
    std::optional<Comparison> comparison;  ///< In place of the intervals.
    std::vector<OperandTest> or_else;      ///< It fails only if these fail too.

    bool is_for_kernel() const noexcept { return !comparison && or_else.empty(); }
    /// Is that so for any operand in it?
    bool any_operand(bool (*test)(const Operand&)) const {
        return test(operand) || (comparison && test(comparison->other)) ||
               std::ranges::any_of(or_else, [&](const OperandTest& each) { return each.any_operand(test); });
    }

    bool operator==(const OperandTest&) const = default;
};

/// If any of these tests fails, the condition that they were derived from is false. Each may be left out.
using Precondition = std::vector<OperandTest>;

}  // namespace trapline::arch
