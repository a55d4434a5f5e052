#include "resolve/repeated_traps.hpp"

#include "base/frame_pool.hpp"
#include "debuginfo/types/type.hpp"
#include "resolve/hit_fields.hpp"

namespace trapline::resolve {
namespace {

std::uint64_t number_in(const std::byte* bytes, std::size_t size) noexcept {
    std::uint64_t number = 0;
    size == sizeof number ? std::memcpy(&number, bytes, sizeof number) : std::memcpy(&number, bytes, size);
    return number;
}

/// What the instruction leaves in `range`, which held `old`.
std::optional<std::uint64_t> result_of(const arch::Effect& effect, Range range, std::uint64_t old) noexcept {
    if (effect.update) return effect.update.apply(old, range.size());
    const bool is_known = effect.before.known == 0 && effect.after.address == range.begin &&
                          std::countr_one(effect.after.known) >= static_cast<int>(range.size());
    return is_known ? std::optional(number_in(effect.after.bytes.data(), range.size())) : std::nullopt;
}

}  // namespace

bool RepeatedTraps::is_plain(const DecodedTrap& trap) const {
    const capture::MemoryAccess& record = trap.access.record;
    const arch::Effect* effect = trap.evidence.effect;
    const WatchedRange& watched = **trap.ranges.front();
    return trap.ranges.size() == 1 && effect != nullptr && effect->touched == watched.place.range &&
           !effect->sparse && !effect->sp_before_jump && !record.stopped && !record.kernel &&
           record.timing == capture::Timing::after && trap.fired.word && !trap.fired.previous_word &&
           watched.access == Access::write && watched.slots.size() == 1 && !watched.call &&
           !watched.displaced && values_.is_beyond_doubt(watched, trap.access.process);
}

RepeatedTraps::Row& RepeatedTraps::row_for(const arch::Registers& registers) {
    constexpr int bits = 8;
    constexpr std::uint64_t spreading_factor = 0x9e3779b97f4a7c15;
    if (table_.empty()) table_.resize(1 << bits);
    return table_[(registers.ip() + (registers.sp() << 16)) * spreading_factor >> (64 - bits)];
}

bool RepeatedTraps::take(const DecodedTrap& trap) {
    if (table_.empty() || !is_plain(trap)) return false;
    const capture::Event& event = trap.access.event;
    const capture::MemoryAccess& record = trap.access.record;
    const std::shared_ptr<WatchedRange>& watched = *trap.ranges.front();
    const auto& places = row_for(record.registers).places;
    const auto* place = std::ranges::find_if(places, [&access = trap.access, &watched](const Place& each) {
        const Kind* kind = each.kind.get();
        return kind != nullptr && kind->inputs.are_same(access.record.registers, access.stack) &&
               kind->watched == watched && kind->layout == access.process.space.layout() &&
               kind->hit.tid == access.event.tid && kind->hit.comm == access.record.comm;
    });
    if (place == places.end()) return false;

    Kind& kind = *place->kind;
    const Range range = watched->place.range;
    const std::uint64_t old = number_in(watched->value.bytes().bytes.data(), range.size());
    const std::uint64_t after = *trap.fired.word & bits_of(range);
    if (result_of(*trap.evidence.effect, range, old) != after >> kind.value.bits_below) return false;
    ValueTracker::note_exact_write(*watched,
                                   KnownBytes::of_word(range, arch::word_around(range.begin).begin, after),
                                   {event.tid, event.time_ns});
    if (kind.last)
        kind.earlier.add(kind.value, kind.last->before, kind.last->after);
    else
        in_use_.push_back(&kind);
    kind.last = {event.time_ns, record.cpu, old << kind.value.bits_below, after};
    return true;
}

void RepeatedTraps::learn(const DecodedTrap& trap, const Hit& hit) {
    if (!is_plain(trap)) return;
    const capture::MemoryAccess& record = trap.access.record;
    Row& row = row_for(record.registers);
    auto* const place = std::ranges::find(row.places, hit.stack.identity(),
                                          [](const Place& each) { return each.stack.identity(); });
    if (place == row.places.end()) {
        row.places[row.oldest++ % row.places.size()] = {hit.stack};
        return;
    }
    if (std::exchange(place->has_been_tried, true) && !place->kind) return;

    debuginfo::AddressSpace& space = trap.access.process.space;
    const std::shared_ptr<WatchedRange>& watched = *trap.ranges.front();
    const ValueInWord value = ValueInWord::of(watched->place);
    const bool has_same_sum = value.kind == ValueInWord::Kind::opaque
                                  ? watched->place.type && watched->place.type->is_pointer()
                                  : value.kind != ValueInWord::Kind::intricate;
    auto inputs = stacks_.inputs_of(space, record.registers, {record.stack.address, record.stack.bytes});
    // Code that has no file can change its rules and its names.
    const auto is_volatile = [&](const Frame& frame) {
        return frame.address && space.is_volatile(*frame.address);
    };
    if (inputs && has_same_sum && std::ranges::none_of(FrameView(hit.stack), is_volatile))
        place->kind = std::make_unique<Kind>(Kind{hit, watched, value, space.layout(), std::move(*inputs)});
}

void RepeatedTraps::pass_on(HitQueue& queue) {
    std::ranges::sort(in_use_, {}, [](const Kind* kind) { return kind->last->time_ns; });
    for (Kind* kind : in_use_) {
        const Write last = *std::exchange(kind->last, {});
        const expr::Place& place = kind->watched->place;
        const Address word = arch::word_around(place.range.begin).begin;
        PendingHit& pending = queue.push(kind->watched, true);
        pending.transition.start({place.range});
        pending.resumed_ns = last.time_ns;
        pending.repeats = std::exchange(kind->earlier, {}).repeats(kind->value);
        pending.verdict = pending.verdict_if_approximate = select::Verdict::holds;
        pending.hit = kind->hit;
        pending.hit.time_ns = last.time_ns;
        pending.hit.cpu = last.cpu;
        set_values(pending.hit, place, KnownBytes::of_word(place.range, word, last.before).view(place.range),
                   KnownBytes::of_word(place.range, word, last.after).view(place.range));
    }
    in_use_.clear();
}

}  // namespace trapline::resolve
