#include "capture/pages/contents.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace trapline::capture {

/// Fills `mappings` at first need.
const os::Mapping* KnownContents::mapping_of(Range page, std::vector<os::Mapping>& mappings) const {
    if (mappings.empty()) mappings = os::mappings_of(space_.pid);
    const auto found = std::ranges::upper_bound(mappings, page.begin, {},
                                                [](const os::Mapping& each) { return each.range.end; });
    return found != mappings.end() && found->range.contains(page.begin) ? &*found : nullptr;
}

/// Empty if the page cannot be read. Leaves anonymous memory unpopulated.
KnownContents::Page KnownContents::read(Range page, std::vector<os::Mapping>& mappings) const {
    const os::Mapping* mapping = space_.memory.is_absent(page.begin) ? mapping_of(page, mappings) : nullptr;
    return mapping != nullptr && mapping->inode == 0 && !mapping->shared ? Page(page.size())
                                                                         : space_.memory.copy(page);
}

/// Null if the page cannot be read.
std::shared_ptr<KnownContents::Page> KnownContents::copy_of(Range page, std::vector<os::Mapping>& mappings) {
    auto copy = std::make_shared<Page>(read(page, mappings));
    if (copy->empty()) return nullptr;
    if (!space_.plan.is_shared(page)) return copy;
    const os::Mapping* mapping = mapping_of(page, mappings);
    if (mapping == nullptr) return nullptr;
    const auto offset = static_cast<std::uint64_t>(mapping->offset) + (page.begin - mapping->range.begin);
    std::weak_ptr<Page>& common = shared_[{mapping->device, mapping->inode, offset}];
    if (common.expired()) common = copy;
    return common.lock();
}

bool KnownContents::remember(Range range) {
    const std::uint64_t size = os::page_size();
    std::vector<os::Mapping> mappings;
    bool has_room = true;
    const auto remember_part = [&](Range part, const PageState& state) {
        Address page = part.begin;
        for (; state.mapped && page < part.end; page += size) {
            if (pages_.contains(page)) continue;
            has_room = pages_.size() * size < most_bytes;
            auto copy = has_room ? copy_of({page, page + size}, mappings) : nullptr;
            if (!copy) break;
            pages_[page] = std::move(copy);
        }
        if (page < part.end && state.shared)
            space_.gap("other-process",
                       fmt::format("other processes may write watched shared memory unnoticed, "
                                   "since it is over {} MiB or cannot be read",
                                   most_bytes >> 20));
    };
    space_.plan.demands().each(pages_of(range), [&](Range run, const PageDemand& demand) {
        if (demand.is_covered()) space_.plan.layout().each(run, remember_part);
    });
    return has_room;
}

void KnownContents::prune(Range range) {
    const Range pages = pages_of(range);
    for (auto page = pages_.lower_bound(pages.begin); page != pages_.end() && page->first < pages.end;) {
        const Range byte = range_of_byte(page->first);
        page = space_.plan.covers(byte) && space_.plan.is_mapped(byte) ? std::next(page) : pages_.erase(page);
    }
}

void KnownContents::renew(Range range) {
    const auto first = pages_.lower_bound(range.begin);
    const auto last = pages_.lower_bound(range.end);
    const std::map<Address, std::shared_ptr<Page>> earlier(first, last);
    pages_.erase(first, last);
    if (!space_.plan.has_given_up()) remember(range);
    for (const auto& [address, known] : earlier)
        if (const auto now = pages_.find(address); now != pages_.end() && *now->second != *known)
            space_.sink.on_unseen(space_.pid, address, *known, *now->second);
}

void KnownContents::update(Address address, Page& known, Page found) {
    if (found == known) return;
    std::swap(known, found);
    space_.sink.on_unseen(space_.pid, address, found, known);
}

/// Calls `visit(address, known, part)` for each copy that `range` lies on, and the part of `range` there.
template <typename Visit>
void KnownContents::each_copy(Range range, Visit visit) {
    for (auto page = pages_.lower_bound(pages_of(range).begin);
         page != pages_.end() && page->first < range.end; ++page)
        visit(page->first, *page->second, range & Range{page->first, page->first + page->second->size()});
}

void KnownContents::check_before(const TouchedRanges& touched) {
    Address written_to = 0;
    for (const TouchedRange& touch : touched.ranges) {
        // It may have found what an earlier part of the same access wrote.
        if (touch.before.empty() || touch.range.begin < written_to) continue;
        written_to = touch.range.end;
        each_copy(touch.range, [&](Address address, Page& known, Range part) {
            Page found = known;
            std::ranges::copy(touch.before.subspan(part.begin - touch.range.begin, part.size()),
                              &found[part.begin - address]);
            update(address, known, std::move(found));
        });
    }
}

void KnownContents::follow(const TouchedRanges& touched) {
    check_before(touched);
    for (const TouchedRange& touch : touched.ranges) {
        if (!writes(touch.access)) continue;
        remember(touch.range);
        each_copy(touch.range, [&](Address address, Page& known, Range part) {
            space_.memory.read_some(part.begin, std::span(known).subspan(part.begin - address, part.size()));
        });
    }
}

void KnownContents::compare(Range range, const std::function<bool(Range)>& is_in_use) {
    prune(range);
    std::erase_if(shared_, [](const auto& entry) { return entry.second.expired(); });
    std::vector<os::Mapping> mappings;
    each_copy(pages_of(range), [&](Address address, Page& known, Range page) {
        if (is_in_use(page)) return;
        if (Page found = read(page, mappings); !found.empty()) update(address, known, std::move(found));
    });
    remember(range);
}

}  // namespace trapline::capture
