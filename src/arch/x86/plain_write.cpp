#include "arch/x86/plain_write.hpp"

#include <algorithm>

namespace trapline::arch::x86 {
namespace {

bool is_plain_operation(const Decoded& decoded) {
    constexpr std::array mnemonics{
        ZYDIS_MNEMONIC_MOV,     ZYDIS_MNEMONIC_MOVBE,   ZYDIS_MNEMONIC_ADD,     ZYDIS_MNEMONIC_ADC,
        ZYDIS_MNEMONIC_SUB,     ZYDIS_MNEMONIC_SBB,     ZYDIS_MNEMONIC_INC,     ZYDIS_MNEMONIC_DEC,
        ZYDIS_MNEMONIC_AND,     ZYDIS_MNEMONIC_OR,      ZYDIS_MNEMONIC_XOR,     ZYDIS_MNEMONIC_NOT,
        ZYDIS_MNEMONIC_NEG,     ZYDIS_MNEMONIC_SHL,     ZYDIS_MNEMONIC_SHR,     ZYDIS_MNEMONIC_SAR,
        ZYDIS_MNEMONIC_ROL,     ZYDIS_MNEMONIC_ROR,     ZYDIS_MNEMONIC_XADD,    ZYDIS_MNEMONIC_XCHG,
        ZYDIS_MNEMONIC_CMPXCHG, ZYDIS_MNEMONIC_MOVD,    ZYDIS_MNEMONIC_MOVQ,    ZYDIS_MNEMONIC_MOVSS,
        ZYDIS_MNEMONIC_MOVSD,   ZYDIS_MNEMONIC_MOVLPS,  ZYDIS_MNEMONIC_MOVHPS,  ZYDIS_MNEMONIC_MOVLPD,
        ZYDIS_MNEMONIC_MOVHPD,  ZYDIS_MNEMONIC_VMOVD,   ZYDIS_MNEMONIC_VMOVQ,   ZYDIS_MNEMONIC_VMOVSS,
        ZYDIS_MNEMONIC_VMOVSD,  ZYDIS_MNEMONIC_VMOVLPS, ZYDIS_MNEMONIC_VMOVHPS, ZYDIS_MNEMONIC_VMOVLPD,
        ZYDIS_MNEMONIC_VMOVHPD};
    constexpr std::array on_one_bit{ZYDIS_MNEMONIC_BTS, ZYDIS_MNEMONIC_BTR, ZYDIS_MNEMONIC_BTC};
    // A bit's number in a register can reach beyond the operand.
    if (std::ranges::count(on_one_bit, decoded.info.mnemonic) != 0)
        return decoded.all_operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    return std::ranges::count(mnemonics, decoded.info.mnemonic) != 0 ||
           decoded.info.meta.category == ZYDIS_CATEGORY_SETCC;
}

bool is_written(const ZydisDecodedOperand& operand) noexcept {
    return (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0;
}

bool is_plain_memory(const ZydisDecodedOperand& operand) noexcept {
    return operand.encoding == ZYDIS_OPERAND_ENCODING_MODRM_RM && is_written(operand) && operand.size <= 64 &&
           operand.mem.segment != ZYDIS_REGISTER_FS && operand.mem.segment != ZYDIS_REGISTER_GS &&
           operand.mem.base != ZYDIS_REGISTER_RSP;
}

}  // namespace

std::optional<PlainWrite> PlainWrite::at(Address address, std::span<const std::byte> code) {
    const auto decoded = decode(address, code);
    constexpr ZydisInstructionAttributes elides_lock = ZYDIS_ATTRIB_HAS_XACQUIRE | ZYDIS_ATTRIB_HAS_XRELEASE;
    if (!decoded || !is_plain_operation(*decoded) || decoded->info.address_width != 64 ||
        decoded->is_masked() || (decoded->info.attributes & elides_lock) != 0)
        return {};
    PlainWrite write{*decoded, code.first(decoded->info.length)};
    write.is_atomic = (decoded->info.attributes & ZYDIS_ATTRIB_HAS_LOCK) != 0 ||
                      decoded->info.mnemonic == ZYDIS_MNEMONIC_XCHG;
    for (const ZydisDecodedOperand& operand : decoded->operands()) {
        if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY) {
            if (!is_plain_memory(operand)) return {};
            write.memory = operand;
        } else if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER) {
            write.touches_flags |= ZydisRegisterGetClass(operand.reg.value) == ZYDIS_REGCLASS_FLAGS;
            const int number = number_of(operand.reg.value);
            if (number == no_register) continue;
            if (number == Registers::stack_pointer_number) return {};
            write.uses |= register_bit(number);
            if (is_written(operand)) write.output = number;
        }
    }
    return write.memory.type == ZYDIS_OPERAND_TYPE_MEMORY ? std::optional(write) : std::nullopt;
}

std::vector<std::byte> PlainWrite::on_stack(std::int32_t offset) const {
    const auto& raw = decoded.info.raw;
    const auto has = [&](ZydisInstructionAttributes part) { return (decoded.info.attributes & part) != 0; };
    std::vector<std::byte> code(bytes.begin(), bytes.begin() + raw.modrm.offset);
    // A prefix that does nothing takes the place of `lock`, since a REX byte before it must stay void.
    std::replace(code.begin(), code.begin() + raw.prefix_count, std::byte{0xf0}, std::byte{0x3e});
    // The bits that extend the numbers of the base and the index. VEX and EVEX hold them inverted.
    if (has(ZYDIS_ATTRIB_HAS_REX)) code[raw.rex.offset] &= ~std::byte{0x03};
    if (has(ZYDIS_ATTRIB_HAS_VEX) && raw.vex.size == 3) code[raw.vex.offset + 1] |= std::byte{0x60};
    if (has(ZYDIS_ATTRIB_HAS_EVEX)) code[raw.evex.offset + 1] |= std::byte{0x60};

    constexpr int sib_and_long_offset = 0x84;
    constexpr std::byte stack_pointer_alone{0x24};
    code.push_back(static_cast<std::byte>(sib_and_long_offset | raw.modrm.reg << 3));
    code.push_back(stack_pointer_alone);
    for (int shift = 0; shift < 32; shift += 8) code.push_back(static_cast<std::byte>(offset >> shift));
    const std::size_t tail = raw.modrm.offset + 1 + (has(ZYDIS_ATTRIB_HAS_SIB) ? 1 : 0) + raw.disp.size / 8;
    code.insert(code.end(), bytes.begin() + static_cast<std::ptrdiff_t>(tail), bytes.end());
    return code;
}

}  // namespace trapline::arch::x86
