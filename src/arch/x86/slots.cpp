#include "arch/slots.hpp"

namespace trapline::arch {

std::vector<Slot> slots_for(Range range, Access access) {
    if (range.empty()) return {};
    if (access == Access::execute) return {{{range.begin, range.begin + 1}, access}};

    const Access trapping = access == Access::read ? Access::read_write : access;
    std::vector<Slot> slots;
    while (!range.empty() && slots.size() <= slot_count) {
        // A slot is 1, 2, 4 or 8 bytes, at a multiple of its size.
        std::uint64_t size = slot_width;
        while (size > range.size() || range.begin % size != 0) size /= 2;
        slots.push_back({{range.begin, range.begin + size}, trapping});
        range.begin += size;
    }
    return slots;
}

}  // namespace trapline::arch
