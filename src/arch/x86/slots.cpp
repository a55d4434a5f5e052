#include "arch/slots.hpp"

#include "arch/in_handler.hpp"

namespace trapline::arch {

Slot first_slot(Range range, Access access) noexcept {
    // A slot is 1, 2, 4 or 8 bytes, at a multiple of its size.
    std::uint64_t size = access == Access::execute ? 1 : slot_width;
    while (size > range.size() || range.begin % size != 0) size /= 2;
    return {{range.begin, range.begin + size}, access == Access::read ? Access::read_write : access};
}

std::size_t usable_slots() noexcept {
    return slot_count;
}

std::size_t slots_taken(std::span<const Slot> slots) noexcept {
    return slots.size();
}

}  // namespace trapline::arch
