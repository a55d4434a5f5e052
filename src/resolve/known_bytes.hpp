#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "arch/slots.hpp"
#include "trapline/memory.hpp"

namespace trapline::resolve {

/// A copy of a range of memory in which each byte may be unknown. The range is no larger than what the debug
/// registers can cover together.
struct KnownBytes {
    static constexpr std::size_t capacity = arch::slot_count * arch::slot_width;
    /// A set of bytes: bit i stands for the byte at `range.begin + i`.
    using Mask = std::uint64_t;

    Range range;
    Mask known = 0;
    std::array<std::byte, capacity> bytes{};

    /// The bytes that are also in `part`.
    Mask mask(Range part) const noexcept {
        const Range common = range & part;
        return common.empty() ? 0 : ((Mask{1} << common.size()) - 1) << (common.begin - range.begin);
    }

    /// From the first to the last byte of a mask that is not empty.
    Range hull(Mask part) const noexcept {
        return {range.begin + std::countr_zero(part), range.begin + std::bit_width(part)};
    }

    /// Empty unless all of `part` is known.
    std::span<const std::byte> view(Range part) const noexcept {
        if (!range.contains(part) || (mask(part) & ~known) != 0) return {};
        return std::span(bytes).subspan(part.begin - range.begin, part.size());
    }

    /// Takes the bytes of `source`, a copy of the memory at `address`, that lie in the range.
    void set(Address address, std::span<const std::byte> source) noexcept {
        const Range common = range & Range{address, address + source.size()};
        if (common.empty()) return;
        std::byte* const to = &bytes[common.begin - range.begin];
        const std::byte* const from = &source[common.begin - address];
        // With a constant size it is one instruction.
        common.size() == 8 ? std::memcpy(to, from, 8) : std::memcpy(to, from, common.size());
        known |= mask(common);
    }

    /// Makes the bytes of `part` as they are in `other`, which has the same range: known or not.
    void take(const KnownBytes& other, Mask part) noexcept {
        const Mask taken = part & other.known;
        for (std::size_t at = 0; at < capacity && taken >> at != 0; at += 8) {
            const std::uint64_t merged =
                word(at) ^ ((word(at) ^ other.word(at)) & bits_to_bytes(taken >> at));
            std::memcpy(&bytes[at], &merged, sizeof merged);
        }
        known = (known & ~part) | (other.known & part);
    }

    /// The bytes that both know, and that differ.
    Mask differences(const KnownBytes& other) const noexcept {
        const Mask both = known & other.known;
        Mask differing = 0;
        for (std::size_t at = 0; at < capacity && both >> at != 0; at += 8)
            differing |= bytes_to_bits(word(at) ^ other.word(at)) << at;
        return differing & both;
    }

    /// Knows the bytes of `range` that lie in the `word` at `address`.
    static KnownBytes of_word(Range range, Address address, std::uint64_t word) noexcept {
        KnownBytes copy{range};
        copy.set(address, std::as_bytes(std::span(&word, 1)));
        return copy;
    }

    /// What `memory` holds in `range` now.
    static KnownBytes read(Memory& memory, Range range) {
        KnownBytes copy{range};
        const std::size_t count = memory.read_some(range.begin, std::span(copy.bytes).first(range.size()));
        copy.known = (Mask{1} << count) - 1;
        return copy;
    }

private:
    std::uint64_t word(std::size_t at) const noexcept {
        std::uint64_t value = 0;
        std::memcpy(&value, &bytes[at], sizeof value);
        return value;
    }

    /// The low bit of each byte of the result tells whether that byte of `word` is other than 0.
    static constexpr std::uint64_t nonzero_bytes(std::uint64_t word) noexcept {
        constexpr std::uint64_t low_seven = 0x7f7f7f7f7f7f7f7f;
        return ((((word & low_seven) + low_seven) | word) & ~low_seven) >> 7;
    }

    /// Byte i of the result is all ones if bit i is set.
    static constexpr std::uint64_t bits_to_bytes(Mask bits) noexcept {
        return nonzero_bytes((bits & 0xff) * 0x0101010101010101 & 0x8040201008040201) * 0xff;
    }

    /// Bit i of the result is set if byte i is other than 0.
    static constexpr Mask bytes_to_bits(std::uint64_t word) noexcept {
        return nonzero_bytes(word) * 0x0102040810204080 >> 56;
    }
};

}  // namespace trapline::resolve
