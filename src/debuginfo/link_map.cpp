#include "debuginfo/link_map.hpp"

#include <link.h>

#include "debuginfo/elf_file.hpp"
#include "debuginfo/module.hpp"

namespace trapline::debuginfo {

std::vector<Address> read_link_map(const LoadedModule& module, Memory& memory) {
    // The list is in the process's memory, so it may be damaged into a circle.
    constexpr std::size_t most_modules = 16384;
    const auto slot = module.module->file().dynamic_slot(DT_DEBUG);
    const auto debug = slot ? memory.try_read<Address>(module.bias + *slot).value_or(0) : 0;
    if (debug == 0) return {};
    std::vector<Address> order;
    auto at = memory.try_read<Address>(debug + offsetof(r_debug, r_map)).value_or(0);
    while (at != 0 && order.size() < most_modules) {
        const auto entry = memory.try_read<link_map>(at);
        if (!entry) break;
        order.push_back(reinterpret_cast<Address>(entry->l_ld));
        at = reinterpret_cast<Address>(entry->l_next);
    }
    return order;
}

}  // namespace trapline::debuginfo
