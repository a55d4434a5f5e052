#include "arch/x86/assembler.hpp"

#include <array>
#include <cstring>

namespace trapline::arch::x86 {

Assembler::Operand::Operand(ZydisRegister name) noexcept {
    encoded.type = ZYDIS_OPERAND_TYPE_REGISTER;
    encoded.reg.value = name;
}

Assembler::Operand::Operand(std::int64_t number) noexcept {
    encoded.type = ZYDIS_OPERAND_TYPE_IMMEDIATE;
    encoded.imm.s = number;
}

Assembler::Operand::Operand(ZydisRegister base, std::int64_t offset, std::uint16_t size, ZydisRegister index,
                            std::uint8_t scale) noexcept {
    encoded.type = ZYDIS_OPERAND_TYPE_MEMORY;
    encoded.mem.base = base;
    encoded.mem.index = index;
    encoded.mem.scale = index == ZYDIS_REGISTER_NONE ? 0 : scale;
    encoded.mem.displacement = offset;
    encoded.mem.size = size;
}

void Assembler::encode(const ZydisEncoderRequest& request) {
    std::array<std::byte, ZYDIS_MAX_INSTRUCTION_LENGTH> bytes{};
    ZyanUSize length = bytes.size();
    has_failed_ |= !ZYAN_SUCCESS(ZydisEncoderEncodeInstruction(&request, bytes.data(), &length));
    append(std::span(bytes).first(length));
}

void Assembler::emit(ZydisMnemonic mnemonic, std::initializer_list<Operand> operands,
                     ZydisInstructionAttributes prefixes) {
    ZydisEncoderRequest request{};
    request.machine_mode = ZYDIS_MACHINE_MODE_LONG_64;
    request.mnemonic = mnemonic;
    request.prefixes = prefixes;
    for (const Operand& operand : operands) request.operands[request.operand_count++] = operand.encoded;
    encode(request);
}

void Assembler::append_relative(std::span<const std::byte> bytes, std::size_t offset, Address target) {
    append(bytes);
    set_distance(size() - bytes.size() + offset, size(), target);
}

Assembler::Label Assembler::new_label() {
    labels_.push_back(0);
    return Label{labels_.size() - 1};
}

void Assembler::emit_near_jump(ZydisMnemonic mnemonic) {
    ZydisEncoderRequest request{};
    request.machine_mode = ZYDIS_MACHINE_MODE_LONG_64;
    request.mnemonic = mnemonic;
    request.branch_type = ZYDIS_BRANCH_TYPE_NEAR;
    request.branch_width = ZYDIS_BRANCH_WIDTH_32;
    request.operands[request.operand_count++] = Operand(std::int64_t{0}).encoded;
    encode(request);
}

void Assembler::jump(ZydisMnemonic mnemonic, Label label) {
    emit_near_jump(mnemonic);
    jumps_.push_back({size(), label});
}

void Assembler::jump_to(Address target, ZydisMnemonic mnemonic) {
    emit_near_jump(mnemonic);
    set_distance(size() - sizeof(std::int32_t), size(), target);
}

void Assembler::set_distance(std::size_t offset, std::size_t end, Address target) {
    const auto distance = static_cast<std::int64_t>(target - (address_ + end));
    const auto narrow = static_cast<std::int32_t>(distance);
    has_failed_ |= narrow != distance;
    std::memcpy(&code_[offset], &narrow, sizeof narrow);
}

std::optional<std::vector<std::byte>> Assembler::finish() && {
    for (const Jump& jump : jumps_)
        set_distance(jump.end - sizeof(std::int32_t), jump.end,
                     labels_[static_cast<std::size_t>(jump.label)]);
    return has_failed_ ? std::nullopt : std::optional(std::move(code_));
}

}  // namespace trapline::arch::x86
