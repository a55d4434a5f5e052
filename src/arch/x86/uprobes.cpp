#include "arch/uprobes.hpp"

#include <algorithm>

#include "arch/x86/numbers.hpp"
#include "arch/x86/zydis.hpp"

namespace trapline::arch {
namespace {

/// What such a push writes is no variable. clang pushes other registers to make room for one.
bool saves_callers_register(const x86::Decoded& decoded) {
    constexpr std::array saved{ZYDIS_REGISTER_RBX, ZYDIS_REGISTER_RBP, ZYDIS_REGISTER_R12, ZYDIS_REGISTER_R13,
                               ZYDIS_REGISTER_R14, ZYDIS_REGISTER_R15, ZYDIS_REGISTER_EBX, ZYDIS_REGISTER_EBP,
                               ZYDIS_REGISTER_ESI, ZYDIS_REGISTER_EDI};
    const ZydisDecodedOperand& pushed = decoded.all_operands[0];
    return decoded.info.mnemonic == ZYDIS_MNEMONIC_PUSH && pushed.type == ZYDIS_OPERAND_TYPE_REGISTER &&
           std::ranges::count(saved, pushed.reg.value) != 0;
}

bool only_computes(const x86::Decoded& decoded) {
    constexpr std::array categories{ZYDIS_CATEGORY_DATAXFER,   ZYDIS_CATEGORY_BINARY,  ZYDIS_CATEGORY_LOGICAL,
                                    ZYDIS_CATEGORY_LOGICAL_FP, ZYDIS_CATEGORY_SHIFT,   ZYDIS_CATEGORY_ROTATE,
                                    ZYDIS_CATEGORY_BITBYTE,    ZYDIS_CATEGORY_CONVERT, ZYDIS_CATEGORY_CMOV,
                                    ZYDIS_CATEGORY_SETCC,      ZYDIS_CATEGORY_SSE,     ZYDIS_CATEGORY_POP,
                                    ZYDIS_CATEGORY_RET};
    constexpr std::array mnemonics{ZYDIS_MNEMONIC_LEA, ZYDIS_MNEMONIC_LEAVE, ZYDIS_MNEMONIC_ENDBR32,
                                   ZYDIS_MNEMONIC_ENDBR64};
    return std::ranges::count(categories, decoded.info.meta.category) != 0 ||
           std::ranges::count(mnemonics, decoded.info.mnemonic) != 0;
}

}  // namespace

UprobeFit uprobe_fit(std::span<const std::byte> code, Abi abi, bool loads_trap) noexcept {
    const auto decoded = x86::decode(0, code, abi);
    if (!decoded) return UprobeFit::none;
    if (saves_callers_register(*decoded) || x86::target_of(*decoded)) return UprobeFit::emulated;
    if (decoded->info.mnemonic == ZYDIS_MNEMONIC_NOP) return UprobeFit::stepped;
    const auto may_be_hit = [&](const ZydisDecodedOperand& operand) {
        return operand.type == ZYDIS_OPERAND_TYPE_MEMORY && operand.mem.type != ZYDIS_MEMOP_TYPE_AGEN &&
               (loads_trap || (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0);
    };
    return only_computes(*decoded) && std::ranges::none_of(decoded->operands(), may_be_hit)
               ? UprobeFit::stepped
               : UprobeFit::none;
}

bool has_passed_code_slot(const Registers& registers) noexcept {
    return (registers.flags & x86::resume_flag) != 0;
}

}  // namespace trapline::arch
