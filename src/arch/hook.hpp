// What a trampoline may do at a breakpoint, so that most arrivals there need not stop.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "arch/precondition.hpp"

namespace trapline::arch {

/// One owner's wishes for one place. Registers are indexes in `Registers::general`.
struct Hook {
    /// Each has its own ranges of addresses.
    enum class Owner : std::uint8_t { heap, at_until };
    static constexpr std::size_t owner_count = 2;
    /// A thread can be in so many calls that have not stopped, which belong to these, the outermost first.
    static constexpr std::array call_owners{Owner::at_until, Owner::heap, Owner::heap};

    /// An arrival must stop for either reason.
    struct Wanted {
        std::optional<Precondition> precondition;  ///< It passes this.
        std::optional<int> pointer;                ///< This register points into the owner's ranges.

        bool operator==(const Wanted&) const = default;
    };

    /// The function is an allocator's, and a call that does not stop is logged. It frees the block that
    /// `wanted.pointer` gives, and allocates the one that `at_return->pointer` gives.
    struct Allocator {
        std::uint16_t layer = 0;  ///< 0 for `malloc` and its kin.
        std::optional<int> size;  ///< Of a new block, or of each of its `count` elements.
        std::optional<int> count;
        std::uint64_t fixed_size = 0;  ///< Without `size`.
        bool has_header = false;       ///< The word before a block that is freed is logged too.
        /// It returns the size of the block that it is given. So `size` and the result change their roles.
        bool measures = false;

        bool operator==(const Allocator&) const = default;
    };

    Owner owner = Owner::heap;
    Wanted wanted;
    /// The place is a function's entry, and each call is followed to its return.
    std::optional<Wanted> at_return;
    std::optional<Allocator> allocator;
    /// The place is a return address, and only an arrival that ends the thread's open call counts.
    bool is_return = false;

    /// For each place that such a call returns to.
    Hook for_return() const {
        return {.owner = owner,
                .wanted = at_return.value_or(Wanted()),
                .allocator = allocator ? std::optional(Allocator{.layer = allocator->layer != 0,
                                                                 .measures = allocator->measures})
                                       : std::nullopt,
                .is_return = true};
    }
    /// The index in `call_owners`. A pool, or an `operator new`, may call `malloc`.
    std::size_t call_index() const noexcept { return !allocator ? 0 : allocator->layer != 0 ? 1 : 2; }
    /// Must a trampoline recognise the stack?
    bool needs_stack() const noexcept { return !is_return && (at_return || allocator); }

    bool operator==(const Hook&) const = default;
};

}  // namespace trapline::arch
