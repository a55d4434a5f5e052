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

void Paused::announce_change(Range bytes) const {
    for (Observer* observer : controller_.observers_) observer->before_change(process_, bytes);
}

bool Paused::has_breakpoint_in(Range code) const {
    const auto& breakpoints = process_.changes_->breakpoints;
    return breakpoints.lower_bound(code.begin) != breakpoints.lower_bound(code.end);
}

Change Paused::add_breakpoint(Address address, bool* failed, const trace::BreakpointOptions& options) const {
    announce_change({address, address + 1});
    ChangeLog& log = *process_.changes_;
    trace::Tracer& tracer = controller_.tracer();
    Change change = record([&controller = controller_, &log, address, options](Pid user) {
        trace::EventBreakpoints& events = controller.tracer().event_breakpoints();
        if (!log.instructions.contains(address)) events.remove(user, address, options);
        if (--log.breakpoints[address] != 0) return;
        log.breakpoints.erase(address);
        if (log.instructions.erase(address) != 0) controller.tracer().remove_breakpoint(user, address);
        if (!log.breakpoints.empty()) return;
        events.release_unused(user);
        controller.review(user);
    });
    const bool is_first = log.breakpoints[address]++ == 0;
    const auto space = tracer.space_of(process_.pid);
    if (!space || log.instructions.contains(address)) return change;
    // A forked child has its parent's breakpoint instructions.
    const bool needs_instruction =
        is_first && (!tracer.has_stop_events() || space->breakpoints.is_set(address));
    const bool is_set = insert_instructions(
        needs_instruction ? std::vector{address}
                          : tracer.event_breakpoints().add(process_.pid, address, options));
    if (failed != nullptr) *failed = !is_set;
    return change;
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
