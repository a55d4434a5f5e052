// A function's instructions, as far as they can be understood without running them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "arch/registers.hpp"

namespace trapline::arch {

/// Registers are given by their indexes in `Registers::general`.
struct InstructionOutline {
    /// `base + index * scale + offset`.
    struct Sum {
        std::optional<int> base;
        std::optional<int> index;
        std::uint64_t scale = 1;
        std::uint64_t offset = 0;
    };

    /// A register gets `value` or, if the instruction has an `access`, what is at that address.
    struct Assignment {
        int destination = 0;
        Sum value;
        std::size_t size = sizeof(Address);  ///< The bytes above these become zero.
    };

    Range bytes;
    bool calls = false;
    bool falls_through = true;
    bool jumps_indirectly = false;
    std::optional<Address> jumps_to;
    bool is_padding = false;
    /// It pushes or pops a register, which is no access to a variable.
    bool saves_register = false;

    std::optional<Access> access;  ///< To memory, other than by a push, a pop or a call.
    std::optional<Sum> accessed;   ///< Where, if that is simple.
    RegisterSet changes = 0;       ///< Perhaps more than it does.
    std::optional<Assignment> assignment;
};

/// `code` is at `address`, and starts with an instruction. Stops at the first invalid instruction.
std::vector<InstructionOutline> outline_instructions(std::span<const std::byte> code, Address address,
                                                     Abi abi);

}  // namespace trapline::arch
