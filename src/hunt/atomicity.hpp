// Telling atomic loads and stores, which are plain moves, from the accesses of a race.
#pragma once

#include "expr/evaluate.hpp"
#include "hunt/sampled_access.hpp"
#include "hunt/statement.hpp"
#include "trapline/stack.hpp"

namespace trapline::hunt {

/// By the instruction, the compiler, the type of `place`, the inlined frames, and last the source.
Atomicity atomicity_of(const SampledAccess& sampled, const Stack& stack, const expr::Place& place);

}  // namespace trapline::hunt
