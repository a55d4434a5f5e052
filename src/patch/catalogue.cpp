#include "patch/catalogue.hpp"

#include "patch/remote.hpp"

namespace trapline::patch {
namespace {

using resolve::bits_of;

void set_intervals(arch::PatchTarget& target, const expr::Bound* condition, const expr::Place& place) {
    const auto intervals =
        condition != nullptr && expr::is_scalar(place) ? condition->intervals_of_new(place) : std::nullopt;
    // With no bits tested, every write lies in an interval from 0, and none in an interval from 1.
    if (!intervals || intervals->size() > arch::PatchTarget::interval_count) return;
    target.low.fill(1);
    if (intervals->empty()) return;
    target.tested = bits_of(place.range);
    const int shift = std::countr_zero(target.tested);
    for (std::size_t i = 0; i < target.low.size(); ++i) {
        const arch::Interval interval = (*intervals)[i % intervals->size()];
        target.low[i] = interval.low << shift;
        target.span[i] = (interval.high - interval.low) << shift;
    }
}

}  // namespace

std::uint8_t Catalogue::index_of(const WatchedWord& word) {
    const auto is_same = [&](const WatchedWord& each) {
        return each.watched == word.watched && each.address == word.address;
    };
    const auto index = static_cast<std::size_t>(std::ranges::find_if(words_, is_same) - words_.begin());
    if (index == most_words) throw Obstacle("too many words are patched already");
    if (index == words_.size()) words_.push_back(word);
    return static_cast<std::uint8_t>(index);
}

std::uint32_t Catalogue::add_label(Label label, Origin origin) {
    labels_.push_back(label);
    origins_.push_back(std::move(origin));
    return static_cast<std::uint32_t>(labels_.size() - 1);
}

Address Catalogue::add(const Writer& writer, const std::shared_ptr<resolve::WatchedRange>& watched,
                       const expr::Bound* condition, const arch::PageAlias& page, Address probe) {
    auto& [field, first] = first_targets_[writer.site.begin];
    if (field == nullptr) field = &shared_.make<Address>();
    if (knows(writer)) return shared_.remote(field);

    const Range word = arch::word_around(writer.operand.begin);
    const expr::Place part = expr::part_of(watched->place, writer.operand);
    const std::uint8_t index = index_of({watched, word.begin, bits_of(watched->place.range & word)});
    auto& shared = shared_.make<arch::PatchTarget>();
    shared = {.next = first,
              .operand = writer.operand.begin,
              .word = word.begin,
              .alias = page.alias + word.begin % os::page_size(),
              .probe = probe,
              .page = shared_.remote(&page),
              .start = static_cast<std::int64_t>(word.begin - writer.operand.begin),
              .changes = bits_of(watched->place.range & word),
              .rejected_label = add_label({.word = index, .is_rejected = true}, {})};
    set_intervals(shared, condition, watched->place);
    const Label label{resolve::ValueInWord::of(part), index};
    targets_.emplace(writer.key(), Target{writer, label, {&shared.stacks}});
    publish(*field, first = shared_.remote(&shared));
    return shared_.remote(field);
}

bool Catalogue::takes_every_stack(const Writer& writer) const {
    return targets_.at(writer.key()).stacks.takes_every_stack();
}

void Catalogue::add_stack(const Writer& writer, const KnownStack& stack, debuginfo::AddressSpace& space) {
    Target& target = targets_.at(writer.key());
    trees_.add(target.stacks, stack, space, [&] { return add_label(target.label, {&target.writer, stack}); });
}

}  // namespace trapline::patch
