// Our protection keys in the PKRU register.
#pragma once

#include <array>
#include <cstdint>

#include "arch/keys.hpp"

namespace trapline::arch::x86 {

/// PKRU has two bits for each key: the lower refuses any access and the higher writes. Ours lie in its first
/// byte. These are their values, in the order of `KeyRights`.
constexpr std::uint8_t our_key_bits = 0b11'11'00;
inline constexpr std::array<std::uint8_t, 3> bits_of_rights{0b01'01'00, 0b01'10'00, 0};

constexpr std::uint8_t bits_of(KeyRights rights) {
    return bits_of_rights.at(static_cast<std::size_t>(rights));
}

}  // namespace trapline::arch::x86
