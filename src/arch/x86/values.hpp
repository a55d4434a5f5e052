// What an instruction read from memory and left there, according to the registers.
#pragma once

#include <optional>

#include "arch/decoder.hpp"
#include "arch/x86/listing.hpp"

namespace trapline::arch::x86 {

/// A bit for each byte of the operand that the instruction's mask lets through; nothing if that is unknown.
std::optional<std::uint64_t> selected_bytes(const Instruction& instruction, const MemoryOperand& operand,
                                            VectorState vectors) noexcept;

/// Sets the bytes of `patch` to what a `store` or `store_condition` of `size` bytes writes, or to what a
/// `load` has read, whatever the mask. The registers are those before a store, or those after a load.
void read_source(const Instruction& instruction, std::size_t size, const Registers& registers,
                 VectorState vectors, Patch& patch) noexcept;

/// Sets the bytes of `effect.before` and `effect.after`, and `effect.update`, for one operand.
void add_values(const Suspect& suspect, const MemoryOperand& operand, const Registers& after, Memory& memory,
                VectorState vectors, Effect& effect);

}  // namespace trapline::arch::x86
