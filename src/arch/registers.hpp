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

#include "trapline/types.hpp"

namespace trapline::arch {

/// The general registers, indexed by their DWARF numbers.
struct Registers {
    static constexpr int count = 17;
    static constexpr int frame_pointer_number = 6;
    static constexpr int stack_pointer_number = 7;
    static constexpr int instruction_pointer_number = 16;

    std::array<std::uint64_t, count> general{};
    std::uint64_t flags = 0;
    std::uint16_t code_segment = 0;
    std::uint16_t stack_segment = 0;
    /// The base of thread-local storage; 0 where the engine cannot see it.
    Address thread_pointer = 0;

    Address ip() const noexcept { return general[instruction_pointer_number]; }
    Address sp() const noexcept { return general[stack_pointer_number]; }
    void set_ip(Address address) noexcept { general[instruction_pointer_number] = address; }
    void set_sp(Address address) noexcept { general[stack_pointer_number] = address; }

    bool operator==(const Registers&) const = default;
};

/// The vector and mask registers of a stopped thread, as the kernel's NT_X86_XSTATE gives them.
using VectorState = std::span<const std::byte>;

/// All registers by their lower-case names ("rax", "r8", "rip", "rflags", "cs", "ss").
std::vector<std::pair<std::string, std::uint64_t>> named_registers(const Registers& registers);

/// One register by any of its names ("rdi", "edi", "pc", "sp").
std::optional<std::uint64_t> register_named(const Registers& registers, std::string_view name);

/// The mask for `sample_regs_user` and `sample_regs_intr`, and the registers from what it selects.
std::uint64_t perf_register_mask() noexcept;
Registers from_perf_sample(std::span<const std::uint64_t> values) noexcept;

/// From the kernel's `struct pt_regs`, as a BPF program sees it.
Registers from_pt_regs(std::span<const std::uint64_t> words) noexcept;

/// At a function's first instruction: its first integer argument. Just after it has returned: its result.
std::uint64_t first_argument(const Registers& registers) noexcept;
std::uint64_t returned_value(const Registers& registers) noexcept;

constexpr bool is_kernel_address(Address address) noexcept {
    return (address >> 63) != 0;
}

/// The bytes below the stack pointer that a function may use without moving it.
constexpr std::uint64_t red_zone_size = 128;

}  // namespace trapline::arch
