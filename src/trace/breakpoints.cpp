#include "trace/breakpoints.hpp"

namespace trapline::trace {

bool Breakpoints::insert(const Tracee& through, Address address) {
    if (is_set(address)) return true;
    std::byte found{};
    if (!through.peek(address, {&found, 1}) || found == arch::breakpoint_instruction ||
        !through.poke(address, {&arch::breakpoint_instruction, 1}))
        return false;
    sites_[address] = {found, true};
    return true;
}

void Breakpoints::remove(const Tracee& through, Address address) {
    const auto site = sites_.find(address);
    if (site == sites_.end()) return;
    site->second.set = false;
    // The program may have rewritten its code meanwhile.
    std::byte found{};
    if (through.peek(address, {&found, 1}) && found == arch::breakpoint_instruction)
        through.poke(address, {&site->second.original, 1});
}

void Breakpoints::remove_all(const Tracee& through) {
    for (const auto& [address, site] : sites_)
        if (site.set) remove(through, address);
}

void Breakpoints::forget(Range range) {
    sites_.erase(sites_.lower_bound(range.begin), sites_.lower_bound(std::max(range.begin, range.end)));
}

void Breakpoints::reconcile(const Tracee& through) {
    for (const auto& [address, site] : sites_) {
        if (site.set)
            through.poke(address, {&arch::breakpoint_instruction, 1});
        else
            remove(through, address);
    }
}

bool Breakpoints::is_set(Address address) const noexcept {
    const auto site = sites_.find(address);
    return site != sites_.end() && site->second.set;
}

bool Breakpoints::explains(Address address) const noexcept {
    return sites_.contains(address);
}

}  // namespace trapline::trace
