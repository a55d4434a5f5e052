#include "arch/abi.hpp"

#include <elf.h>

#include <array>

#include "arch/x86/zydis.hpp"

namespace trapline::arch {

std::optional<int> argument_register(std::size_t index, Abi abi) noexcept {
    constexpr std::array numbers{5, 4, 1, 2, 8, 9};  // rdi, rsi, rdx, rcx, r8, r9
    return abi == Abi::native && index < numbers.size() ? std::optional(numbers[index]) : std::nullopt;
}

int result_register() noexcept {
    return 0;  // rax
}

std::optional<std::int64_t> return_slot_at_entry() noexcept {
    return -8;
}

bool jumps_to(std::span<const std::byte> code, Address address, Address target, Abi abi) {
    const ZydisDecoder decoder = x86::decoder_for(abi);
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

std::optional<Address> end_of_realignment(std::span<const std::byte> code, Address address, Abi abi) {
    const ZydisDecoder decoder = x86::decoder_for(abi);
    ZydisDecodedInstruction instruction;
    std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands{};
    const ZydisRegister stack_pointer = abi == Abi::native ? ZYDIS_REGISTER_RSP : ZYDIS_REGISTER_ESP;
    const auto is_stack_pointer = [&](const ZydisDecodedOperand& operand) {
        return operand.type == ZYDIS_OPERAND_TYPE_REGISTER && operand.reg.value == stack_pointer;
    };
    const Address start = address;
    bool sets_frame_pointer = false;
    std::optional<Address> end;
    while (ZYAN_SUCCESS(
        ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &instruction, operands.data()))) {
        if (address == start)
            sets_frame_pointer = instruction.mnemonic == ZYDIS_MNEMONIC_MOV && is_stack_pointer(operands[1]);
        code = code.subspan(instruction.length);
        address += instruction.length;
        // A large frame is probed in a loop, which is part of making it.
        const bool loops =
            instruction.meta.category == ZYDIS_CATEGORY_COND_BR && instruction.raw.imm[0].value.s < 0;
        if (instruction.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE && !loops) break;
        const bool on_stack_pointer = is_stack_pointer(operands[0]);
        const ZydisMnemonic mnemonic = instruction.mnemonic;
        const bool lowers =
            mnemonic == ZYDIS_MNEMONIC_PUSH ||
            (on_stack_pointer && (mnemonic == ZYDIS_MNEMONIC_SUB ||
                                  (mnemonic == ZYDIS_MNEMONIC_ADD && operands[1].imm.value.s < 0)));
        // gcc may set the frame pointer in order to align the stack, find that needless, and only make room.
        const bool makes_frame =
            on_stack_pointer && (mnemonic == ZYDIS_MNEMONIC_AND || (sets_frame_pointer && lowers));
        if (makes_frame || (end && lowers)) end = address;
    }
    return end;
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

std::int64_t musl_tls_vector_offset() noexcept {
    return 8;
}

std::optional<std::int64_t> returned_thread_offset(std::span<const std::byte> code) noexcept {
    std::optional<std::int64_t> offset;
    while (const auto decoded = x86::decode(0, code)) {
        code = code.subspan(decoded->info.length);
        const auto mnemonic = decoded->info.mnemonic;
        if (mnemonic == ZYDIS_MNEMONIC_RET) return offset;
        if (x86::flow_of(*decoded) != x86::Flow::next) break;
        if ((x86::clobbers_of(*decoded) & 1U << x86::rax) == 0) continue;
        const ZydisDecodedOperand& source = decoded->all_operands[1];
        if (mnemonic == ZYDIS_MNEMONIC_MOV && source.type == ZYDIS_OPERAND_TYPE_MEMORY &&
            source.mem.segment == ZYDIS_REGISTER_FS && source.mem.base == ZYDIS_REGISTER_NONE &&
            source.mem.disp.value == 0)
            offset = 0;
        else if (mnemonic == ZYDIS_MNEMONIC_ADD && source.type == ZYDIS_OPERAND_TYPE_IMMEDIATE && offset)
            *offset += source.imm.value.s;
        else
            break;
    }
    return {};
}

bool is_indirect_relocation(std::uint64_t type, Abi abi) noexcept {
    return type == (abi == Abi::i386 ? R_386_IRELATIVE : R_X86_64_IRELATIVE);
}

}  // namespace trapline::arch
