#include "arch/saved_state.hpp"

#include <cpuid.h>

#include "arch/x86/numbers.hpp"
#include "arch/x86/zydis.hpp"

namespace trapline::arch {
namespace {

struct StatePart {
    std::uint64_t bit = 0;
    std::uint64_t size = 0;
    std::uint64_t offset = 0;  ///< In the standard format.
    bool aligned = false;      ///< In the compacted format, it starts at a multiple of 64.
};

/// Those after the header, as far as the kernel has enabled them.
std::vector<StatePart> enabled_state_parts() {
    unsigned enabled = 0;
    unsigned unused = 0;
    __asm__("xgetbv" : "=a"(enabled), "=d"(unused) : "c"(0));
    std::vector<StatePart> parts;
    for (unsigned number = 2; number < 32; ++number) {
        unsigned size = 0;
        unsigned offset = 0;
        unsigned flags = 0;
        if ((enabled >> number & 1) != 0 &&
            __get_cpuid_count(0xd, number, &size, &offset, &flags, &unused) != 0)
            parts.push_back({std::uint64_t{1} << number, size, offset, (flags & 2) != 0});
    }
    return parts;
}

}  // namespace

std::optional<Range> saved_state_extent(std::span<const std::byte> code, const Registers& registers,
                                        Address area, Memory& memory) {
    constexpr std::uint64_t format_offset = 520;
    constexpr std::uint64_t header_end = 576;
    const auto decoded = x86::decode(0, code);
    const std::uint64_t requested = registers.general[x86::rax];
    std::uint64_t packed = 0;  // The parts that take room, if the format is compacted.
    bool compacted = false;
    switch (decoded ? decoded->info.mnemonic : ZYDIS_MNEMONIC_INVALID) {
    case ZYDIS_MNEMONIC_XSAVE:
    case ZYDIS_MNEMONIC_XSAVE64:
    case ZYDIS_MNEMONIC_XSAVEOPT:
    case ZYDIS_MNEMONIC_XSAVEOPT64:
        break;
    case ZYDIS_MNEMONIC_XSAVEC:
    case ZYDIS_MNEMONIC_XSAVEC64:
        packed = requested;
        compacted = true;
        break;
    case ZYDIS_MNEMONIC_XRSTOR:
    case ZYDIS_MNEMONIC_XRSTOR64:
        packed = memory.try_read<std::uint64_t>(area + format_offset).value_or(0);
        compacted = packed >> 63 != 0;
        break;
    default:
        return {};
    }

    static const std::vector<StatePart> parts = enabled_state_parts();
    std::uint64_t end = header_end;
    std::uint64_t next = header_end;
    for (const StatePart& part : parts) {
        if (compacted && (packed & part.bit) == 0) continue;
        if (part.aligned) next = (next + 63) / 64 * 64;
        next = (compacted ? next : part.offset) + part.size;
        if ((requested & part.bit) != 0) end = std::max(end, next);
    }
    return Range{area, area + end};
}

}  // namespace trapline::arch
