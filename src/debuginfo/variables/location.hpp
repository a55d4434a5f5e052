// DWARF location expressions.
#pragma once

#include <elfutils/libdw.h>

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "debuginfo/dwarf/operations.hpp"
#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/modules/address_space.hpp"
#include "debuginfo/unwind/unwinder.hpp"
#include "trapline/memory.hpp"

namespace trapline::debuginfo {

/// The call that a local belongs to. Valid as long as its `walk`.
struct OwningFrame {
    const RawStack* walk = nullptr;
    std::size_t index = 0;
    LoadedModule loaded;
    Dwarf_Die function{};
};

/// Where an object is at one moment. With neither an address nor bytes, nothing is known of it.
struct Storage {
    std::optional<Address> address;
    /// The object's bytes, each perhaps unknown, if it is in registers, in pieces, or only computed.
    std::optional<std::vector<std::optional<std::byte>>> bytes;
    /// If `bytes` are those of one whole register of the frame: its index in `Registers::general`.
    std::optional<int> in_register;
    /// For a local: the bounds of an array may be in other variables of that frame.
    std::optional<OwningFrame> frame = {};

    /// The same for the part that starts `offset` bytes in.
    Storage from(std::uint64_t offset) const;

    /// Returns false if any byte is unknown.
    bool read(Memory& memory, std::span<std::byte> into) const;
};

/// Storage for a value that has no address.
Storage storage_holding(std::uint64_t value);

/// The first `size` bytes of a variable that is stored in those pieces.
Storage storage_in_pieces(std::span<const StaticPiece> pieces, std::uint64_t size, Memory& memory);

/// One frame of a stack, with the module that its code is in.
struct FrameView {
    const RawStack& walk;
    std::size_t index;
    LoadedModule loaded;
    Memory& memory;

    /// `RawFrame::lookup_pc`, as an address in the file.
    Address pc() const;
    /// A register's value, by its DWARF number or by its index in `Registers::general`.
    std::optional<std::uint64_t> register_value(std::uint64_t number) const;
    std::optional<std::uint64_t> register_at(int place) const;
    std::optional<Address> cfa() const;
};

/// Where `variable`, which belongs to the real function `function`, is in `frame`.
Storage locate_in_frame(Dwarf_Die variable, Dwarf_Die function, const FrameView& frame);

/// An attribute of `object`'s type, such as an array's bound, that is an expression or refers to a variable.
std::optional<std::int64_t> compute_property(Dwarf_Attribute property, const Storage& object, Memory& memory);

/// The address of a virtual base, by its DW_AT_data_member_location.
std::optional<Address> locate_virtual_base(Dwarf_Attribute location, Address object, Memory& memory);

}  // namespace trapline::debuginfo
