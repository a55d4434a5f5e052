#include "hunt/shared_memory.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "os/proc.hpp"

namespace trapline::hunt {

bool may_share_memory(Pid pid) {
    return std::ranges::any_of(os::mappings_of(pid), [](const os::Mapping& mapping) {
        return mapping.shared && (mapping.protection & PROT_WRITE) != 0;
    });
}

std::map<Pid, Address> offsets_of_sharers(Pid pid, Address address, std::span<const Pid> others) {
    std::map<Pid, Address> offsets{{pid, 0}};
    if (std::ranges::count(others, pid) == std::ssize(others)) return offsets;
    const std::vector<os::Mapping> own = os::mappings_of(pid);
    const auto mapped =
        std::ranges::find_if(own, [&](const os::Mapping& each) { return each.range.contains(address); });
    if (mapped == own.end() || !mapped->shared) return offsets;

    // Anonymous shared memory has an inode too.
    const auto start_of_file = [](const os::Mapping& mapping) {
        return mapping.range.begin - static_cast<std::uint64_t>(mapping.offset);
    };
    for (const Pid other : others) {
        for (const os::Mapping& mapping : os::mappings_of(other)) {
            const Address offset = start_of_file(mapping) - start_of_file(*mapped);
            if (mapping.shared && mapping.device == mapped->device && mapping.inode == mapped->inode &&
                mapping.range.contains(address + offset))
                offsets.try_emplace(other, offset);
        }
    }
    return offsets;
}

}  // namespace trapline::hunt
