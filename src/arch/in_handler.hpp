// What a signal handler needs to know of the processor. Nothing here allocates.
#pragma once

#include <ucontext.h>

#include "arch/slots.hpp"

namespace trapline::arch {

/// The instruction at which the interrupted code goes on.
Address resume_address(const ucontext_t& context) noexcept;

/// The first of `slots_for`, for a range that is not empty.
Slot first_slot(Range range, Access access) noexcept;

}  // namespace trapline::arch
