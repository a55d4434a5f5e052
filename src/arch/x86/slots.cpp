#include "arch/slots.hpp"

#include "arch/in_handler.hpp"

namespace trapline::arch {

Slot first_slot(Range range, Access access) noexcept {
    // A slot is 1, 2, 4 or 8 bytes, at a multiple of its size.
    std::uint64_t size = access == Access::execute ? 1 : slot_width;
    while (size > range.size() || range.begin % size != 0) size /= 2;
    return {{range.begin, range.begin + size}, access == Access::read ? Access::read_write : access};
}

std::vector<Slot> slots_for(Range range, Access access) {
    std::vector<Slot> slots;
    while (!range.empty() && slots.size() <= slot_count) {
        range.begin = slots.emplace_back(first_slot(range, access)).range.end;
        if (access == Access::execute) break;
    }
    return slots;
}

}  // namespace trapline::arch
