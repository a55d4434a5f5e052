// Calls, jumps and frames, as far as walking a stack needs to know of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "trapline/types.hpp"

namespace trapline::arch {

/// The registers that a function must give back as it found them: a bit for each DWARF number.
constexpr std::uint32_t preserved_registers = 1U << 3 | 1U << 6 | 0xfU << 12;

/// How far a call moves the stack pointer, to put the return address there.
constexpr std::int64_t call_stack_size = 8;

constexpr std::size_t longest_call = 8;

/// A call or a jump.
struct Transfer {
    Range instruction;
    bool call = false;
    std::optional<Address> target;  ///< If the instruction names it.
    std::optional<Address> slot;    ///< If it takes its target from a fixed address.
};

/// What a run of instructions does, at a glance.
struct Outline {
    std::vector<Transfer> transfers;
    std::vector<Address> addresses_taken;
    bool sets_frame_pointer = false;
};

/// `code` is at `address`, and starts with an instruction. Stops at the first bytes that are none.
Outline outline(std::span<const std::byte> code, Address address);

/// The call that `code`, which ends at `end`, seems to end with. The bytes could also be the tail of another
/// instruction, so this can refute a return address, but not prove one.
std::optional<Transfer> call_ending(std::span<const std::byte> code, Address end);

}  // namespace trapline::arch
