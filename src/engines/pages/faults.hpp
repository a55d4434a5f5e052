// Getting an instruction past the protection that has stopped it.
#pragma once

#include "engines/pages/space.hpp"

namespace trapline::engines {

/// Takes a `fault`. Returns true if the program is to get a SIGSEGV, as it would have without us.
bool pass_fault(GuardedSpace& space, const trace::Stop& fault);

}  // namespace trapline::engines
