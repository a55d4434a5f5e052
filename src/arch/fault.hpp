#pragma once

#include <optional>

#include "arch/registers.hpp"
#include "trapline/memory.hpp"

namespace trapline::arch {

/// For a thread whose SIGSEGV or SIGBUS came with no address, as after x86's general protection fault: the
/// address that its next instruction cannot use or go to, because that is not canonical or not aligned.
/// Nothing if there is none.
std::optional<Address> refused_address(const Registers& registers, Memory& code, Memory& memory);

}  // namespace trapline::arch
