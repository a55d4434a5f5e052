// Which object a pointer was made for, whatever it points to now.
#pragma once

#include "why/slicer.hpp"

namespace trapline::why {

/// How an address was worked out.
struct Derivation {
    enum class Root { unknown, heap, stack, global };

    Root root = Root::unknown;
    /// The pointer as it was first made: the block that the allocator returned, or an address that was taken.
    Address base = 0;
    std::optional<Position> made_at;

    /// Where the index, the loop or the library's routine that led to the address had begun. Nothing if only
    /// constants were added.
    std::optional<Address> start;
    bool is_by_routine = false;  ///< Then `start` is an argument, and all from there on has been accessed.
    /// An offset may have been the distance between two blocks, which leads rightly from one into the other.
    bool may_be_rebased = false;
};

/// One call of the allocator that is open at some step.
struct AllocatorCall {
    const Call* call = nullptr;
    Address pc = 0;  ///< In the function that the call has got to.
};

/// The outermost; nothing if the step is not within the allocator.
std::optional<AllocatorCall> allocator_call(Program& program, const Step& step);

/// Is the step in one of the C library's routines for memory and strings, such as `memcpy` or `strlen`?
bool is_in_routine(Program& program, const Step& step);

/// Is it the stack pointer, or the frame pointer of a function that has one?
bool points_into_frame(const Step& step, int number);

class Pointers {
public:
    Pointers(Slicer& slicer, Program& program) noexcept : slicer_(slicer), program_(program) {}

    /// For the address of `bytes`, which the step at `position` reads or, with `is_write`, writes.
    Derivation of_access(const Position& position, Range bytes, bool is_write);
    /// For the pointer that `location` holds.
    Derivation of_value(const Position& position, const arch::Location& location);

private:
    class Walk;

    Derivation of_argument(const Position& given, Range bytes, std::size_t candidates);

    Slicer& slicer_;
    Program& program_;
};

}  // namespace trapline::why
