#include "arch/fault.hpp"

#include <algorithm>

#include "arch/thread_state.hpp"
#include "arch/x86/preview.hpp"
#include "arch/x86/zydis.hpp"

namespace trapline::arch {
namespace {

bool is_unusable(Address address) noexcept {
    return !is_user_range({address, address + 1});
}

/// All of SSE does, apart from the moves that are made to do without.
bool needs_alignment(const x86::Decoded& decoded, Range operand) noexcept {
    constexpr std::array unaligned{ZYDIS_MNEMONIC_MOVUPS, ZYDIS_MNEMONIC_MOVUPD, ZYDIS_MNEMONIC_MOVDQU,
                                   ZYDIS_MNEMONIC_LDDQU};
    const ZydisExceptionClass kind = decoded.info.meta.exception_class;
    if (decoded.info.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
        return kind == ZYDIS_EXCEPTION_CLASS_AVX1 || kind == ZYDIS_EXCEPTION_CLASS_E1;
    return operand.size() == 16 && std::ranges::count(unaligned, decoded.info.mnemonic) == 0;
}

/// Where a return, or an indirect call or jump, leads.
std::optional<Address> indirect_target(const x86::Decoded& decoded, const Preview& preview,
                                       const Registers& registers, Memory& memory) {
    const ZydisDecodedOperand& operand = decoded.all_operands[0];
    const Abi abi = abi_of(registers);
    if (decoded.info.meta.category == ZYDIS_CATEGORY_RET) return read_word(memory, registers.sp(), abi);
    if (decoded.info.meta.branch_type == ZYDIS_BRANCH_TYPE_NONE) return {};
    if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER)
        return registers.general[x86::number_of(operand.reg.value)];
    for (const Preview::Operand& each : std::span(preview.operands).first(preview.operand_count))
        if (each.access == Access::read) return read_word(memory, each.range.begin, abi);
    return {};
}

}  // namespace

std::optional<Address> refused_address(const Registers& registers, Memory& code, Memory& memory) {
    std::array<std::byte, ZYDIS_MAX_INSTRUCTION_LENGTH> bytes{};
    const std::size_t size = code.read_some(registers.ip(), bytes);
    const auto decoded = x86::decode(registers.ip(), std::span(bytes).first(size), abi_of(registers));
    if (!decoded) return is_unusable(registers.ip()) ? std::optional(registers.ip()) : std::nullopt;
    const Preview preview = x86::preview_of(x86::condense(*decoded), registers, {});
    for (const Preview::Operand& operand : std::span(preview.operands).first(preview.operand_count)) {
        const Range range = operand.range;
        const bool is_misaligned = !preview.repeats && range.size() != 0 && range.begin % range.size() != 0 &&
                                   needs_alignment(*decoded, range);
        if (is_unusable(range.begin) || is_misaligned) return range.begin;
    }
    const auto target = indirect_target(*decoded, preview, registers, memory);
    return target && is_unusable(*target) ? target : std::nullopt;
}

}  // namespace trapline::arch
