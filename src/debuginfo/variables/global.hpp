// The types of variables that have symbols, and the program's named constants.
#pragma once

#include <optional>

#include "debuginfo/lookup/symbol.hpp"
#include "debuginfo/types/type_reader.hpp"

namespace trapline::debuginfo {

/// Null if unknown. For a library's variable that a copy relocation has put in the program, the library's
/// separate debug file is read only if `search_debug_files`.
TypePtr type_of_global(AddressSpace& space, TypeReader& types, const Definition& definition,
                       bool search_debug_files);

/// A variable that DWARF gives a fixed place, but that has no symbol of its own.
struct DescribedVariable {
    LoadedModule loaded;
    Dwarf_Die entry;
    NamePath path;
};

/// Finds the members of Fortran's common blocks, and variables that the compiler has split into pieces. Those
/// at one address count once. Searches the program, and the libraries with DWARF in their own files.
std::vector<DescribedVariable> find_described_variables(AddressSpace& space, const Name& name);

/// An enumerator, or a variable that the compiler has turned into its value.
struct Constant {
    TypePtr type;
    std::optional<std::uint64_t> value;  ///< Nothing for a variable that was optimised out.
    NamePath path;
    bool is_enumerator = false;
};

/// The constants called `name` in the first unit that has any, in the program or a library with DWARF in its
/// own file.
std::vector<Constant> find_constants(AddressSpace& space, TypeReader& types, const Name& name);

/// Offers the module's enumerators to `nearest`, as suggestions for a misspelt name.
void consider_enumerators(Module& module, NearestNames& nearest);

}  // namespace trapline::debuginfo
