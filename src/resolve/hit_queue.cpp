#include "resolve/hit_queue.hpp"

#include "arch/thread_state.hpp"
#include "os/clock.hpp"

namespace trapline::resolve {
namespace {

/// How long after one trap of an instruction we wait for another. A string instruction can be preempted.
constexpr std::uint64_t sibling_wait_ns = 10 * os::millisecond;
constexpr std::uint64_t repeat_wait_ns = 1000 * os::millisecond;

constexpr std::size_t most_pending = 8192;

unsigned slot_bit(const WatchedRange& watched, Address slot) {
    const auto found =
        std::ranges::find(watched.slots, slot, [](const auto& own) { return own.range.begin; });
    return found == watched.slots.end() ? 0 : 1U << (found - watched.slots.begin());
}

/// The slots of `watched` that an access to `range` fires.
unsigned slots_in(const WatchedRange& watched, Range range) {
    unsigned bits = 0;
    for (std::size_t i = 0; i < watched.slots.size(); ++i)
        bits |= watched.slots[i].range.overlaps(range) ? 1U << i : 0;
    return bits;
}

bool has_left(const arch::Repeat& repeat, Range range) {
    return repeat.finished ||
           (repeat.downwards ? repeat.position <= range.begin : repeat.position >= range.end);
}

bool has_more_to_do(const PendingHit& pending) {
    return pending.repeat && !has_left(*pending.repeat, pending.watched->value.range());
}

bool is_on(const PendingHit& pending, const WatchedRange& watched) {
    return pending.watched->value.shares_history_with(watched.value);
}

std::optional<std::uint64_t> countdown_of(const capture::MemoryAccess& record) {
    return record.kernel ? record.kernel->countdown : std::nullopt;
}

/// Does `trap` come from a later element of the string instruction of `pending`?
bool is_next_element(const PendingHit& pending, const DecodedTrap& trap) {
    const arch::Registers& registers = trap.access.record.accessing_registers();
    const auto countdown = countdown_of(trap.access.record);
    if (countdown && countdown < pending.countdown && pending.registers == registers) return true;
    const arch::Effect* effect = trap.evidence.effect;
    if (effect == nullptr) return arch::continues_string_instruction(pending.registers, registers);
    if (!effect->repeat || !pending.repeat || pending.hit.ip != effect->instruction) return false;
    const arch::Repeat& earlier = *pending.repeat;
    const arch::Repeat& later = *effect->repeat;
    return !earlier.finished && earlier.limit == later.limit &&
           (later.downwards ? later.position < earlier.position : later.position > earlier.position);
}

}  // namespace

PendingHit* HitQueue::find_continued(const DecodedTrap& trap, const WatchedRange& watched) {
    const auto found = std::ranges::find_if(open_, [&](const PendingHit* pending) {
        return pending->watched.get() == &watched && pending->hit.tid == trap.access.event.tid;
    });
    if (found == open_.end()) return nullptr;
    PendingHit* pending = *found;
    open_.erase(found);
    pending->open = false;
    const bool is_another_slot = pending->registers == trap.access.record.accessing_registers() &&
                                 (pending->slots_fired & slot_bit(watched, trap.fired.address)) == 0;
    if (is_another_slot) return pending;
    pending->slots_fired = 0;
    return is_next_element(*pending, trap) ? pending : nullptr;
}

PendingHit& HitQueue::push(const std::shared_ptr<WatchedRange>& watched, bool keep) {
    if (spare_.empty()) spare_.push_back(std::make_unique<PendingHit>());
    PendingHit& pending = *queue_.emplace_back(std::move(spare_.back()));
    spare_.pop_back();
    if (pending.watched != watched) pending.watched = watched;
    pending.verdict.reset();
    pending.shown_from_new.clear();
    pending.unseen.reset();
    pending.reported = pending.unseen_bytes = 0;
    pending.unconfirmed = 0;
    pending.repeats = {};
    pending.keep = keep;
    pending.due_ns = 0;
    pending.open = false;
    pending.slots_fired = 0;
    return pending;
}

bool HitQueue::note_trap(PendingHit& pending, const DecodedTrap& trap) {
    const WatchedRange& watched = *pending.watched;
    const arch::Effect* effect = trap.evidence.effect;
    pending.hit.tid = trap.access.event.tid;
    pending.hit.time_ns = trap.access.event.time_ns;
    pending.registers = trap.access.record.accessing_registers();
    pending.repeat = effect != nullptr ? effect->repeat : std::nullopt;
    pending.countdown = countdown_of(trap.access.record);
    pending.slots_fired |= slot_bit(watched, trap.fired.address);
    if (pending.transition.touched() == 0) return false;

    const Range whole = watched.value.range();
    const bool repeats_on = pending.repeat && (!has_left(*pending.repeat, whole) ||
                                               !has_left(*pending.repeat, trap.evidence.slot.range));
    const bool exact_span = effect != nullptr && effect->touched && !effect->sparse;
    const unsigned expected = slots_in(watched, exact_span ? *effect->touched : whole);
    // An instruction that we do not know may be a string instruction.
    pending.open = repeats_on || effect == nullptr || (expected & ~pending.slots_fired) != 0;
    if (pending.open) open_.push_back(&pending);
    return repeats_on;
}

void HitQueue::retract_value(const WatchedRange& watched, std::uint64_t read_ns) {
    const auto found = std::find_if(queue_.rbegin(), queue_.rend(), [&](const auto& pending) {
        return is_on(*pending, watched) && pending->hit.time_ns < read_ns && writes(pending->hit.access);
    });
    if (found == queue_.rend() || (*found)->transition.trust() != Trust::doubtful) return;
    (*found)->hit.new_value = {};
    (*found)->hit.new_text.clear();
}

void HitQueue::retract_found_change(const WatchedRange& watched, KnownBytes::Mask explained,
                                    std::uint64_t found_ns) {
    for (auto entry = queue_.rbegin(); entry != queue_.rend(); ++entry) {
        PendingHit* pending = entry->get();
        if (!is_on(*pending, watched)) continue;
        if (pending->resumed_ns + ValueTracker::rival_wait_ns < found_ns) return;
        if ((pending->unseen_bytes & explained) != 0) pending->unseen.reset();
        const KnownBytes::Mask beside = pending->reported & ~pending->transition.touched();
        pending->hit.approximate |= (beside & explained) != 0;
    }
}

void HitQueue::mark_overwritten_hits(const WatchedRange& watched) {
    for (const auto& pending : queue_)
        pending->hit.approximate |= is_on(*pending, watched) && pending->transition.trust() == Trust::read;
}

void HitQueue::confirm(std::uint64_t id) noexcept {
    for (const auto& pending : queue_)
        if (pending->unconfirmed == id) pending->unconfirmed = 0;
}

void HitQueue::mark_racing_hits(const PendingHit& pending, const ValueTracker::Accessor& writer) {
    const bool caught = pending.transition.contradicted() != 0;
    for (auto entry = queue_.rbegin(); entry != queue_.rend(); ++entry) {
        PendingHit* earlier = entry->get();
        if (earlier == &pending || !is_on(*earlier, *pending.watched)) continue;
        // Older hits were checked when this thread's previous write arrived.
        if (earlier->hit.tid == writer.tid) return;
        if (!caught && !ValueTracker::may_be_reordered(earlier->resumed_ns, writer)) return;
        const Transition& transition = earlier->transition;
        const Trust trust = transition.trust();
        const bool needs_order =
            trust == Trust::computed || (trust == Trust::read && transition.access() == Access::read);
        earlier->hit.approximate |= needs_order || (caught && trust != Trust::certain);
        if (caught && (earlier->unseen_bytes & pending.transition.touched()) != 0) earlier->unseen.reset();
    }
}

void HitQueue::close_overdue(std::uint64_t time_ns) {
    std::erase_if(open_, [&](PendingHit* pending) {
        pending->open =
            time_ns < pending->resumed_ns + (has_more_to_do(*pending) ? repeat_wait_ns : sibling_wait_ns);
        return !pending->open;
    });
}

void HitQueue::close_finished() {
    std::erase_if(open_, [](PendingHit* pending) {
        pending->open = has_more_to_do(*pending);
        return !pending->open;
    });
}

void HitQueue::close_all() {
    for (PendingHit* pending : open_) pending->open = false;
    open_.clear();
}

void HitQueue::pass_on(PendingHit& pending) {
    if (pending.unseen) output_.unseen(std::move(*pending.unseen));
    if (!pending.verdict) return;
    Hit& hit = pending.hit;
    if (hit.approximate || pending.unconfirmed != 0) {
        pending.verdict = pending.verdict_if_approximate;
        for (const std::size_t i : pending.shown_from_new) {
            hit.show[i].second = {};
            if (i < hit.show_texts.size()) hit.show_texts[i].clear();
        }
        hit.approximate = is_known(hit.new_value);
    }
    output_.hit(hit, *pending.verdict, pending.keep || keep_all_, pending.repeats);
}

void HitQueue::release(std::uint64_t time_ns) {
    while (!queue_.empty()) {
        PendingHit& pending = *queue_.front();
        if (queue_.size() < most_pending && (pending.open || pending.due_ns > time_ns)) return;
        if (pending.open) std::erase(open_, &pending);
        pass_on(pending);
        spare_.push_back(std::move(queue_.front()));
        queue_.pop_front();
    }
}

}  // namespace trapline::resolve
