// From the name of a function to its code. Addresses here are those in the file.
// A "real" function is one that is not inlined, and so has a frame.
#pragma once

#include <optional>
#include <vector>

#include "debuginfo/lookup/symbol.hpp"

namespace trapline::debuginfo {

/// The code that calls of the function `definition` arrive at: for an IFUNC, the implementation that its
/// resolver chose. Throws `Error` if that cannot be told.
Definition called_function(AddressSpace& space, const Definition& definition);

/// Is the function exported by a library whose DWARF is in another file? Such code is optimised, and
/// unpacking that file would take long.
bool is_in_packaged_library(const Definition& function);

/// The entry of a function that exists only inlined.
struct InlinedFunction {
    LoadedModule loaded;
    Dwarf_Die entry;
};

/// Searches the DWARF of the program, and that in its libraries' own files: for a name that no symbol has.
std::optional<InlinedFunction> find_inlined_function(AddressSpace& space, const Name& name);

/// The first instruction after the prologue, if the line table tells and no loop leads back to it.
std::optional<Address> end_of_prologue(Module& module, Range function);

/// The first instruction after a function has aligned its stack and made its frame, if it does so at once.
std::optional<Address> end_of_realignment(Module& module, Range function);

/// The code of a function, a block or an inlined call.
std::vector<Range> code_ranges_of(Dwarf_Die scope);

/// The contiguous range of a real function's code that holds `address`.
std::optional<Range> code_range_of(Dwarf_Die function, Address address);

/// Where a real function is entered.
std::optional<Address> entry_address_of(Dwarf_Die function);

}  // namespace trapline::debuginfo
