// Finding the C library's functions in every module, without sorting the symbols of each.
#pragma once

#include <string_view>

#include "debuginfo/modules/module.hpp"

namespace trapline::control {

/// Is `name` among those that the module imports or exports? It may also be the end of a longer one.
bool has_dynamic_name(debuginfo::Module& module, std::string_view name);

/// Null unless the module exports it or, `is_program`, has it at all: a program can hold a copy of a library.
const debuginfo::Symbol* defined_symbol(debuginfo::Module& module, std::string_view name, bool is_program);

}  // namespace trapline::control
