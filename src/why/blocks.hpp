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

    /// For one with a `size`: as many bytes as `malloc_usable_size` may have allowed the program, or more.
    Range usable() const;
};

/// Logging every call of the allocator would take too long, so each of these asks about one block alone.
class Blocks {
public:
    Blocks(Timeline& timeline, Windows& windows, Slicer& slicer, Program& program) noexcept
        : timeline_(timeline), windows_(windows), slicer_(slicer), program_(program) {}

    /// For a pointer whose root is in the heap.
    Allocation allocation_of(const Derivation& pointer);

    /// The first call that has freed the block before `end`, or moved it elsewhere; a position within that
    /// call. Gives the block the size to which `realloc` has changed it in its place, until then.
    std::optional<Position> free_of(Allocation& block, const Position& end);
    /// Likewise the last `munmap` or `mremap` of `address`, for a pointer whose root is a mapping.
    std::optional<Position> unmapping_of(const Derivation& pointer, Address address, const Position& end);
    /// The last such call for `address`, whichever block lay there.
    std::optional<Position> last_free(Address address, const Position& end);

    /// Is it certain that the program has not written `bytes` between the allocation and `end`?
    bool is_unwritten(const Allocation& block, Range bytes, const Position& end);

private:
    std::optional<std::uint64_t> size_asked_for(const Position& inside, const OpenCall& call);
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
