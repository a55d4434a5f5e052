// Which object a pointer was made for, whatever it points to now.
#pragma once

#include "why/slicer.hpp"

namespace trapline::why {

/// How an address was worked out.
struct Derivation {
    enum class Root { unknown, heap, mapping, stack, global };

    /// A number that was added to the pointer, and that is no constant.
    struct Offset {
        arch::Location location;
        Position position;
    };

    Root root = Root::unknown;
    /// The pointer as it was first made: the block that the allocator returned, or an address that was taken.
    Address base = 0;
    std::optional<Position> made_at;

    /// Where the index, the loop or the library's routine that led to the address had begun. Nothing if only
    /// constants were added.
    std::optional<Address> start;
    bool is_by_routine = false;   ///< Then `start` is an argument, and all from there on has been accessed.
    bool is_text = false;         ///< That routine writes a string.
    std::vector<Offset> offsets;  ///< The last that was added comes first.
    GlobalPointers globals;       ///< Those that the pointer has been in.
};

/// How an offset came about.
struct OffsetHistory {
    /// It may be the distance between two objects, which leads rightly from one into the other.
    bool may_be_distance = false;
    bool is_counter = false;           ///< A loop has counted it up or down.
    std::vector<std::int64_t> values;  ///< Those that it had on the way, as before it was scaled.
};

/// The outermost; nothing if the step is not within the allocator.
std::optional<OpenCall> allocator_call(Program& program, const Step& step);

/// The call by which the program has entered the C or C++ library; nothing if the step is the program's own.
std::optional<OpenCall> library_call(Program& program, const Step& step);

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

    OffsetHistory history_of(Derivation::Offset offset);
    /// May one of the offsets be the distance between two objects?
    bool may_be_rebased(const Derivation& pointer);

private:
    class Walk;

    std::optional<Derivation> of_formatted_text(const Position& write, Range bytes);

    Derivation of_argument(const Position& given, Range bytes, std::size_t candidates);

    Slicer& slicer_;
    Program& program_;
};

}  // namespace trapline::why
