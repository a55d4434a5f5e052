#include "control/change.hpp"

#include "control/controller.hpp"

namespace trapline::control {

ChangeLog::Id ChangeLog::add(Undo undo) {
    standing_.emplace(++latest_, std::move(undo));
    return latest_;
}

void ChangeLog::undo(Id id) noexcept {
    const auto change = standing_.extract(id);
    if (!change || users_.empty()) return;
    try {
        change.mapped()(*users_.begin());
    } catch (const std::exception&) {
        // This runs in destructors, and the other changes must still be undone.
    }
}

void ChangeLog::undo_all() noexcept {
    while (!standing_.empty()) undo(standing_.rbegin()->first);
}

Change& Change::operator=(Change&& other) noexcept {
    std::swap(log_, other.log_);
    std::swap(id_, other.id_);
    const Change replaced = std::move(other);
    return *this;
}

Change::~Change() {
    if (log_) log_->undo(id_);
}

ChangeLog& Paused::log() const noexcept {
    return *process_.changes_;
}

Change Paused::record(Undo undo) const {
    return {process_.changes_, process_.changes_->add(std::move(undo))};
}

void Paused::announce_protection() const {
    for (Observer* observer : controller_.observers_) observer->before_protection(process_);
}

bool Paused::has_breakpoint_in(Range code) const {
    const auto& breakpoints = log().breakpoints;
    return std::any_of(breakpoints.lower_bound(code.begin), breakpoints.lower_bound(code.end),
                       [&](const auto& each) { return !log().lifted.contains(each.first); });
}

Change Paused::add_breakpoint(Address address, bool* failed, const trace::BreakpointOptions& options) const {
    ChangeLog& log = *process_.changes_;
    if (const auto lifted = log.lifted.find(address);
        lifted == log.lifted.end() || std::ranges::count(lifted->second, options.hook) == 0)
        for (Observer* observer : controller_.observers_)
            observer->before_breakpoint(*this, address, options);
    Change change = record([&controller = controller_, &log, address, options](Pid user) {
        trace::EventBreakpoints& events = controller.tracer().event_breakpoints();
        if (!log.instructions.contains(address)) events.remove(user, address, options);
        auto& owners = log.breakpoints[address];
        owners.erase(std::prev(std::find(owners.rbegin(), owners.rend(), options).base()));
        if (!owners.empty()) return;
        log.breakpoints.erase(address);
        if (log.instructions.erase(address) != 0) controller.tracer().remove_breakpoint(user, address);
        if (!log.breakpoints.empty()) return;
        events.release_unused(user);
        controller.review(user);
    });
    auto& owners = log.breakpoints[address];
    owners.push_back(options);
    const bool is_set = log.lifted.contains(address) || set_breakpoint(address, options, owners.size() == 1);
    if (failed != nullptr) *failed = !is_set;
    return change;
}

bool Paused::set_breakpoint(Address address, const trace::BreakpointOptions& options, bool is_first) const {
    trace::Tracer& tracer = controller_.tracer();
    const auto space = tracer.space_of(process_.pid);
    if (!space || log().instructions.contains(address)) return true;
    // A forked child has its parent's breakpoint instructions.
    const bool needs_instruction =
        is_first && (!tracer.has_stop_events() || space->breakpoints.is_set(address));
    return insert_instructions(needs_instruction
                                   ? std::vector{address}
                                   : tracer.event_breakpoints().add(process_.pid, address, options));
}

void Paused::lift_breakpoint(Address address, std::vector<arch::Hook> hooks) const {
    log().lifted[address] = std::move(hooks);
    log().instructions.erase(address);
    controller_.tracer().remove_breakpoint(process_.pid, address);
    controller_.tracer().event_breakpoints().withdraw(process_.pid, address);
    controller_.review(process_.pid);
}

void Paused::restore_breakpoint(Address address) const {
    const auto found = log().breakpoints.find(address);
    if (log().lifted.erase(address) == 0 || found == log().breakpoints.end()) return;
    for (bool is_first = true; const trace::BreakpointOptions& options : found->second)
        set_breakpoint(address, options, std::exchange(is_first, false));
}

bool Paused::reserve_slots(std::size_t count) const {
    return insert_instructions(controller_.tracer().event_breakpoints().reserve_slots(process_.pid, count));
}

bool Paused::insert_instructions(const std::vector<Address>& addresses) const {
    if (addresses.empty()) return true;
    process_.changes_->instructions.insert(addresses.begin(), addresses.end());
    controller_.require(process_.pid, {.sigtraps = true});
    trace::Tracer& tracer = controller_.tracer();
    bool are_set = true;
    for (const Address address : addresses) are_set &= tracer.insert_breakpoint(process_.pid, address);
    return are_set || !tracer.traces(process_.pid);
}

}  // namespace trapline::control
