#include "arch/instructions.hpp"

#include <cstring>

#include "arch/arm64/flow.hpp"

namespace trapline::arch {
namespace {

InstructionOutline outline_of(std::uint32_t word, Address address) {
    using namespace arm64;
    constexpr std::uint32_t nop = 0xd503201f;
    InstructionOutline outline{.bytes = {address, address + sizeof word}, .is_padding = word == nop};
    if (const auto branch = decode_branch(word, address)) {
        outline.calls = branch->kind == Branch::Kind::call;
        outline.falls_through = outline.calls || branch->kind == Branch::Kind::conditional;
        outline.jumps_indirectly = branch->kind == Branch::Kind::jump && !branch->target;
        if (!outline.calls) outline.jumps_to = branch->target;
        return outline;
    }
    outline.calls = is_syscall(word);
    const int destination = field(word, 0, 5);
    if (const auto memory = decode_load_store(word)) {
        outline.saves_register = memory->writes_back && memory->base == Registers::stack_pointer_number;
        if (!outline.saves_register) outline.access = memory->access;
        if (memory->kind != LoadStore::Kind::unlocated && memory->base != pc_register &&
            memory->index.number == zero_register)
            outline.accessed = {.base = memory->base,
                                .offset = memory->post_indexed ? 0 : static_cast<Address>(memory->offset)};
        if (memory->writes_back) outline.changes |= register_bit(memory->base);
        if (memory->result != zero_register) outline.changes |= register_bit(memory->result);
        for (std::size_t i = 0; i < memory->count && reads(memory->access) && !memory->vector; ++i)
            outline.changes |= register_bit(memory->data[i]);
    } else if ((word & 0xbf800000) == 0x91000000) {  // add or sub, of 64 bits and an immediate
        const std::uint64_t amount = std::uint64_t{word >> 10 & 0xfff} << (bit(word, 22) ? 12 : 0);
        outline.changes = register_bit(destination);
        outline.assignment = {destination,
                              {.base = field(word, 5, 5), .offset = bit(word, 30) ? -amount : amount}};
    } else if (destination != zero_register) {
        outline.changes = register_bit(destination);
    }
    return outline;
}

}  // namespace

std::vector<InstructionOutline> outline_instructions(std::span<const std::byte> code, Address address,
                                                     Abi /*abi*/) {
    std::vector<InstructionOutline> all;
    for (std::uint32_t word = 0; code.size() >= sizeof word; code = code.subspan(sizeof word)) {
        std::memcpy(&word, code.data(), sizeof word);
        all.push_back(outline_of(word, address));
        address += sizeof word;
    }
    return all;
}

}  // namespace trapline::arch
