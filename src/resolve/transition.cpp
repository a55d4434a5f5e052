#include "resolve/transition.hpp"

namespace trapline::resolve {
namespace {

KnownBytes bytes_of(Range range, const arch::Patch& patch) {
    KnownBytes bytes{range};
    if (patch.known == 0) return bytes;
    bytes.set(patch.address, patch.bytes);
    if (patch.address >= range.begin + KnownBytes::capacity ||
        patch.address + arch::Patch::capacity <= range.begin)
        return KnownBytes{range};
    bytes.known &= patch.address >= range.begin ? patch.known << (patch.address - range.begin)
                                                : patch.known >> (range.begin - patch.address);
    return bytes;
}

KnownBytes bytes_of(Range range, Address address, std::uint64_t value, std::size_t size) {
    KnownBytes bytes{range};
    bytes.set(address, std::as_bytes(std::span(&value, 1)).first(size));
    return bytes;
}

/// The bytes that a string instruction has done so far, as far as we can tell.
Range span_done(const arch::Repeat& repeat) {
    if (repeat.downwards) return {repeat.position, repeat.start.value_or(~Address{0})};
    return {repeat.start.value_or(0), repeat.position};
}

/// Nothing unless all bytes of the operand are known, and fit a number.
std::optional<std::uint64_t> operand_in(const KnownBytes& bytes, const arch::Effect& effect) {
    const auto operand = effect.touched ? bytes.view(*effect.touched) : std::span<const std::byte>();
    if (operand.empty() || operand.size() > sizeof(std::uint64_t)) return {};
    std::uint64_t number = 0;
    std::memcpy(&number, operand.data(), operand.size());
    return number;
}

}  // namespace

void Transition::start(const KnownBytes& last_seen, Mask verified) noexcept {
    last_seen_ = before_ = after_ = last_seen;
    found_ = {last_seen.range};
    access_.reset();
    verified_ = verified;
    touched_ = contradicted_ = certain_ = computed_ = read_ = guessed_ = late_ = 0;
    is_reversible_ = false;
}

Transition::Mask Transition::bytes_touched(Range range, const Evidence& evidence) noexcept {
    const KnownBytes whole{range};
    const Mask in_slot = whole.mask(evidence.slot.range);
    const arch::Effect* effect = evidence.effect;
    if (effect != nullptr && effect->repeat) return in_slot & whole.mask(span_done(*effect->repeat));
    if (effect == nullptr || !effect->touched) return in_slot;
    return whole.mask(*effect->touched) & (effect->sparse ? in_slot : ~Mask{0});
}

KnownBytes Transition::memory_at(const Evidence& evidence) const {
    const Range range = last_seen_.range;
    const Range word = arch::word_around(evidence.slot.range.begin);
    KnownBytes memory = evidence.stopped != nullptr && !word.contains(range)
                            ? KnownBytes::read(*evidence.stopped, range)
                            : KnownBytes{range};
    if (evidence.word) memory.set(word.begin, std::as_bytes(std::span(&*evidence.word, 1)));
    return memory;
}

void Transition::learn(const KnownBytes& source, Mask part, Mask& origin) noexcept {
    part &= source.known & ~certain_;
    after_.take(source, part);
    origin |= part;
}

/// The bytes of `part` that `held` knows are what the instruction began with.
void Transition::reveal(const KnownBytes& held, Mask part) noexcept {
    part &= held.known;
    contradicted_ |= held.differences(last_seen_) & part;
    before_.take(held, part);
    verified_ |= part;
}

void Transition::add(const Evidence& evidence) {
    const Range range = last_seen_.range;
    const arch::Effect* effect = evidence.effect;
    const Mask part = bytes_touched(range, evidence);
    const Mask fresh = part & ~touched_;
    const KnownBytes memory = memory_at(evidence);
    // An earlier trap of the instruction took these bytes for untouched.
    before_.take(last_seen_, fresh & found_.known);
    after_.take(last_seen_, fresh & found_.known);
    touched_ |= part;

    if (effect != nullptr)
        access_ = effect->access;
    else if (evidence.slot.access == Access::write || (memory.differences(before_) & part) != 0)
        access_ = Access::write;
    const bool only_reads = access_ == Access::read;
    if (only_reads)
        computed_ |= fresh & after_.known;
    else
        after_.known &= ~fresh;

    if (effect != nullptr && fresh != 0) {
        const KnownBytes revealed = bytes_of(range, effect->before);
        reveal(revealed, fresh);
        learn(only_reads ? revealed : bytes_of(range, effect->after), fresh, certain_);
        if (effect->update) compute(*effect);
        if (effect->repeat && effect->repeat->fill) fill(*effect->repeat, fresh);
    }

    const Mask refuted = memory.differences(after_) & part & computed_ & ~certain_;
    contradicted_ |= refuted;
    computed_ &= ~refuted;
    guessed_ &= ~(memory.known & part);
    learn(memory, part, read_);
    if (only_reads) reveal(after_, refuted);
    if (effect != nullptr && effect->update) undo(*effect);

    found_.take(memory, memory.known);
    before_.take(found_, beside());
    after_.take(found_, beside());
}

void Transition::compute(const arch::Effect& effect) noexcept {
    const auto old = operand_in(before_, effect);
    if (!old) return;
    const Range operand = *effect.touched;
    const Mask part = before_.mask(operand);
    const auto result = effect.update.apply(*old, operand.size());
    if (!result) {
        contradicted_ |= part;
        return;
    }
    is_reversible_ = effect.update.undo(*result, operand.size()).has_value();
    // With the old value from the instruction itself, nothing rests on history.
    const bool revealed = (part & ~bytes_of(before_.range, effect.before).known) == 0;
    learn(bytes_of(before_.range, operand.begin, *result, operand.size()), part,
          revealed ? certain_ : computed_);
}

/// Takes the old value from a result that does not rest on the last value seen. Where that cannot be done, an
/// old value that has been contradicted is unknown.
void Transition::undo(const arch::Effect& effect) noexcept {
    if ((touched_ & ~verified_) == 0) return;
    const auto result = (touched_ & ~(certain_ | read_)) == 0 ? operand_in(after_, effect) : std::nullopt;
    if (const auto old = result ? effect.update.undo(*result, effect.touched->size()) : std::nullopt)
        reveal(bytes_of(before_.range, effect.touched->begin, *old, effect.touched->size()), touched_);
    else if (contradicted_ != 0)
        before_.known &= ~touched_;
}

void Transition::fill(const arch::Repeat& repeat, Mask fresh) noexcept {
    KnownBytes filled{before_.range, fresh};
    for (std::size_t i = 0; i < before_.range.size(); ++i) {
        const std::size_t in_element = (before_.range.begin + i - repeat.position) % repeat.element_size;
        filled.bytes[i] = static_cast<std::byte>(*repeat.fill >> (8 * in_element));
    }
    // Without its start, only the latest element and whatever follows an earlier trap are sure. A byte
    // that held the same already is right either way.
    const Address latest = repeat.downwards ? repeat.position : repeat.position - repeat.element_size;
    const bool continues = touched_ != fresh;
    const Mask sure =
        repeat.start || continues ? fresh : before_.mask({latest, latest + repeat.element_size});
    const Mask unchanged = before_.known & ~filled.differences(before_);
    learn(filled, fresh & sure, certain_);
    learn(filled, fresh & unchanged, computed_);
    learn(filled, fresh & ~unchanged, guessed_);
}

Transition::Mask Transition::complete_from(const KnownBytes& memory) noexcept {
    const Mask part = missing() & memory.known;
    learn(memory, part, late_);
    return part;
}

Transition::Mask Transition::assumed_after() const noexcept {
    const Mask result = (touched_ & ~verified_) == 0 ? 0 : computed_ & ~certain_ & ~read_;
    return result | (assumed_before() & ~touched_);
}

Trust Transition::trust() const noexcept {
    const Mask open = touched_ & ~certain_;
    if (open == 0) return Trust::certain;
    if ((open & (guessed_ | late_ | ~after_.known)) != 0) return Trust::doubtful;
    if ((open & ~read_) != 0) return Trust::computed;
    return (open & ~computed_) == 0 ? Trust::corroborated : Trust::read;
}

}  // namespace trapline::resolve
