#include "arch/slots.hpp"

#include "arch/in_handler.hpp"

namespace trapline::arch {

std::vector<Slot> slots_for(Range range, Access access) {
    std::vector<Slot> slots;
    while (!range.empty() && slots.size() <= slot_count) {
        range.begin = slots.emplace_back(first_slot(range, access)).range.end;
        if (access == Access::execute) break;
    }
    return slots;
}

}  // namespace trapline::arch
