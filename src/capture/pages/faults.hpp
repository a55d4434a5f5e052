// Completing an instruction that has faulted on a page that we protect.
#pragma once

#include "arch/decoder.hpp"
#include "capture/pages/space.hpp"

namespace trapline::capture {

/// Handles a `fault` stop. Returns true if the program is to get a SIGSEGV, as it would have without us.
bool pass_fault(ProtectedSpace& space, arch::Decoder& decoder, const trace::Stop& fault);

/// The same for the `userfault` stop of an instruction, with the other threads held.
void pass_userfault(ProtectedSpace& space, arch::Decoder& decoder, const trace::Stop& fault);

}  // namespace trapline::capture
