#include "watch/triggers/hoisted.hpp"

#include <algorithm>

#include "arch/decoder.hpp"

namespace trapline::watch {
namespace {

Range widest_operand_at(Address address) noexcept {
    return {address, address + arch::Patch::capacity};
}

}  // namespace

Forecast::Forecast(std::span<const arch::InstructionOutline> run, debuginfo::RawStack stack, Memory& memory)
    : stack_(std::move(stack)), memory_(memory) {
    for (const arch::InstructionOutline& instruction : run) step(instruction);
}

std::size_t Forecast::read_some(Address address, std::span<std::byte> into) {
    const Range wanted{address, address + into.size()};
    const auto is_wanted = [&](Range bytes) { return bytes.overlaps(wanted); };
    return std::ranges::any_of(written_, is_wanted) ? 0 : memory_.read_some(address, into);
}

std::optional<std::uint64_t> Forecast::value_of(const arch::InstructionOutline::Sum& sum) const {
    const debuginfo::FrameRegisters& frame = stack_.registers.front();
    if ((sum.base && !frame.knows(*sum.base)) || (sum.index && !frame.knows(*sum.index))) return {};
    const auto& general = frame.registers.general;
    return arch::as_word(
        (sum.base ? general[*sum.base] : 0) + (sum.index ? general[*sum.index] * sum.scale : 0) + sum.offset,
        arch::abi_of(frame.registers));
}

void Forecast::step(const arch::InstructionOutline& instruction) {
    if (instruction.access && writes(*instruction.access)) {
        const auto address = instruction.accessed ? value_of(*instruction.accessed) : std::nullopt;
        written_.push_back(address ? widest_operand_at(*address) : Range{0, ~Address{0}});
    }
    debuginfo::FrameRegisters& frame = stack_.registers.front();
    if (instruction.saves_register)
        written_.push_back({frame.registers.sp() - arch::Patch::capacity, frame.registers.sp()});

    const auto& assignment = instruction.assignment;
    std::optional<std::uint64_t> value = assignment ? value_of(assignment->value) : std::nullopt;
    frame.known &= ~instruction.changes;
    if (assignment && value && instruction.access)
        value = arch::read_word(*this, *value, arch::abi_with_word_size(assignment->size));
    if (assignment && value) {
        frame.registers.general[assignment->destination] =
            assignment->size == 4 ? *value & UINT32_MAX : *value;
        frame.known |= arch::register_bit(assignment->destination);
    }
    frame.registers.set_ip(stack_.frames.front().pc = instruction.bytes.end);
}

bool makes_access(const arch::InstructionOutline& instruction, Access access) noexcept {
    return instruction.access &&
           ((reads(access) && reads(*instruction.access)) || (writes(access) && writes(*instruction.access)));
}

bool may_touch(const arch::InstructionOutline& instruction, Range bytes, const debuginfo::RawStack& stack) {
    const auto& accessed = instruction.accessed;
    if (!accessed || accessed->index) return true;
    if (!accessed->base) return widest_operand_at(accessed->offset).overlaps(bytes);
    const Range frame{stack.registers.front().registers.sp() - arch::red_zone_size,
                      widest_operand_at(stack.frames.front().cfa).end};
    return accessed->base != arch::Registers::stack_pointer_number || frame.overlaps(bytes);
}

}  // namespace trapline::watch
