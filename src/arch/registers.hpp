// A thread's registers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "arch/processor.hpp"
#include "trapline/types.hpp"

namespace trapline::arch {

/// The general registers, indexed by their DWARF numbers.
struct Registers {
    static constexpr int count = register_numbers::count;
    static constexpr int frame_pointer_number = register_numbers::frame_pointer;
    static constexpr int stack_pointer_number = register_numbers::stack_pointer;
    static constexpr int instruction_pointer_number = register_numbers::instruction_pointer;
    static constexpr int return_address_number = register_numbers::return_address;

    std::array<std::uint64_t, count> general{};
    std::uint64_t flags = 0;
    std::uint16_t code_segment = 0;  ///< x86 alone has these two.
    std::uint16_t stack_segment = 0;
    /// The base of thread-local storage; 0 where the engine cannot see it.
    Address thread_pointer = 0;

    Address ip() const noexcept { return general[instruction_pointer_number]; }
    Address sp() const noexcept { return general[stack_pointer_number]; }
    void set_ip(Address address) noexcept { general[instruction_pointer_number] = address; }
    void set_sp(Address address) noexcept { general[stack_pointer_number] = address; }

    bool operator==(const Registers&) const = default;
};

/// The vector and mask registers of a stopped thread, as the kernel's NT_X86_XSTATE or, on arm64,
/// NT_PRFPREG gives them.
using VectorState = std::span<const std::byte>;

/// All registers by their lower-case names ("rax", "r8", "rip", "rflags", "cs", "ss"; "x0", "sp", "pc").
std::vector<std::pair<std::string, std::uint64_t>> named_registers(const Registers& registers);

/// One register by any of its names ("rdi", "edi", "pc", "sp").
std::optional<std::uint64_t> register_named(const Registers& registers, std::string_view name);

/// The mask for `sample_regs_user` and `sample_regs_intr`, and the registers from what it selects.
std::uint64_t perf_register_mask() noexcept;
Registers from_perf_sample(std::span<const std::uint64_t> values) noexcept;

/// A mask for the one register in which a string instruction counts down; 0 where there is no such thing.
std::uint64_t perf_countdown_mask() noexcept;

/// From the kernel's `struct pt_regs`, as a BPF program sees it.
Registers from_pt_regs(std::span<const std::uint64_t> words) noexcept;

/// At a function's first instruction: its first integer argument. Just after it has returned: its result.
std::uint64_t first_argument(const Registers& registers) noexcept;
std::uint64_t returned_value(const Registers& registers) noexcept;

constexpr bool is_kernel_address(Address address) noexcept {
    return (address >> 63) != 0;
}

constexpr RegisterSet register_bit(int number) noexcept {
    return RegisterSet{1} << number;
}

}  // namespace trapline::arch
