#include "patch/catalogue.hpp"

#include "base/overloaded.hpp"
#include "debuginfo/types/type.hpp"
#include "patch/remote.hpp"

namespace trapline::patch {
namespace {

/// The bits that the bytes of `part` have in their aligned word.
std::uint64_t bits_of(Range part) noexcept {
    return ~std::uint64_t{0} >> (64 - 8 * part.size()) << (8 * (part.begin % arch::slot_width));
}

Label::Kind kind_of(const expr::Place& part) {
    using enum Label::Kind;
    if (!expr::is_scalar(part) || part.bit_size != 0 || part.formula) return single;
    const std::vector bytes(part.range.size(), std::byte{0xff});
    const Label::Kind kind =
        std::visit(Overloaded{[](std::int64_t) { return integer; }, [](std::uint64_t) { return natural; },
                              [&](double) { return bytes.size() == sizeof(float) ? short_real : real; },
                              [](bool) { return opaque; }, [](const Pointer&) { return opaque; },
                              [](const Enumerator&) { return opaque; }, [](const auto&) { return single; }},
                   expr::value_of(part, bytes));
    // A boolean or an enumeration is a number only where its value has no name.
    const bool is_number = kind == integer || kind == natural;
    if (is_number && part.type && part.type->kind != debuginfo::Type::Kind::integer) return opaque;
    return kind;
}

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

template <typename Object>
Object& Catalogue::make() {
    auto* made = shared_.make<Object>();
    if (made == nullptr) throw Obstacle("the tables of the trampolines are full");
    return *made;
}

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
    if (field == nullptr) field = &make<Address>();
    if (knows(writer)) return shared_.remote(field);

    const Range word = arch::word_around(writer.operand.begin);
    const expr::Place part = expr::part_of(watched->place, writer.operand);
    const std::uint64_t bits = bits_of(part.range);
    const std::uint8_t index = index_of({watched, word.begin, bits_of(watched->place.range & word)});
    auto& shared = make<arch::PatchTarget>();
    shared = {.next = first,
              .operand = writer.operand.begin,
              .word = word.begin,
              .alias = page.alias + word.begin % os::page_size(),
              .probe = probe,
              .page = shared_.remote(&page),
              .start = static_cast<std::int64_t>(word.begin - writer.operand.begin),
              .changes = bits_of(watched->place.range & word),
              .rejected_label = add_label({.word = index}, {})};
    set_intervals(shared, condition, watched->place);
    const Label label{kind_of(part), index, static_cast<std::uint8_t>(std::countl_zero(bits)),
                      static_cast<std::uint8_t>(std::countr_zero(bits))};
    targets_.emplace(writer.key(), Target{writer, label, &shared});
    publish(*field, first = shared_.remote(&shared));
    return shared_.remote(field);
}

bool Catalogue::takes_every_stack(const Writer& writer) const {
    const Node* root = targets_.at(writer.key()).stacks;
    return root != nullptr && root->is_last;
}

/// A chain of them, for the frames from `first` outwards. Null if a trampoline cannot follow those.
Catalogue::Node* Catalogue::make_nodes(const Target& target, KnownStack stack, std::size_t first,
                                       debuginfo::AddressSpace& space) {
    const std::vector<debuginfo::RawFrame> frames = frames_of(stack);
    std::vector<arch::StackNode> steps;
    for (std::size_t i = first; i + 1 < frames.size(); ++i) {
        const auto [rule, is_new] = rules_.try_emplace({frames[i].pc, frames[i].returns_here});
        if (is_new) rule->second = rule_for_trampoline(space, frames[i]);
        if (!rule->second) return nullptr;
        steps.push_back({.return_address = frames[i].pc,
                         .cfa_offset = rule->second->cfa_offset,
                         .saved_frame_pointer = rule->second->saved_frame_pointer,
                         .from_frame_pointer = rule->second->from_frame_pointer});
    }
    steps.push_back({.return_address = frames.back().pc});

    Node* callers = nullptr;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
        auto* shared = shared_.make<arch::StackNode>();
        if (shared == nullptr) return nullptr;
        *shared = *step;
        if (callers != nullptr)
            shared->callers = shared_.remote(callers->shared);
        else
            shared->label = add_label(target.label, {&target.writer, std::exchange(stack, {})});
        callers = &nodes_.emplace_back(Node{.return_address = step->return_address,
                                            .shared = shared,
                                            .callers = callers,
                                            .is_last = callers == nullptr});
    }
    return callers;
}

void Catalogue::add_stack(const Writer& writer, KnownStack stack, debuginfo::AddressSpace& space) {
    Target& target = targets_.at(writer.key());
    Node** link = &target.stacks;
    Address* shared_link = &target.shared->stacks;
    std::size_t depth = 0;
    while (Node* node = *link) {
        const Address address = stack.addresses[depth];
        if (address != node->return_address) {
            link = address < node->return_address ? &node->less : &node->greater;
            shared_link = address < node->return_address ? &node->shared->less : &node->shared->greater;
            continue;
        }
        if (node->is_last || ++depth == stack.addresses.size()) return;
        link = &node->callers;
        shared_link = &node->shared->callers;
    }
    *link = make_nodes(target, std::move(stack), depth, space);
    if (*link != nullptr) publish(*shared_link, shared_.remote((*link)->shared));
}

}  // namespace trapline::patch
