#include "arch/x86/vectors.hpp"

#include <cpuid.h>

#include <cstring>

#include "arch/x86/numbers.hpp"

namespace trapline::arch::x86 {
namespace {

/// The parts of an XSAVE area, numbered as the processor numbers them.
enum Component : unsigned { sse = 1, ymm_high = 2, masks = 5, zmm_high = 6, zmm_extra = 7 };

constexpr std::size_t xmm_offset = 160;
constexpr std::size_t in_use_offset = 512;

/// Where a component starts, which differs between makers; 0 if this processor lacks it.
std::size_t offset_of(Component component) noexcept {
    // Asked once, since cpuid takes microseconds in a virtual machine.
    static const auto offsets = [] {
        std::array<unsigned, zmm_extra + 1> found{0, xmm_offset};
        for (const Component each : {ymm_high, masks, zmm_high, zmm_extra}) {
            unsigned size = 0;
            unsigned unused = 0;
            __get_cpuid_count(0xd, each, &size, &found[each], &unused, &unused);
        }
        return found;
    }();
    return offsets[component];
}

/// Reads the `index`th register of a component whose registers are as large as `into`.
bool read_component(VectorState state, Component component, std::size_t index, std::span<std::byte> into) {
    const std::size_t offset = offset_of(component) + index * into.size();
    if (offset_of(component) == 0 || offset + into.size() > state.size()) return false;

    // A component that is not in use is all zeros, whatever the area holds.
    const bool in_use = state.size() <= in_use_offset ||
                        (std::to_integer<unsigned>(state[in_use_offset]) >> component & 1) != 0;
    if (in_use) {
        std::memcpy(into.data(), &state[offset], into.size());
    } else {
        std::memset(into.data(), 0, into.size());
    }
    return true;
}

}  // namespace

Patch vector_register(VectorState state, unsigned number) noexcept {
    Patch patch{};
    const auto read = [&](Component component, std::size_t from, std::size_t size) {
        if (read_component(state, component, number % 16, std::span(patch.bytes).subspan(from, size))) {
            patch.known |= low_bits(size) << from;
        }
    };
    if (number >= 16) {
        read(zmm_extra, 0, 64);
    } else {
        read(sse, 0, 16);
        read(ymm_high, 16, 16);
        read(zmm_high, 32, 32);
    }
    return patch;
}

std::optional<std::uint64_t> mask_register(VectorState state, unsigned number) noexcept {
    std::uint64_t value = 0;
    if (!read_component(state, masks, number, std::as_writable_bytes(std::span(&value, 1))))
        return std::nullopt;
    return value;
}

}  // namespace trapline::arch::x86
