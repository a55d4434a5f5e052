#include "debuginfo/lookup/control_flow.hpp"

#include <algorithm>

#include "debuginfo/lookup/code.hpp"

namespace trapline::debuginfo {

ControlFlow::ControlFlow(const Module& module, Dwarf_Die function)
    : entry_(entry_address_of(function).value_or(0)) {
    std::vector<Range> parts = code_ranges_of(function);
    std::ranges::sort(parts, {}, &Range::begin);
    for (const Range part : parts) {
        if (!instructions_.empty() && part.begin < instructions_.back().bytes.end) continue;
        const auto more = arch::outline_instructions(bytes_at(module, part), part.begin, module.file().abi());
        instructions_.insert(instructions_.end(), more.begin(), more.end());
    }
    for (const Instruction& each : instructions_)
        if (each.jumps_to) labels_.insert(*each.jumps_to);
    bool is_reached = false;
    for (const Instruction& each : instructions_) {
        is_reached = is_reached || labels_.contains(each.bytes.begin) || each.bytes.begin == entry_;
        if (each.is_padding) continue;
        if (!is_reached) cases_.push_back(each.bytes.begin);
        is_reached = each.falls_through;
    }
}

std::span<const ControlFlow::Instruction> ControlFlow::within(Range range) const {
    const auto from = [&](Address address) {
        return std::ranges::partition_point(
            instructions_, [&](const Instruction& each) { return each.bytes.begin < address; });
    };
    return {from(range.begin), from(std::max(range.begin, range.end))};
}

std::span<const ControlFlow::Instruction> ControlFlow::leading_to(Address address) const {
    const auto before = within({0, address});
    std::size_t count = 0;
    for (; count < before.size() && !labels_.contains(address); ++count) {
        const Instruction& each = before[before.size() - 1 - count];
        if (each.bytes.end != address || each.calls || each.jumps_to || !each.falls_through) break;
        address = each.bytes.begin;
    }
    return before.last(count);
}

std::vector<Address> ControlFlow::before_first_effect(Range range) const {
    std::vector<Address> addresses;
    for (const Instruction& each : within(range)) {
        if (each.access || each.calls || each.jumps_to || !each.falls_through ||
            each.bytes.end >= range.end || labels_.contains(each.bytes.end))
            break;
        addresses.push_back(each.bytes.end);
    }
    return addresses;
}

std::set<Address> ControlFlow::reached_before(const std::set<Address>& stops) const {
    std::set<Address> reached;
    for (std::vector<Address> to_visit{entry_}; !to_visit.empty();) {
        const Address address = to_visit.back();
        to_visit.pop_back();
        const auto found = within({address, address + 1});
        if (found.empty() || !reached.insert(address).second || stops.contains(address)) continue;
        const Instruction& instruction = found.front();
        if (instruction.falls_through) to_visit.push_back(instruction.bytes.end);
        if (instruction.jumps_to) to_visit.push_back(*instruction.jumps_to);
        if (instruction.jumps_indirectly) to_visit.insert(to_visit.end(), cases_.begin(), cases_.end());
    }
    return reached;
}

}  // namespace trapline::debuginfo
