#include "ptrace/breakpoints.hpp"

#include <algorithm>
#include <utility>

namespace trapline::trace {

bool replace_instruction(const Tracee& through, Address address, const Breakpoints::Instruction& expected,
                         const Breakpoints::Instruction& wanted) {
    Breakpoints::Instruction found{};
    return through.peek(address, found) && found == expected && through.poke(address, wanted);
}

bool Breakpoints::insert(const Tracee& through, Address address) {
    Instruction found{};
    if (address % arch::instruction_alignment != 0 || !through.peek(address, found)) return false;
    // `set` alone proves nothing: the code may have been unmapped, and other code put in its place.
    if (found == arch::breakpoint_instruction) return is_set(address);
    if (!through.poke(address, arch::breakpoint_instruction)) return false;
    sites_[address] = {found, true};
    return true;
}

void Breakpoints::remove(const Tracee& through, Address address) {
    const auto site = sites_.find(address);
    if (site == sites_.end() || !std::exchange(site->second.set, false)) return;
    if (replace_instruction(through, address, arch::breakpoint_instruction, site->second.original)) return;
    // One that cannot be taken out stays on record, so that `remove_all` tries again.
    Instruction found{};
    site->second.set = through.peek(address, found) && found == arch::breakpoint_instruction;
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
            replace_instruction(through, address, site.original, arch::breakpoint_instruction);
        else
            replace_instruction(through, address, arch::breakpoint_instruction, site.original);
    }
}

void Breakpoints::hide(Address address, std::span<std::byte> code) const noexcept {
    for (auto site = sites_.lower_bound(address);
         site != sites_.end() && site->first + sizeof(Instruction) <= address + code.size(); ++site)
        if (site->second.set) std::ranges::copy(site->second.original, &code[site->first - address]);
}

bool Breakpoints::any_is_set() const noexcept {
    return std::ranges::any_of(sites_, [](const auto& site) { return site.second.set; });
}

bool Breakpoints::is_set(Address address) const noexcept {
    const auto site = sites_.find(address);
    return site != sites_.end() && site->second.set;
}

bool Breakpoints::was_ever_set(Address address) const noexcept {
    return sites_.contains(address);
}

}  // namespace trapline::trace
