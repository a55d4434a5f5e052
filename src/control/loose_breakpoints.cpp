#include "control/loose_breakpoints.hpp"

#include <algorithm>
#include <array>

namespace trapline::control {

LooseBreakpoints::LooseBreakpoints(const Paused& paused)
    : controller_(paused.controller_),
      process_(paused.process()),
      log_(paused.log()),
      change_(paused.record([this](Pid user) {
          is_undone_ = true;
          while (!addresses_.empty()) remove(user, *addresses_.begin());
          controller_.review(user);
      })) {
    controller_.require(process_.pid, {.sigtraps = true});
}

/// A library can be unloaded, and another loaded in its place, without a stop. A program can patch itself.
bool LooseBreakpoints::has_code_of_its_file(Address address) const {
    std::array<std::byte, 16> in_file{};
    std::array<std::byte, 16> in_memory{};
    const std::size_t size = process_.space.read_some(address, in_file);
    const auto found = std::span(in_memory).first(size);
    if (size == 0 || process_.memory.read_some(address, found) != size) return false;
    controller_.tracer().space_of(process_.pid)->breakpoints.hide(address, found);
    return in_file == in_memory;
}

bool LooseBreakpoints::insert(Address address) {
    if (contains(address)) return true;
    trace::Tracer& tracer = controller_.tracer();
    const auto space = tracer.space_of(process_.pid);
    if (is_undone_ || !space || log_.breakpoints.contains(address) || space->breakpoints.is_set(address) ||
        !has_code_of_its_file(address) || !tracer.insert_breakpoint(process_.pid, address))
        return false;
    addresses_.insert(address);
    log_.breakpoints[address].emplace_back();
    log_.instructions.insert(address);
    return true;
}

void LooseBreakpoints::remove(Address address) {
    remove(process_.pid, address);
}

void LooseBreakpoints::remove(Pid user, Address address) {
    if (addresses_.erase(address) == 0) return;
    auto& owners = log_.breakpoints[address];
    owners.erase(owners.begin());
    if (!owners.empty()) return;
    log_.breakpoints.erase(address);
    log_.instructions.erase(address);
    controller_.tracer().remove_breakpoint(user, address);
}

}  // namespace trapline::control
