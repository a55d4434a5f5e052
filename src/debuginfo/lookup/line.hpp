// From a line of source to its code. Addresses are those in the file.
#pragma once

#include <string>
#include <vector>

#include "arch/instructions.hpp"
#include "debuginfo/lookup/symbol.hpp"

namespace trapline::debuginfo {

/// An optimiser moves instructions of a line ahead of the address at which the line is said to start, and
/// from which its variables have their values. The addresses in these are those in the process.
struct HoistedCode {
    /// The instructions from the first such access to the line's start, with no jump or call among them.
    std::vector<arch::InstructionOutline> run;
    std::vector<arch::InstructionOutline> accesses_in_run;
    std::vector<arch::InstructionOutline> accesses_elsewhere;  ///< As before a loop.
};

/// Where one copy of a line starts.
struct LineCode {
    LoadedModule loaded;
    Address address = 0;
    Dwarf_Die function;  ///< The function that the line is in, which may be inlined.
    Dwarf_Die real_function;
    Address end = 0;  ///< Where the line's code first gives way to other code.
    HoistedCode hoisted = {};
    bool is_merged = false;  ///< Several copies start at this address.
};

/// Each copy of the first statement of `line`; for a line with no code, those of the next
/// line of that function. Throws `Error` of kind `not_found` or `usage` if there is none.
std::vector<LineCode> find_line(AddressSpace& space, const std::string& module, const std::string& file,
                                int line);

}  // namespace trapline::debuginfo
