#pragma once

#include <cstdint>
#include <string>

#include "trapline/types.hpp"

namespace trapline::arch::arm64 {

/// The instruction `word` at `address`, as an assembler takes it; at worst as `.inst` and its number.
std::string text_of(std::uint32_t word, Address address);

}  // namespace trapline::arch::arm64
