#pragma once

#include <string>

#include "report/wording.hpp"

namespace trapline::report {

/// The summary by function: where an imbalance arises, and the call tree. Unless `in_full`, a large tree
/// shows the calls that matter most.
std::string describe_call_tree(const Summary& summary, Painter paint, bool in_full);

}  // namespace trapline::report
