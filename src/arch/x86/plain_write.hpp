// The instructions that a trampoline can stand in for.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "arch/registers.hpp"
#include "arch/x86/zydis.hpp"

namespace trapline::arch::x86 {

/// It writes at most 8 bytes through one operand, and its results depend only on those bytes, the registers
/// and the flags. So it gives the same results on a copy of the bytes, and can be run again.
struct PlainWrite {
    Decoded decoded;
    std::span<const std::byte> bytes;
    ZydisDecodedOperand memory{};
    RegisterSet uses = 0;       ///< The general registers, but for those that make the address.
    std::optional<int> output;  ///< The one of those that it writes.
    bool touches_flags = false;
    bool is_atomic = false;

    /// Nothing for any other instruction.
    static std::optional<PlainWrite> at(Address address, std::span<const std::byte> code);

    /// The instruction with its operand at `offset` from the stack pointer, and with no `lock`.
    std::vector<std::byte> on_stack(std::int32_t offset) const;
};

}  // namespace trapline::arch::x86
