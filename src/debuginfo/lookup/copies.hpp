// The copies of a function that no symbol names.
#pragma once

#include <span>
#include <vector>

#include "debuginfo/lookup/symbol.hpp"

namespace trapline::debuginfo {

/// An inlined call, or a part that the compiler has split off a function.
struct UnnamedCopy {
    LoadedModule loaded;
    Dwarf_Die entry;
    Dwarf_Die real_function;  ///< The function whose frame it uses.
    Address start = 0;        ///< In the file.
    bool is_part = false;     ///< It goes on with a call that began in another copy.
};

struct UnnamedCopies {
    std::vector<UnnamedCopy> found;
    /// May the function have been inlined? A call can then also have left no code, or code that it shares.
    bool is_inlined = false;
};

/// `named` are the symbols that `name` means, if any. The copies are sought in their module.
UnnamedCopies find_unnamed_copies(AddressSpace& space, const Name& name, std::span<const Definition> named);

}  // namespace trapline::debuginfo
