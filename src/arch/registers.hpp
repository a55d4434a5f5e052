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

#include "arch/abi.hpp"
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

namespace i386 {
constexpr std::uint16_t code_segment = 0x23;
/// By its DWARF number, the index of each register in `Registers::general`. The last is the return address.
inline constexpr std::array<int, 9> register_indexes{0, 2, 1, 3, 7, 6, 4, 5, 16};
}  // namespace i386

inline Abi abi_of(const Registers& registers) noexcept {
    return registers.code_segment == i386::code_segment ? Abi::i386 : Abi::native;
}

/// Registers of that ABI, all zero.
inline Registers blank_registers(Abi abi) noexcept {
    return {.code_segment = abi == Abi::i386 ? i386::code_segment : std::uint16_t{0}};
}

/// The index in `Registers::general` of the register that DWARF gives `number`; `Registers::count` for none.
constexpr int register_index(std::uint64_t number, Abi abi) noexcept {
    if (abi == Abi::native) return number < Registers::count ? static_cast<int>(number) : Registers::count;
    return number < i386::register_indexes.size() ? i386::register_indexes[number] : Registers::count;
}

/// The vector and mask registers of a stopped thread, as the kernel's NT_X86_XSTATE or, on arm64,
/// NT_PRFPREG gives them.
using VectorState = std::span<const std::byte>;

/// All registers by their lower-case names ("rax", "r8", "rip", "rflags", "cs", "ss"; "x0", "sp", "pc").
std::vector<std::pair<std::string, std::uint64_t>> named_registers(const Registers& registers);

/// One register by any of its names ("rdi", "edi", "pc", "sp").
std::optional<std::uint64_t> register_named(const Registers& registers, std::string_view name);

/// How many bits the register of that name has; 0 if there is no such register.
unsigned register_bits(std::string_view name, Abi abi);

/// The mask for `sample_regs_user` and `sample_regs_intr`, and the registers from what it selects.
std::uint64_t perf_register_mask() noexcept;
Registers from_perf_sample(std::span<const std::uint64_t> values) noexcept;

/// A mask for the one register in which a string instruction counts down; 0 where there is no such thing.
std::uint64_t perf_countdown_mask() noexcept;

/// From the kernel's `struct pt_regs`, as a BPF program sees it.
Registers from_pt_regs(std::span<const std::uint64_t> words) noexcept;

/// At a function's first instruction: one of its first four integer arguments, which the ABI may put on the
/// `stack`.
std::uint64_t argument(const Registers& registers, Memory& stack, std::size_t index);
/// The register that has the first in a native program, and has the first argument of a system call.
std::uint64_t first_argument(const Registers& registers) noexcept;
/// Just after a function has returned: its integer result.
std::uint64_t returned_value(const Registers& registers) noexcept;

constexpr bool is_kernel_address(Address address) noexcept {
    return (address >> 63) != 0;
}

constexpr RegisterSet register_bit(int number) noexcept {
    return RegisterSet{1} << number;
}

}  // namespace trapline::arch
