// The containers of libstdc++ and libc++ that keep each element in a node of its own.
#pragma once

#include "expr/languages/language.hpp"

namespace trapline::expr {

/// `map` and `set`, with their `multi` forms.
Container cpp_tree(const Field& self, Containers& others, bool is_map);

/// `unordered_map` and `unordered_set`, likewise.
Container cpp_hash_table(const Field& self, Containers& others, bool is_map);

Container cpp_list(const Field& self, Containers& others);

}  // namespace trapline::expr
