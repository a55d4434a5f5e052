#include "watch/triggers/shared_slots.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "debuginfo/variables/local_scope.hpp"

namespace trapline::watch {
namespace {

struct SharedSlotsState final : control::ProcessData {
    BreakpointSet handovers;
    WatchedRange::Id latest_followed = 0;
};

}  // namespace

void SharedSlots::after_stop(control::Process& process, const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    if (stop.kind == breakpoint || stop.kind == born)
        update(process, stop.kind == breakpoint ? &stop : nullptr);
}

void SharedSlots::update(control::Process& process, const trace::Stop* breakpoint) {
    auto& state = process.state<SharedSlotsState>();
    const bool is_handover = breakpoint != nullptr && state.handovers.contains(*breakpoint->address);
    const WatchedRange::Id followed = std::exchange(state.latest_followed, 0);
    std::set<Address> wanted;
    for (WatchedRange* local : WatchSet::of(process).in_shared_slots()) {
        const debuginfo::LocalScope& scope = *local->call->scope;
        if (scope.is_merged())
            log_.warn_of_gap(
                "shared-slot",
                fmt::format("the compiler has merged code of '{}' with that of another variable in the "
                            "same slot, so hits may be missing or the other's; build with -O0",
                            printable(local->place.path)));
        if (process.threads.size() == 1 || !process.threads.contains(local->owner)) continue;
        wanted.insert(scope.handovers().begin(), scope.handovers().end());
        state.latest_followed = local->id;
        if (local->id > followed || (is_handover && local->owner == breakpoint->tid))
            find_holder(controller_.pause(process), *local, breakpoint);
    }
    if (!state.handovers.is_at(wanted)) state.handovers.keep_at(controller_.pause(process), wanted, log_);
}

void SharedSlots::find_holder(const control::Paused& paused, WatchedRange& local,
                              const trace::Stop* breakpoint) {
    constexpr std::chrono::milliseconds longest_wait(200);
    control::Process& process = paused.process();
    const bool is_at_breakpoint = breakpoint != nullptr && breakpoint->tid == local.owner;
    // A thread that is held in a system call has no registers to be read.
    if (!is_at_breakpoint) controller_.tracer().interrupt(local.owner, longest_wait);
    const auto registers =
        is_at_breakpoint ? breakpoint->registers : controller_.tracer().registers(local.owner);
    local.displaced = false;
    if (!registers) {
        log_.gap("shared-slot",
                 fmt::format("it was not known for a while which variable had the slot of '{}'",
                             printable(local.place.path)));
        return;
    }
    for (const auto& frame : stacks_.unwind_stopped(process.space, process.memory, *registers).frames)
        if (frame.cfa == local.call->frame)
            local.displaced = local.call->scope->is_anothers_at(frame.lookup_pc());
}

}  // namespace trapline::watch
