// From a symbol to its DWARF entry, reading as few units as it can.
#pragma once

#include <optional>
#include <vector>

#include "debuginfo/dwarf/entry.hpp"
#include "debuginfo/modules/module.hpp"

namespace trapline::debuginfo {

/// Where a variable is, if that is the same throughout the program's run.
struct StaticLocation {
    Address address = 0;  ///< In the file; or in the module's block, for a thread-local variable.
    bool is_thread_local = false;
};

std::optional<StaticLocation> static_location_of(const Module& module, Dwarf_Die variable);

/// A part of a variable that the compiler has split, and stored in several places.
struct StaticPiece {
    std::uint64_t offset = 0;  ///< In the variable.
    Range range;               ///< In the file.
};

/// Those that are in memory. Empty if the variable is whole.
std::vector<StaticPiece> static_pieces_of(Dwarf_Die variable);

/// The entry that defines a function or a variable.
std::optional<Dwarf_Die> entry_of(Module& module, const Symbol& symbol);

/// Does `name` mean that function? Its DWARF scopes may differ from those that stacks show, which are its
/// symbol's: Rust has `{impl#0}` for the type of a method.
bool names_function(const Name& name, Dwarf_Die function, Ancestry& ancestry);

/// An `extern` declaration of the variable `name`, for one that another module defines.
std::optional<Dwarf_Die> declaration_of(Module& module, const NamePath& name);

}  // namespace trapline::debuginfo
