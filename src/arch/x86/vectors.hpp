// The vector and mask registers in an XSAVE area.
#pragma once

#include <cstdint>
#include <optional>

#include "arch/decoder.hpp"

namespace trapline::arch::x86 {

/// The 64 bytes of `zmm<number>`, as far as `state` holds them.
Patch vector_register(VectorState state, unsigned number) noexcept;

std::optional<std::uint64_t> mask_register(VectorState state, unsigned number) noexcept;

}  // namespace trapline::arch::x86
