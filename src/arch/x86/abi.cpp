#include "arch/abi.hpp"

#include <Zydis/Zydis.h>
#include <elf.h>

#include <array>

namespace trapline::arch {

std::optional<int> argument_register(std::size_t index) noexcept {
    constexpr std::array numbers{5, 4, 1, 2, 8, 9};  // rdi, rsi, rdx, rcx, r8, r9
    return index < numbers.size() ? std::optional(numbers[index]) : std::nullopt;
}

std::optional<std::int64_t> return_slot_at_entry() noexcept {
    return -8;
}

bool jumps_to(std::span<const std::byte> code, Address address, Address target) {
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecodedInstruction instruction;
    while (ZYAN_SUCCESS(
        ZydisDecoderDecodeInstruction(&decoder, nullptr, code.data(), code.size(), &instruction))) {
        code = code.subspan(instruction.length);
        address += instruction.length;
        const auto& distance = instruction.raw.imm[0];
        if (distance.is_relative != 0 && address + distance.value.s == target) return true;
    }
    return false;
}

std::int64_t program_tls_offset(Range segment, std::uint64_t alignment) noexcept {
    // The block ends below the thread pointer, and keeps the alignment that it has in the file.
    const std::uint64_t padding = alignment > 1 ? (0 - segment.end) % alignment : 0;
    return static_cast<std::int64_t>(0 - segment.size() - padding);
}

std::int64_t library_tls_offset(std::int64_t recorded) noexcept {
    return -recorded;
}

std::int64_t tls_vector_offset() noexcept {
    return 8;
}

bool is_indirect_relocation(std::uint64_t type) noexcept {
    return type == R_X86_64_IRELATIVE;
}

}  // namespace trapline::arch
