// Arrays whose bounds, or whose place, only the running program knows.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "debuginfo/types/type.hpp"
#include "debuginfo/variables/location.hpp"

namespace trapline::debuginfo {

/// Works out the DWARF expressions of a type of kind `dynamic_array`, for one object at one moment. Each
/// function reads only the words that its answer depends on, and gives nothing if it cannot tell.
class ArrayLayout {
public:
    /// `object` is where the variable or member is: for an allocatable array, its descriptor.
    ArrayLayout(const Type& array, const Storage& object, Memory& memory);

    /// 0 if the type does not tell, as for an assumed-rank array.
    static std::size_t rank_of(const Type& array);

    /// Can the program give it other elements, as with `allocate` or `=>`?
    static bool can_move(const Type& array);

    /// Is it allocated, or associated?
    std::optional<bool> exists() const;

    /// The address of the element at the lower bounds.
    std::optional<Address> start() const;

    /// Dimensions count from 0, in the order in which the source writes them.
    std::optional<std::int64_t> lower_bound(std::size_t dimension) const;
    std::optional<std::int64_t> upper_bound(std::size_t dimension) const;

    /// The bytes between neighbours in that dimension, where DWARF states them. If `states_stride` is false,
    /// the elements have no gaps between them.
    bool states_stride(std::size_t dimension) const;
    std::optional<std::int64_t> stride(std::size_t dimension) const;

private:
    std::optional<std::int64_t> property(Dwarf_Die entry, unsigned attribute) const;

    Dwarf_Die entry_;
    std::vector<Dwarf_Die> dimensions_;
    const Storage& object_;
    Memory& memory_;
};

}  // namespace trapline::debuginfo
