// Finding one process's memory in the others that share it.
#pragma once

#include <map>
#include <span>

#include "trapline/types.hpp"

namespace trapline::hunt {

/// Has it a shared mapping that it can write to?
bool may_share_memory(Pid pid);

/// For `pid`, and for each of `others` that maps the same byte as it has at `address`: what must be added to
/// an address near that one to get that process's own.
std::map<Pid, Address> offsets_of_sharers(Pid pid, Address address, std::span<const Pid> others);

}  // namespace trapline::hunt
