// The life of the heap block that a pointer was made for.
#pragma once

#include "why/pointers.hpp"

namespace trapline::why {

/// A block, as the allocator returned it.
struct Allocation {
    Address address = 0;
    std::optional<std::uint64_t> size;          ///< As it was asked for; unknown for a pool's.
    Position at;                                ///< Within the allocator.
    std::vector<debuginfo::RawFrame> frames;    ///< From the function that the program called.
    const heap::Function* allocator = nullptr;  ///< That function, if it is known.
};

/// Logging every call of the allocator would take too long, so each of these asks about one block alone.
class Blocks {
public:
    Blocks(Timeline& timeline, Windows& windows, Slicer& slicer, Program& program) noexcept
        : timeline_(timeline), windows_(windows), slicer_(slicer), program_(program) {}

    /// For a pointer whose root is in the heap.
    Allocation allocation_of(const Derivation& pointer);

    /// The first call that has freed the block before `end`, or moved it elsewhere; a position within that
    /// call.
    std::optional<Position> free_of(const Allocation& block, const Position& end);
    /// The last such call for `address`, whichever block lay there.
    std::optional<Position> last_free(Address address, const Position& end);

    /// Is it certain that the program has not written `bytes` between the allocation and `end`?
    bool is_unwritten(const Allocation& block, Range bytes, const Position& end);

private:
    std::vector<Event> signs_of_free(const Allocation& block);
    bool shows_free(const Occurrence& occurrence, Address address);

    Timeline& timeline_;
    Windows& windows_;
    Slicer& slicer_;
    Program& program_;
};

/// The frames of a step within the allocator, from the function that the program called.
std::vector<debuginfo::RawFrame> frames_from_allocator(Program& program, const Step& step);

}  // namespace trapline::why
