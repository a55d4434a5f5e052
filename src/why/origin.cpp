// Choosing the link to blame when none has broken a rule.
#include <algorithm>

#include "why/chain.hpp"

namespace trapline::why {

/// Is it the first value that the program has given to this variable?
bool Chain::is_initialisation(const Link& link) {
    const Definition before = slicer_.definition(arch::Location::of_memory(link.bytes), link.at);
    if (!before.at) return !before.is_lost;
    const auto then = owner_of(before.at->step(), link.bytes.begin);
    const auto now = owner_of(link.at.step(), link.bytes.begin);
    return program_.is_library((*before.at)->ip()) ||
           (now && (!then || program_.entry_of(then->pc) != program_.entry_of(now->pc)));
}

/// Of the writes to one word that have each worked from the one before: the one that has changed it most, and
/// of equals the rarest. The first value of a number is always a large change, and is right unless it dwarfs
/// the others.
Chain::Path::const_iterator Chain::likeliest_update(Path::const_iterator newest, Path::const_iterator end) {
    constexpr std::uint64_t dwarfs = 1024;
    auto largest = newest;
    for (auto each = newest; each != end; ++each) {
        const Link& link = links_[*each];
        if (link.bytes != links_[*newest].bytes && !link.is_spill) break;
        const std::uint64_t change = links_[*largest].change;
        const bool is_rarer =
            link.is_computed && repeats_[link.at->operation.instruction.end] <
                                    repeats_[links_[*largest].at->operation.instruction.end];
        if (link.is_spill || link.change < change || (link.change == change && !is_rarer)) continue;
        const bool is_plain = difference(0, link.value, link.bytes.size()) / dwarfs < change;
        if (link.is_computed ||
            (program_.mapping_at(link.value) == nullptr && !(is_plain && is_initialisation(link))))
            largest = each;
    }
    return largest;
}

std::optional<std::size_t> Chain::origin_on(const Path& path) {
    if (path.empty()) return {};
    auto origin = std::ranges::find_if(
        path, [&](std::size_t each) { return links_[each].is_source || links_[each].is_computed; });
    origin = likeliest_update(origin != path.end() ? origin : path.end() - 1, path.end());
    // Text or other data is right as it is. It goes wrong where it is first taken for a pointer.
    if (const Link& link = links_[*origin]; link.use == Use::pointer && link.value != 0 &&
                                            !link.is_to_pointer && (link.is_data || link.is_source))
        for (auto each = origin; each != path.begin();)
            if (links_[*--each].is_to_pointer && !links_[*each].is_spill) return *each;
    while (origin != path.begin() && links_[*origin].is_spill && !links_[*origin].is_computed) --origin;
    return *origin;
}

/// An index that was stored elsewhere explains a read that has left its array. One of the reader's own does
/// not.
bool Chain::explains_wrong_read(const Link& origin) const {
    const Link& read = links_[*wrong_read_];
    const auto is_origins = [&](const debuginfo::RawFrame& frame) {
        return program_.entry_of(frame.lookup_pc()) == program_.entry_of(origin.at->ip());
    };
    return main_has_ended_ && !read.is_computed && !origin.is_spill && origin.use != Use::pointer &&
           std::ranges::none_of(read.at->frames(), is_origins);
}

void Chain::blame_origin(std::optional<std::size_t> origin, const Path& path) {
    std::optional<Position> maker = origin ? links_[*origin].maker : first_maker_;
    if (origin && !maker) maker = links_[path.back()].maker;
    if (!origin || links_[*origin].is_spill) {
        if (maker)
            blame(add_step(*maker, {}, origin, {Cause::Kind::origin}), Cause::Kind::origin,
                  "the value is made here, and is only passed on from here to the symptom");
        return;
    }
    const Link& link = links_[*origin];
    const bool is_input = link.cause.kind == Cause::Kind::input;
    std::string reason = is_input ? "the value comes from outside the program, through this system call"
                         : link.is_source ? "it writes only a part of the value, which first came to be here"
                         : link.is_computed ? "the value is worked out here"
                                            : "the value is first stored here";
    if (maker && program_.entry_of((*maker)->ip()) != program_.entry_of(link.at->ip()) &&
        !program_.is_library(link.at->ip())) {
        const auto library = library_call(program_, maker->step());
        reason +=
            "; it comes from " + describe_code(program_, library ? library->pc : (*maker)->ip(), !library);
    }
    blame(*origin, is_input ? Cause::Kind::input : Cause::Kind::origin, reason);
}

void Chain::conclude() {
    if (culprit_) return;
    Path path;
    auto index = main_end_;
    for (; index && index != wrong_read_; index = links_[*index].newer) path.insert(path.begin(), *index);
    if (wrong_read_) {
        const auto origin = index ? origin_on(path) : std::nullopt;
        if (origin && explains_wrong_read(links_[*origin])) return blame_origin(origin, path);
        return blame(*wrong_read_, Cause::Kind::origin, links_[*wrong_read_].cause.reason);
    }
    if (path.empty() || links_[path.front()].use == Use::bookkeeping) {
        // The allocator has read what the program wrote, and nothing shows that the write was in its place.
        const auto strange = std::ranges::find_if(links_, [](const Link& each) {
            return each.use == Use::bookkeeping && !each.is_spill && !each.is_within_bounds;
        });
        if (strange != links_.end())
            return blame(strange - links_.begin(), Cause::Kind::origin,
                         "the allocator has read this as its own data");
        if (!path.empty()) return;
    }
    if (main_has_ended_) blame_origin(origin_on(path), path);
}

}  // namespace trapline::why
