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

Change Paused::record(Undo undo) const {
    return {process_.changes_, process_.changes_->add(std::move(undo))};
}

Change Paused::add_breakpoint(Address address, bool* failed) const {
    ChangeLog& log = *process_.changes_;
    Change change = record([&controller = controller_, &log, address](Pid user) {
        if (--log.breakpoints[address] != 0) return;
        log.breakpoints.erase(address);
        controller.tracer().remove_breakpoint(user, address);
        if (log.breakpoints.empty()) controller.review(user);
    });
    if (log.breakpoints[address]++ != 0) return change;
    controller_.require(process_.pid, {.sigtraps = true});
    trace::Tracer& tracer = controller_.tracer();
    const bool is_missing = !tracer.insert_breakpoint(process_.pid, address) && tracer.traces(process_.pid);
    if (failed != nullptr) *failed = is_missing;
    return change;
}

}  // namespace trapline::control
