// The numbers of x86-64's registers and flags.
#pragma once

#include <cstddef>
#include <cstdint>

namespace trapline::arch::x86 {

/// Indexes into `Registers::general`.
enum Number : std::uint8_t {
    rax,
    rdx,
    rcx,
    rbx,
    rsi,
    rdi,
    rbp,
    rsp,
    r8,
    r9,
    r10,
    r11,
    r12,
    r13,
    r14,
    r15,
    rip
};

constexpr std::uint64_t carry_flag = 1 << 0;
constexpr std::uint64_t parity_flag = 1 << 2;
constexpr std::uint64_t adjust_flag = 1 << 4;
constexpr std::uint64_t zero_flag = 1 << 6;
constexpr std::uint64_t sign_flag = 1 << 7;
constexpr std::uint64_t trap_flag = 1 << 8;
constexpr std::uint64_t direction_flag = 1 << 10;
constexpr std::uint64_t overflow_flag = 1 << 11;
constexpr std::uint64_t resume_flag = 1 << 16;

/// The low `count` bits, or all 64.
constexpr std::uint64_t low_bits(std::size_t count) noexcept {
    return count >= 64 ? ~std::uint64_t{0} : (std::uint64_t{1} << count) - 1;
}

/// The bits of a value of `size` bytes.
constexpr std::uint64_t mask_of(std::size_t size) noexcept {
    return low_bits(size * 8);
}

/// Widens a value of 1 to 8 bytes, keeping its sign.
constexpr std::int64_t sign_extend(std::uint64_t value, std::size_t size) noexcept {
    const std::size_t spare = 64 - size * 8;
    return static_cast<std::int64_t>(value << spare) >> spare;
}

}  // namespace trapline::arch::x86
