// The runtimes under a program, whose own races are not the program's.
#pragma once

#include <initializer_list>
#include <string_view>

#include "hunt/sampled_access.hpp"
#include "trapline/stack.hpp"

namespace trapline::hunt {

/// Is it the C library, or another that implements locks, threads, allocation or a virtual machine?
bool is_runtime(const debuginfo::Module& module);

/// Is the code in such a library, or in Go's runtime?
bool is_in_runtime(debuginfo::AddressSpace& space, Address code);

/// The innermost pc on the stack that is outside a runtime; failing that, the access's own.
Address caller_outside_runtime(const SampledAccess& sampled);

/// Is the access a runtime's own, as opposed to copying or filling its caller's memory? All that code made at
/// run time does counts as such.
bool is_inside_runtime(const SampledAccess& sampled, const Stack& stack);

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts);

}  // namespace trapline::hunt
