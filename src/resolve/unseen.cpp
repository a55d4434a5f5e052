#include "resolve/unseen.hpp"

#include "resolve/hit_fields.hpp"

namespace trapline::resolve {
namespace {

bool is_in_registers(const WatchedRange& watched, const RangeSet& ranges) {
    bool found = false;
    ranges.for_each_in_registers(watched.owner, [&](const auto& each) { found |= each.get() == &watched; });
    return found;
}

bool has_value(const WatchedRange& watched) {
    return watched.role == WatchedRange::Role::data && !watched.value.range().empty();
}

bool is_news(const KnownBytes& found, const KnownBytes& seen) {
    return found.differences(seen) != 0 || (found.known & ~seen.known) != 0;
}

}  // namespace

void UnseenFinder::look(std::span<const ProcessView> processes) {
    suspects_.clear();
    for (const ProcessView& process : processes) {
        for (const auto& watched : process.ranges.in_registers()) {
            const KnownBytes seen = watched->value.bytes();
            if (!has_value(*watched)) continue;
            // A frame that was left by a jump holds anything, and other processes write the kernel's memory.
            if (watched->call || watched->is_in_kernel()) continue;
            if (watched->filtered) traps_at_look_ = skipped_.trap_count();
            const KnownBytes found = KnownBytes::read(process.memory, seen.range);
            if (watched->filtered || is_news(found, seen))
                suspects_.push_back({process.pid, watched, found, watched->value.writes(), values_.now_ns()});
        }
    }
}

bool UnseenFinder::suspects_any() const noexcept {
    return std::ranges::any_of(
        suspects_, [](const Suspect& each) { return each.watched->value.writes() == each.writes; });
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
        reconcile(watched, suspect.found, suspect.time_ns, suspect.pid);
    }
}

bool UnseenFinder::differs(const ProcessView& process) {
    return std::ranges::any_of(process.ranges.in_registers(), [&](const auto& watched) {
        const KnownBytes seen = watched->value.bytes();
        return has_value(*watched) && is_news(KnownBytes::read(process.memory, seen.range), seen);
    });
}

void UnseenFinder::settle(const ProcessView& process) {
    for (const auto& watched : process.ranges.in_registers())
        if (has_value(*watched))
            reconcile(*watched, KnownBytes::read(process.memory, watched->value.range()), values_.now_ns(),
                      process.pid);
}

void UnseenFinder::reconcile(WatchedRange& watched, const KnownBytes& found, std::uint64_t time_ns, Pid pid) {
    const auto before = ValueTracker::reconcile(watched, found);
    if (!before || watched.outlived) return;
    if (auto change =
            describe_change(settings_, watched, *before, found, found.differences(*before), time_ns, pid))
        output_.unseen(std::move(*change));
}

std::optional<Unseen> describe_change(const Settings& settings, const WatchedRange& watched,
                                      const KnownBytes& before, const KnownBytes& after,
                                      KnownBytes::Mask changed, std::uint64_t time_ns, Pid pid) {
    const Range hull = before.hull(changed);
    const expr::Place part = member_touched(watched.place, hull, before.view(hull), after.view(hull));
    Hit values;
    set_values(values, part, before.view(part.range), after.view(part.range));
    // Only the neighbours of a bit-field may have changed.
    if (is_known(values.new_value) && values.old_value == values.new_value) return {};
    return Unseen{settings.watches[watched.watch],
                  part.path,
                  values.old_value,
                  values.new_value,
                  time_ns,
                  pid,
                  values.old_text,
                  values.new_text};
}

}  // namespace trapline::resolve
