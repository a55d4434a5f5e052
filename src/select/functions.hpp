// What `--by function` gives. Both functions take the groups of hits that have the same functions on their
// stacks.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "trapline/records.hpp"

namespace trapline::select {

/// A key that is equal for frames of one function, whichever process or machine they come from.
std::string function_key(const Frame& frame);

/// The same for stacks of the same functions.
std::string functions_key(const Stack& stack);

/// One site for each function, with the hits that have it anywhere on their stack.
std::vector<Site> sites_by_function(std::span<const Site> groups);

/// `Summary::call_paths`. A stack with none of the user's own code keeps one frame, or all of them if no
/// stack has any. Recursion counts once.
std::vector<Site> call_paths(std::span<const Site> groups);

}  // namespace trapline::select
