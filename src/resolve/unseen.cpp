#include "resolve/unseen.hpp"

#include "resolve/hit_fields.hpp"

namespace trapline::resolve {
namespace {

bool is_in_registers(const WatchedRange& watched, const RangeSet& ranges) {
    bool found = false;
    ranges.for_each_in_registers(watched.owner, [&](const auto& each) { found |= each.get() == &watched; });
    return found;
}

}  // namespace

void UnseenFinder::look(std::span<const ProcessView> processes) {
    suspects_.clear();
    for (const ProcessView& process : processes) {
        for (const auto& watched : process.ranges.in_registers()) {
            const KnownBytes& seen = watched->value.bytes();
            if (watched->role == WatchedRange::Role::pointer || seen.range.empty()) continue;
            // A frame that was left by a jump holds anything, and other processes write the kernel's memory.
            if (watched->call || watched->is_in_kernel()) continue;
            if (watched->filtered) traps_at_look_ = skipped_.trap_count();
            const KnownBytes found = KnownBytes::read(process.memory, seen.range);
            if (watched->filtered || found.differences(seen) != 0 || (found.known & ~seen.known) != 0)
                suspects_.push_back({process.pid, watched, found, watched->value.writes(), values_.now_ns()});
        }
    }
}

void UnseenFinder::confirm(std::span<const ProcessView> processes) {
    const bool has_new_traps = traps_at_look_ != traps_confirmed_;
    for (const Suspect& suspect : std::exchange(suspects_, {})) {
        WatchedRange& watched = *suspect.watched;
        const auto process = std::ranges::find(processes, suspect.pid, &ProcessView::pid);
        if (process == processes.end() || !is_in_registers(watched, process->ranges) ||
            watched.value.writes() != suspect.writes)
            continue;
        if (watched.filtered) {
            if (skipped_.trap_count() != traps_at_look_) continue;
            const Address slot = watched.slots.front().range.begin;
            if (const auto word = has_new_traps ? skipped_.last_word(suspect.pid, slot) : std::nullopt)
                ValueTracker::note_skipped_writes(watched, *word);
            traps_confirmed_ = traps_at_look_;
        }
        if (const auto before = ValueTracker::reconcile(watched, suspect.found)) report(suspect, *before);
    }
}

void UnseenFinder::report(const Suspect& suspect, const KnownBytes& before) {
    const WatchedRange& watched = *suspect.watched;
    const KnownBytes& after = suspect.found;
    const Range changed = before.hull(after.differences(before));
    const expr::Place part =
        member_touched(watched.place, changed, before.view(changed), after.view(changed));
    Hit values;
    set_values(values, part, before.view(part.range), after.view(part.range));
    // Only the neighbours of a bit-field may have changed.
    if (is_known(values.new_value) && values.old_value == values.new_value) return;
    output_.unseen({settings_.watches[watched.watch], part.path, values.old_value, values.new_value,
                    suspect.time_ns, suspect.pid, values.old_text, values.new_text});
}

}  // namespace trapline::resolve
