// The size of a program's pointers, which need not be that of ours.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "trapline/memory.hpp"

namespace trapline::arch {

enum class Width : std::uint8_t {
    narrow = 4,  ///< A 32-bit x86 program: see arch/narrow.hpp.
    wide = 8,
};

/// The bytes of a pointer, a `long` or a register.
constexpr std::size_t word_size(Width width) noexcept {
    return static_cast<std::size_t>(width);
}

/// What a word keeps of `value`.
constexpr std::uint64_t as_word(std::uint64_t value, Width width) noexcept {
    return width == Width::narrow ? static_cast<std::uint32_t>(value) : value;
}

constexpr std::int64_t as_signed_word(std::uint64_t value, Width width) noexcept {
    return width == Width::narrow ? static_cast<std::int32_t>(value) : static_cast<std::int64_t>(value);
}

inline std::optional<std::uint64_t> read_word(Memory& memory, Address address, Width width) {
    if (width == Width::narrow) return memory.try_read<std::uint32_t>(address);
    return memory.try_read<std::uint64_t>(address);
}

}  // namespace trapline::arch
