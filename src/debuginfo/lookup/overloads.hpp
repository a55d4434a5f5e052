// Telling C++ functions of one name apart by their parameters, as in `add(const std::string&)`.
#pragma once

#include <vector>

#include "debuginfo/lookup/symbol.hpp"

namespace trapline::debuginfo {

/// Leaves the overload that has `name.parameters`. Throws if there are only others; but `f()` may mean any.
void keep_overload(const Name& name, std::vector<Definition>& found);

/// Can `function` be one whose parameters are written as `typed`?
bool may_have_parameters(Dwarf_Die function, std::string_view typed);

}  // namespace trapline::debuginfo
