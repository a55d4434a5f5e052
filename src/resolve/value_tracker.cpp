#include "resolve/value_tracker.hpp"

#include "os/clock.hpp"

namespace trapline::resolve {
namespace {

void set_word(KnownBytes& bytes, Address slot, std::uint64_t word) {
    bytes.set(arch::word_around(slot).begin, std::as_bytes(std::span(&word, 1)));
}

std::optional<SharedPlace> place_in(const os::Mapping& mapping, Range range) {
    if (!mapping.shared) return {};
    return SharedPlace{mapping.device, mapping.inode, mapping.path.starts_with("/SYSV"),
                       static_cast<std::uint64_t>(mapping.offset) + (range.begin - mapping.range.begin)};
}

}  // namespace

ValueTracker::ValueTracker(const Settings& settings, Clock clock)
    : settings_(settings), clock_(std::move(clock)) {}

/// Its bytes have the addresses of this range, until it is asked for through another.
ValueTracker::History& ValueTracker::history_of(const WatchedRange& watched) noexcept {
    History& history = *watched.value.history_;
    history.bytes.range = watched.value.range_;
    return history;
}

void ValueTracker::track(WatchedRange& watched, Range part) {
    watched.value = {};
    watched.value.range_ = part;
}

void ValueTracker::read_unknown(const RangeSet& ranges, Memory& memory) {
    for (const auto& watched : ranges.in_registers()) {
        const KnownBytes& seen = history_of(*watched).bytes;
        if (watched->role == WatchedRange::Role::data && seen.known == 0 && !seen.range.empty())
            read_again(*watched, memory);
    }
}

void ValueTracker::read_while_running(const RangeSet& ranges, Memory& memory) const {
    for (const auto& watched : ranges.in_registers())
        if (!watched->is_in_kernel()) history_of(*watched).bytes.known = 0;
    read_unknown(ranges, memory);
    for (const auto& watched : ranges.in_registers()) {
        History& history = history_of(*watched);
        history = {.bytes = history.bytes, .read_late = history.bytes.known, .read_late_ns = clock_()};
    }
}

void ValueTracker::forget(const RangeSet& ranges, Range part) {
    for (const auto& watched : ranges.in_registers()) {
        History& history = history_of(*watched);
        history.bytes.known &= ~history.bytes.mask(part);
        history.ahead = {};
    }
}

void ValueTracker::forget_private_memory(const RangeSet& ranges) {
    for (const auto& watched : ranges.in_registers())
        if (!watched->is_in_kernel() && !watched->value.place_) history_of(*watched).bytes.known = 0;
}

void ValueTracker::inherit(WatchedRange& copy) {
    if (copy.value.place_) return;
    const History& parent = history_of(copy);
    const auto own = std::make_shared<History>(History{.bytes = parent.bytes,
                                                       .is_stale = parent.is_stale,
                                                       .unconfirmed = parent.unconfirmed,
                                                       .read_late = parent.read_late,
                                                       .read_late_ns = parent.read_late_ns});
    if (copy.filtered) own->bytes.known = 0;
    copy.value.inherited_from_ = std::exchange(copy.value.history_, own);
}

void ValueTracker::share_with_parent(const RangeSet& ranges) {
    for (const auto& watched : ranges.in_registers()) {
        const auto parent = std::exchange(watched->value.inherited_from_, {}).lock();
        if (!parent) continue;
        parent->is_borrowed = true;
        watched->value.history_ = parent;
    }
}

void ValueTracker::separate_from_parent(const RangeSet& ranges) {
    for (const auto& watched : ranges.in_registers()) watched->value.inherited_from_.reset();
}

void ValueTracker::note_missing_page(const RangeSet& ranges, Range page) {
    ranges.for_each_in_registers(Tid(), [&](const auto& watched) {
        const TrackedValue& value = watched->value;
        if (value.place_ || !value.range_.overlaps(page)) return;
        // Discarded or not, anonymous memory that held zeros holds them again.
        History& history = history_of(*watched);
        const KnownBytes zeros{value.range_, history.bytes.mask(page)};
        history.is_stale |= value.is_from_file_ || history.bytes.differences(zeros) != 0;
    });
}

void ValueTracker::note_mappings(const RangeSet& ranges, std::span<const os::Mapping> mappings,
                                 bool are_new) {
    for (const auto& watched : ranges.in_registers()) {
        TrackedValue& value = watched->value;
        const auto mapping = std::ranges::find_if(
            mappings, [&](const os::Mapping& each) { return each.range.overlaps(value.range_); });
        if (watched->role != WatchedRange::Role::data || mapping == mappings.end()) continue;
        value.knows_mapping_ = true;
        value.is_from_file_ = mapping->inode != 0;
        const auto place = place_in(*mapping, value.range_);
        if (place == value.place_) continue;
        // The old history stays with the processes that still have the old memory.
        if (value.place_) value.history_ = std::make_shared<History>(History{.bytes = value.bytes()});
        value.history_->is_stale |= are_new;
        move_to(*watched, place, ranges);
    }
}

void ValueTracker::move_to(WatchedRange& watched, const std::optional<SharedPlace>& place,
                           const RangeSet& ranges) {
    TrackedValue& value = watched.value;
    value.place_ = place;
    value.inherited_from_.reset();
    if (!place) return;
    if (shared_.size() > 2 * shared_in_use_) {
        std::erase_if(shared_, [](const auto& entry) { return entry.second.expired(); });
        shared_in_use_ = shared_.size();
    }
    std::weak_ptr<History>& entry = shared_[{watched.watch, *place, value.range_.size()}];
    const auto known = entry.lock();
    // Two ranges at one address get the same traps, and each write must count once.
    const auto gets_same_traps = [&](const auto& other) {
        return other->value.history_ == known && other->value.range_ == value.range_;
    };
    if (!known)
        entry = value.history_;
    else if (std::ranges::none_of(ranges.in_registers(), gets_same_traps))
        value.history_ = known;
}

std::optional<std::uint64_t> ValueTracker::retract_late_read(WatchedRange& watched, std::uint64_t time_ns) {
    History& history = history_of(watched);
    const KnownBytes::Mask late = std::exchange(history.read_late, 0);
    if (late == 0 || time_ns >= history.read_late_ns + trap_latency_ns) return {};
    history.bytes.known &= ~late;
    return history.read_late_ns;
}

std::optional<std::uint64_t> ValueTracker::retract_found_change(WatchedRange& watched,
                                                                const Transition::Evidence& write,
                                                                const Accessor& writer) {
    History& history = history_of(watched);
    TrackedValue::Ahead& ahead = history.ahead;
    if (ahead.before.known == 0) return {};
    const KnownBytes::Mask overlap =
        ahead.before.known & Transition::bytes_touched(history.bytes.range, write);
    KnownBytes left{history.bytes.range};
    if (write.word) set_word(left, write.slot.range.begin, *write.word);
    const bool explains = overlap != 0 && writer.tid != ahead.finder &&
                          writer.time_ns < ahead.time_ns + rival_wait_ns &&
                          (left.differences(history.bytes) & overlap) == 0;
    if (explains) history.bytes.take(ahead.before, overlap);
    ahead.before.known &= ~overlap;
    return explains ? std::optional(ahead.time_ns) : std::nullopt;
}

bool ValueTracker::is_contested(const WatchedRange& watched, const ProcessView& process) {
    return watched.is_in_kernel() || process.has_other_threads || watched.value.place_ ||
           history_of(watched).is_borrowed;
}

bool ValueTracker::misses_writers(const WatchedRange& watched, const ProcessView& process) const noexcept {
    if (watched.is_in_kernel()) return settings_.some_cpus_only || !settings_.whole_machine;
    return settings_.some_cpus_only || settings_.exclude_user || process.has_unwatched_threads;
}

bool ValueTracker::may_miss_writes(const WatchedRange& watched, const ProcessView& process) const noexcept {
    return misses_writers(watched, process) || watched.value.place_ || !sees_syscalls(watched, process);
}

bool ValueTracker::is_beyond_doubt(const WatchedRange& watched, const ProcessView& process) const {
    const History& history = history_of(watched);
    return !is_contested(watched, process) && !may_miss_writes(watched, process) && !watched.filtered &&
           !history.is_stale && history.read_late == 0 && history.unconfirmed == 0 &&
           history.bytes.range == watched.place.range &&
           history.bytes.known == history.bytes.mask(history.bytes.range) &&
           watched.value.inherited_from_.expired();
}

void ValueTracker::start(WatchedRange& watched, Transition& transition, const capture::FiredSlot& fired,
                         capture::Timing timing, std::uint64_t time_ns) const {
    History& history = history_of(watched);
    // What was seen last says nothing about memory that the rest of the machine writes unwatched.
    const bool is_unwatched =
        watched.is_in_kernel() && (settings_.some_cpus_only || !settings_.whole_machine);
    if (std::exchange(history.is_stale, false) || is_unwatched) history.bytes.known = 0;
    // After the access, the previous word is that of a filter, which knows only the process's own writes.
    const bool was_read = timing != capture::Timing::after;
    KnownBytes previous{history.bytes.range};
    if (fired.previous_word && (was_read || !watched.value.place_))
        set_word(previous, fired.address, *fired.previous_word);
    history.bytes.take(previous, previous.known);
    history.read_late &= ~previous.known;

    KnownBytes seen = history.bytes;
    if (time_ns < history.read_late_ns + trap_latency_ns) seen.known &= ~history.read_late;
    transition.start(seen, was_read ? previous.known : 0);
}

ValueTracker::Rivalry ValueTracker::note_write(WatchedRange& watched, const Transition& transition,
                                               const Accessor& writer, bool continues) {
    History& history = history_of(watched);
    const bool follows_rival = history.writes != 0 && history.writer != writer.tid;
    if (follows_rival) history.rival_write_ns = history.write_ns;
    if (!continues) history.rival_written = follows_rival ? history.written : 0;
    if (transition.contradicted() != 0 && writer.time_ns < history.rival_write_ns + rival_wait_ns)
        history.racing_until_ns = writer.time_ns + rival_wait_ns;

    // If one of two traps has read the other's value, then both show the same.
    const KnownBytes& after = transition.after();
    const KnownBytes::Mask both = history.rival_written & transition.touched() & after.known;
    const bool repeats_rival = both != 0 && (after.differences(transition.last_seen()) & both) == 0;
    const bool overlaps = repeats_rival || (continues && follows_rival) || transition.was_overwritten() ||
                          transition.contradicted() != 0;
    const bool was_overwriting = writer.time_ns < history.overwriting_until_ns;
    const bool overwrites = overlaps && may_be_reordered(history.rival_write_ns, writer);
    if (overwrites) history.overwriting_until_ns = writer.time_ns + rival_wait_ns;

    ++history.writes;
    history.writer = writer.tid;
    history.write_ns = writer.time_ns;
    history.written = transition.touched();
    return {follows_rival, overwrites && !was_overwriting};
}

void ValueTracker::read_late(WatchedRange& watched, Transition& transition, Memory& memory) const {
    History& history = history_of(watched);
    history.read_late |= transition.complete_from(KnownBytes::read(memory, watched.value.range()));
    history.read_late_ns = clock_();
}

void ValueTracker::commit(WatchedRange& watched, const Transition& transition,
                          const ProcessView& process) const {
    History& history = history_of(watched);
    KnownBytes& seen = history.bytes;
    // A reader's trap can arrive after that of a later write.
    const bool is_contested_read = transition.access() == Access::read && is_contested(watched, process);
    const KnownBytes::Mask new_to_us = transition.after().known & ~seen.known;
    seen.take(transition.after(), (is_contested_read ? 0 : transition.touched()) | new_to_us);
    seen.known &= ~transition.guessed();
    if (transition.access() == Access::read) return;
    history.unconfirmed &= ~transition.touched();
    if (may_miss_writes(watched, process))
        history.unconfirmed |= transition.assumed_after() & transition.touched();
    if (process.knows_of_vfork) return;
    if (const auto parent = watched.value.inherited_from_.lock())
        parent->bytes.known &= ~transition.touched();
}

void ValueTracker::confirm(WatchedRange& watched, KnownBytes::Mask bytes) noexcept {
    history_of(watched).unconfirmed &= ~bytes;
}

bool ValueTracker::has_recent_rival(const History& history, const Accessor& accessor) noexcept {
    const std::uint64_t rival_ns = history.writer == accessor.tid ? history.rival_write_ns : history.write_ns;
    return rival_ns != 0 && accessor.time_ns < rival_ns + rival_wait_ns;
}

bool ValueTracker::accept_found_change(WatchedRange& watched, const Transition& transition,
                                       const Accessor& finder, const ProcessView& process) {
    History& history = history_of(watched);
    const KnownBytes::Mask changed = transition.changed_unseen();
    const bool has_rival = has_recent_rival(history, finder);
    // A thread that runs on may have read the word before the write of a rival whose trap is earlier.
    if (changed == 0 || (has_rival && !finder.stopped)) return false;
    const bool only_reads = transition.access() == Access::read;
    history.bytes.take(transition.after(), changed & ~transition.guessed());
    // What wrote those bytes may have written the others too.
    if (!is_contested(watched, process)) history.bytes.known &= ~transition.assumed_after();
    expect_rival(history, transition.last_seen(), only_reads ? changed : transition.changed_beside(), finder);
    return !has_rival;
}

void ValueTracker::expect_rival(History& history, const KnownBytes& before, KnownBytes::Mask changed,
                                const Accessor& finder) noexcept {
    TrackedValue::Ahead& ahead = history.ahead;
    if (finder.time_ns >= ahead.time_ns + rival_wait_ns) ahead.before.known = 0;
    ahead.before.take(before, changed);
    ahead.finder = finder.tid;
    ahead.time_ns = finder.time_ns;
}

void ValueTracker::note_resumed(WatchedRange& watched, const Accessor& accessor, std::uint64_t now_ns) {
    History& history = history_of(watched);
    for (std::uint64_t* event_ns : {&history.write_ns, &history.ahead.time_ns})
        if (*event_ns == accessor.time_ns) *event_ns = now_ns;
    for (std::uint64_t* until_ns : {&history.racing_until_ns, &history.overwriting_until_ns})
        if (*until_ns == accessor.time_ns + rival_wait_ns) *until_ns = now_ns + rival_wait_ns;
}

bool ValueTracker::is_approximate(const WatchedRange& watched, const Transition& transition,
                                  KnownBytes::Mask part, const Accessor& accessor,
                                  const ProcessView& process) const {
    const History& history = history_of(watched);
    if ((transition.changed_beside() & part) != 0 && has_recent_rival(history, accessor)) return true;
    const Trust trust = transition.trust();
    if (trust == Trust::certain || trust == Trust::doubtful) return trust == Trust::doubtful;
    if (accessor.time_ns < history.racing_until_ns) return true;
    if (trust == Trust::corroborated) return false;
    // A process that is not watched writes it too, and may have done so just now.
    if (misses_writers(watched, process) || (watched.value.place_ && transition.contradicted() != 0))
        return true;
    if (trust == Trust::read && transition.access() != Access::read)
        return accessor.time_ns < history.overwriting_until_ns;
    const std::uint64_t rival_ns = history.writer == accessor.tid ? history.rival_write_ns : history.write_ns;
    return may_be_reordered(rival_ns, accessor);
}

std::optional<std::uint64_t> ValueTracker::retractable_until(const WatchedRange& watched,
                                                             const Transition& transition) {
    const History& history = history_of(watched);
    if (history.read_late == 0 || transition.trust() != Trust::doubtful) return {};
    return history.read_late_ns + trap_latency_ns;
}

bool ValueTracker::may_be_reordered(std::uint64_t earlier_ns, const Accessor& later) noexcept {
    // A thread that is traced can lose its processor between the write and the stop.
    return earlier_ns != 0 && later.time_ns < earlier_ns + (later.stopped ? rival_wait_ns : trap_latency_ns);
}

std::optional<KnownBytes> ValueTracker::note_word(WatchedRange& watched, const capture::FiredSlot& fired,
                                                  const Accessor& finder) {
    History& history = history_of(watched);
    if (fired.previous_word && !watched.value.place_)
        set_word(history.bytes, fired.address, *fired.previous_word);
    const KnownBytes before = history.bytes;
    if (std::exchange(history.is_stale, false)) history.bytes.known = 0;
    if (fired.word) set_word(history.bytes, fired.address, *fired.word);
    const KnownBytes::Mask changed = history.bytes.differences(before);
    if (changed == 0) return {};
    expect_rival(history, before, changed, finder);
    const bool was_reliable = (history.read_late & changed) == 0 && !has_recent_rival(history, finder);
    return was_reliable ? std::optional(before) : std::nullopt;
}

void ValueTracker::note_exact_write(WatchedRange& watched, const KnownBytes& left, const Accessor& writer) {
    History& history = history_of(watched);
    if (std::exchange(history.is_stale, false)) history.bytes.known = 0;
    history.bytes.take(left, left.known);
    history.unconfirmed &= ~left.known;
    history.read_late &= ~left.known;
    history.ahead.before.known &= ~left.known;
    if (history.writes++ != 0 && history.writer != writer.tid) history.rival_write_ns = history.write_ns;
    history.writer = writer.tid;
    history.write_ns = writer.time_ns;
    history.written = left.known;
}

void ValueTracker::read_again(WatchedRange& watched, Memory& memory) {
    History& history = history_of(watched);
    history.bytes = KnownBytes::read(memory, watched.value.range());
    history.is_stale = false;
    history.read_late = history.unconfirmed = 0;
    history.ahead = {};
}

void ValueTracker::note_skipped_writes(WatchedRange& watched, std::uint64_t word) {
    set_word(history_of(watched).bytes, watched.slots.front().range.begin, word);
}

std::optional<KnownBytes> ValueTracker::reconcile(WatchedRange& watched, const KnownBytes& found) {
    History& history = history_of(watched);
    const KnownBytes before = history.bytes;
    // The last value seen may simply be wrong if it was read late, or if two threads wrote so nearly at once
    // that their traps may have come in the other order.
    const bool was_reliable =
        history.read_late == 0 &&
        (history.rival_write_ns == 0 || history.write_ns > history.rival_write_ns + 2 * rival_wait_ns);
    history.bytes.take(found, history.is_stale ? ~KnownBytes::Mask{0} : found.known);
    history.is_stale = false;
    history.read_late = history.unconfirmed = 0;
    history.rival_write_ns = 0;
    return was_reliable && found.differences(before) != 0 ? std::optional(before) : std::nullopt;
}

}  // namespace trapline::resolve
