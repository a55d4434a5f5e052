// A unit's line table. Addresses are those in the file.
#pragma once

#include <string_view>
#include <vector>

#include "debuginfo/dwarf/entry.hpp"

namespace trapline::debuginfo {

struct LineRow {
    Address address = 0;
    Address end = 0;  ///< Where the next row starts, which may be the same address.
    int line = 0;     ///< 0 for code that stands for no one line.
    int column = 0;
    bool is_statement = false;
    bool ends_prologue = false;
    std::string_view file;
};

/// In order of address.
std::vector<LineRow> line_rows_of(Dwarf_Die unit);

/// Did gcc optimise the unit? Then a row marks the start of each statement, and of each copy of one.
bool marks_statements(Dwarf_Die unit);

}  // namespace trapline::debuginfo
