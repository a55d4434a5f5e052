#include "arch/instructions.hpp"

#include "arch/x86/zydis.hpp"

namespace trapline::arch {
namespace {

using Sum = InstructionOutline::Sum;

std::optional<int> general_register(ZydisRegister name) {
    const int number = x86::number_of(name);
    return number != x86::no_register ? std::optional(number) : std::nullopt;
}

std::optional<Sum> address_sum(const x86::Decoded& decoded, const ZydisDecodedOperandMem& memory) {
    const auto offset = static_cast<std::uint64_t>(memory.disp.value);
    if (memory.segment == ZYDIS_REGISTER_FS || memory.segment == ZYDIS_REGISTER_GS ||
        memory.type == ZYDIS_MEMOP_TYPE_VSIB || decoded.info.address_width != decoded.info.stack_width)
        return {};
    if (memory.base == ZYDIS_REGISTER_RIP) return Sum{.offset = decoded.end() + offset};
    return Sum{general_register(memory.base), general_register(memory.index), memory.scale, offset};
}

/// The moves and additions with which pointers and indexes are computed.
std::optional<Sum> assigned_sum(const x86::Decoded& decoded, int destination) {
    const ZydisMnemonic mnemonic = decoded.info.mnemonic;
    if (mnemonic == ZYDIS_MNEMONIC_INC) return Sum{.base = destination, .offset = 1};
    if (mnemonic == ZYDIS_MNEMONIC_DEC) return Sum{.base = destination, .offset = ~std::uint64_t{0}};
    const bool moves = mnemonic == ZYDIS_MNEMONIC_MOV || mnemonic == ZYDIS_MNEMONIC_LEA;
    if (!moves && mnemonic != ZYDIS_MNEMONIC_ADD && mnemonic != ZYDIS_MNEMONIC_SUB) return {};
    const ZydisDecodedOperand& source = decoded.all_operands[1];
    if (source.type == ZYDIS_OPERAND_TYPE_MEMORY)
        return moves ? address_sum(decoded, source.mem) : std::nullopt;

    const std::uint64_t sign = mnemonic == ZYDIS_MNEMONIC_SUB ? ~std::uint64_t{0} : 1;
    const auto kept = moves ? std::nullopt : std::optional(destination);
    if (source.type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
        return Sum{.base = kept, .offset = sign * source.imm.value.u};
    const auto other = general_register(source.reg.value);
    if (!other) return {};
    return moves ? Sum{.base = other} : Sum{kept, other, sign};
}

InstructionOutline outline_of(const x86::Decoded& decoded) {
    const x86::Flow flow = x86::flow_of(decoded);
    const auto category = decoded.info.meta.category;
    const ZydisDecodedOperand& first = decoded.all_operands[0];
    const bool on_register = decoded.info.operand_count != 0 && first.type == ZYDIS_OPERAND_TYPE_REGISTER;
    InstructionOutline outline{
        .bytes = {decoded.address, decoded.end()},
        .calls = flow == x86::Flow::call || flow == x86::Flow::away,
        .falls_through = flow != x86::Flow::jump && flow != x86::Flow::ret,
        .is_padding = category == ZYDIS_CATEGORY_NOP || category == ZYDIS_CATEGORY_WIDENOP,
        .saves_register = on_register && (category == ZYDIS_CATEGORY_PUSH || category == ZYDIS_CATEGORY_POP),
        .changes = x86::clobbers_of(decoded)};
    if (flow == x86::Flow::jump || flow == x86::Flow::branch) {
        outline.jumps_to = x86::target_of(decoded);
        outline.jumps_indirectly = !outline.jumps_to;
    }
    for (const ZydisDecodedOperand& operand : decoded.operands()) {
        if (operand.type != ZYDIS_OPERAND_TYPE_MEMORY || operand.actions == 0 || outline.is_padding ||
            (operand.visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN && category != ZYDIS_CATEGORY_STRINGOP))
            continue;
        const bool stores = (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0;
        const bool loads = (operand.actions & ZYDIS_OPERAND_ACTION_MASK_READ) != 0;
        const Access access = !stores ? Access::read : loads ? Access::read_write : Access::write;
        outline.access = outline.access.value_or(access) == access ? access : Access::read_write;
        if (category != ZYDIS_CATEGORY_STRINGOP) outline.accessed = address_sum(decoded, operand.mem);
    }
    const auto destination =
        on_register && first.size >= 32 ? general_register(first.reg.value) : std::nullopt;
    if (const auto sum = destination ? assigned_sum(decoded, *destination) : std::nullopt)
        outline.assignment = {*destination, *sum, std::size_t{first.size} / 8};
    return outline;
}

}  // namespace

std::vector<InstructionOutline> outline_instructions(std::span<const std::byte> code, Address address,
                                                     Abi abi) {
    std::vector<InstructionOutline> all;
    while (const auto decoded = code.empty() ? std::nullopt : x86::decode(address, code, abi)) {
        all.push_back(outline_of(*decoded));
        code = code.subspan(decoded->info.length);
        address = decoded->end();
    }
    return all;
}

}  // namespace trapline::arch
