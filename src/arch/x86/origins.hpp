// Values that the trap does not show, proved from the straight-line code before an instruction.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "arch/decoder.hpp"
#include "arch/x86/instruction.hpp"

namespace trapline::arch::x86 {

struct Decoded;

/// For each byte that a register held just before an instruction: a constant, or the byte of a general
/// register that still holds it afterwards.
class Origin {
public:
    /// Knows nothing.
    Origin() = default;

    /// Follows `source` through `block`, which is entered only at its start and ends in the instruction.
    Origin(std::span<const Decoded> block, Source source);

    Patch bytes(const Registers& after) const noexcept;
    std::optional<std::uint64_t> number(const Registers& after, std::size_t size) const noexcept;

private:
    /// Below 256, a constant. From there on, the bytes of `Registers::general`.
    std::array<std::uint16_t, Patch::capacity> places_{};
    std::uint64_t known_ = 0;
};

}  // namespace trapline::arch::x86
