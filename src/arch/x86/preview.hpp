// What an instruction is about to do.
#pragma once

#include "arch/decoder.hpp"
#include "arch/x86/instruction.hpp"

namespace trapline::arch::x86 {

Preview preview_of(const Instruction& instruction, const Registers& before, VectorState vectors);

}  // namespace trapline::arch::x86
