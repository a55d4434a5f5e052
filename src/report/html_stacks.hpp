// The stacks in the data of the page.
#pragma once

#include "report/json.hpp"
#include "select/stack_table.hpp"

namespace trapline::report {

/// Writes the keys `stacks`, `callers`, `callFrames` and `frames` of page/model.js. The stacks form one tree,
/// so the callers that they share are written, and later filtered, only once.
void put_stack_tree(JsonWriter& json, const select::StackTable& stacks);

}  // namespace trapline::report
