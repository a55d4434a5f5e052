// Where a memory operand points.
#pragma once

#include <optional>

#include "arch/decoder.hpp"
#include "arch/x86/instruction.hpp"

namespace trapline::arch::x86 {

/// Adds up the parts of the operand's address, with `sp` for the stack pointer.
Address effective_address(const Instruction& instruction, const MemoryOperand& operand,
                          const Registers& registers, Address sp) noexcept;

/// The operand's address within its segment, from the registers before the instruction, or from those after
/// it. For a repeated instruction these are its next element and its last. Nothing if they do not tell.
std::optional<Address> offset_before(const Instruction& instruction, const MemoryOperand& operand,
                                     const Registers& before) noexcept;
std::optional<Address> offset_after(const Instruction& instruction, const MemoryOperand& operand,
                                    const Registers& after) noexcept;

/// Where the operand's segment begins, if that is known.
inline std::optional<Address> segment_base(const MemoryOperand& operand,
                                           const Registers& registers) noexcept {
    if (operand.segment == MemoryOperand::Segment::flat) return 0;
    if (operand.segment == MemoryOperand::Segment::gs || registers.thread_pointer == 0) return std::nullopt;
    return registers.thread_pointer;
}

/// `size` bytes from `address`, or as many as there are before the addresses run out.
constexpr Range range_at(Address address, std::uint64_t size) noexcept {
    return {address, address + std::min(size, ~address)};
}

struct Extent {
    Range range;
    bool sparse = false;  ///< It may leave some of `range` alone.
};

/// From the first to the last of the `selected` bytes of an operand at `address`, or all of it.
Extent extent_of(const MemoryOperand& operand, Address address,
                 std::optional<std::uint64_t> selected) noexcept;

/// The elements that a repeated instruction has left to do.
std::uint64_t remaining_count(const MemoryOperand& operand, const Registers& registers) noexcept;

/// `position`, moved by `count` elements, but not past either end of the addresses.
Address advanced(Address position, std::uint64_t count, std::size_t element_size, bool downwards) noexcept;

}  // namespace trapline::arch::x86
