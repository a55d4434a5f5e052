#include "select/groups.hpp"

#include <algorithm>

#include "select/functions.hpp"
#include "select/own_code.hpp"

namespace trapline::select {
namespace {

/// The first frame of another function than the innermost; failing that the innermost.
template <typename Frames>
auto find_caller(const Frames& frames) {
    const auto first = frames.begin();
    const auto caller = std::find_if(std::next(first), frames.end(), [&](const Frame& frame) {
        return frame.function.empty() || frame.function != first->function;
    });
    return caller != frames.end() ? caller : first;
}

std::string group_key(GroupBy by, const Frame& frame, const Stack& stack, Tid tid) {
    if (by == GroupBy::thread) return std::to_string(tid.value);
    if (by == GroupBy::caller) return function_key(frame);
    if (by == GroupBy::function) return functions_key(stack);
    std::string key = place_key(frame);
    if (by == GroupBy::stack)
        for (const Frame& each : FrameView(stack)) key += place_key(each);
    return key;
}

std::string own_caller_key(const Stack& stack) {
    const FrameView frames(stack);
    const auto own = std::ranges::find_if(frames, is_own_code);
    return own != frames.end() ? place_key(*own) : "";
}

/// Blocks with no number are one if they were allocated at one place.
std::string block_key(const std::optional<HeapBlock>& block, bool freed) {
    if (!block) return {};
    std::string key = fmt::format("{} {}\n", block->number, freed);
    if (block->number == 0)
        for (const Frame& frame : block->allocated_at) key += place_key(frame);
    return key;
}

void rank(std::vector<Site>& sites) {
    std::stable_sort(sites.begin(), sites.end(),
                     [](const Site& one, const Site& other) { return one.count > other.count; });
}

using MemberCounts = std::vector<std::pair<std::string, std::uint64_t>>;

MemberCounts top_members(MemberCounts members) {
    constexpr std::size_t most_listed = 20;
    std::sort(members.begin(), members.end(), [](const auto& one, const auto& other) {
        return one.second != other.second ? one.second > other.second : one.first < other.first;
    });
    members.resize(std::min(members.size(), most_listed));
    return members;
}

void merge_site(Site& total, const Site& part) {
    Sum net;
    net.add(total.net);
    net.add(part.net);
    total.net = net.total();
    if (part.count > total.count) total.stack = part.stack;
    if (!total.tid && part.frame.line != total.frame.line) total.frame.line = 0;
    total.count += part.count;
    total.unchanged += part.unchanged;
    total.last_value = part.last_value;
    total.last_text = part.last_text;
}

void merge_sites(std::vector<Site>& total, const std::vector<Site>& part, GroupBy by,
                 bool by_own_caller = false) {
    const auto key_of = [&](const Site& site) {
        return std::pair(site.watch, group_key(by, site.frame, site.stack, site.tid.value_or(Tid())) +
                                         block_key(site.block, site.freed) +
                                         (by_own_caller ? own_caller_key(site.stack) : ""));
    };
    std::map<std::pair<std::string, std::string>, std::size_t> places;
    for (std::size_t i = 0; i < total.size(); ++i) places[key_of(total[i])] = i;
    for (const Site& site : part) {
        const auto place = places.find(key_of(site));
        place != places.end() ? merge_site(total[place->second], site) : total.push_back(site);
    }
    rank(total);
}

}  // namespace

const Frame* caller_in(const Stack& stack) {
    return stack.empty() ? nullptr : find_caller(stack);
}

std::string place_key(const Frame& frame) {
    return function_key(frame) + std::to_string(frame.line) + '\n';
}

const std::vector<Site>& ranked_sites(const Summary& summary) noexcept {
    return summary.by == GroupBy::site && !summary.call_paths.empty() ? summary.call_paths : summary.sites;
}

void merge(Summary& total, const Summary& part) {
    total.hits += part.hits;
    if (part.by == GroupBy::site) {
        if (total.call_paths.empty()) total.call_paths = total.sites;
        merge_sites(total.call_paths, ranked_sites(part), GroupBy::site, true);
    } else {
        merge_sites(total.call_paths, part.call_paths, GroupBy::function);
    }
    // The site of a function is merged as that of a caller is.
    merge_sites(total.sites, part.sites, part.by == GroupBy::function ? GroupBy::caller : part.by);
    if (part.by == GroupBy::site && total.call_paths.size() == total.sites.size()) total.call_paths.clear();

    for (const Hit& hit : part.final_writes) {
        const auto other = std::ranges::find(total.final_writes, hit.watch, &Hit::watch);
        if (other == total.final_writes.end())
            total.final_writes.push_back(hit);
        else if (hit.time_ns >= other->time_ns)
            *other = hit;
    }

    std::map<std::string, std::uint64_t> members(total.members.begin(), total.members.end());
    for (const auto& [path, count] : part.members) members[path] += count;
    total.members = top_members({members.begin(), members.end()});
}

void Groups::add(const Hit& hit, const Repeats& repeats) {
    StackCount& counted = count_for(hit);
    if (repeats.has_whole_stack) counted.count += 1 + repeats.count;
    add_to(*counted.group, hit, repeats, counted);
    if (counted.part != nullptr) add_to(*counted.part, hit, repeats, counted);
    if (by_ == GroupBy::thread) comms_[{counted.scope.watch, hit.tid}] = hit.comm;
}

void Groups::add_to(Group& group, const Hit& hit, const Repeats& repeats, const StackCount& counted) {
    if (counted.count > group.top_stack_count || group.count == 0) {
        group.top_stack_count = counted.count;
        group.top_stack = counted.stack;
    }
    group.count += 1 + repeats.count;
    group.unchanged += repeats.unchanged + (is_silent_write(hit) ? 1 : 0);
    group.last_value = hit.new_value;
    if (group.last_text != hit.new_text) group.last_text = hit.new_text;
    group.net.add_change(hit);
    if (repeats.count != 0) group.net.add_sum(repeats.net);
}

Groups::StackCount& Groups::count_for(const Hit& hit) {
    const Scope scope{static_cast<std::uint32_t>(hit.watch_index), tenant_of(hit),
                      by_ == GroupBy::thread ? hit.tid : Tid()};
    const auto stack = static_cast<std::uint32_t>(stacks_.index_of(hit.stack));
    const std::uint64_t hash = add_to_hash(scope.hash(), stack);
    const auto known = stack_count_index_.find(hash, [&](std::size_t each) {
        return stack_counts_[each].stack == stack && stack_counts_[each].scope == scope;
    });
    if (known) return stack_counts_[*known];
    if (scope.watch >= watches_.size()) watches_.resize(scope.watch + 1);
    watches_[scope.watch] = hit.watch;
    stack_counts_.push_back({scope, stack, &group_for(scope, stack)});
    stack_count_index_.add(hash);
    stack_counts_.back().part = part_for(stack_counts_.back());
    return stack_counts_.back();
}

std::uint32_t Groups::tenant_of(const Hit& hit) {
    constexpr std::size_t most_single_blocks = 32;
    if (!hit.block) return 0;
    if (single_blocks_.size() < most_single_blocks) single_blocks_.insert(hit.block->number);
    const HeapBlock block = single_blocks_.contains(hit.block->number)
                                ? *hit.block
                                : HeapBlock{.allocated_at = hit.block->allocated_at};
    const auto [entry, is_new] = tenant_numbers_.try_emplace(block_key(block, hit.freed), tenants_.size());
    if (is_new) tenants_.push_back({block, hit.freed});
    return entry->second;
}

Groups::Group& Groups::group_for(Scope scope, std::uint32_t stack) {
    const Key key = key_of(stack);
    const std::uint64_t hash = hash_of_words(key, scope.hash());
    const auto known = group_index_.find(hash, [&](std::size_t each) {
        return groups_[each].scope == scope && key_of(groups_[each].top_stack) == key;
    });
    if (!known) {
        groups_.push_back({.scope = scope, .top_stack = stack});
        group_index_.add(hash);
        return groups_.back();
    }
    Group& group = groups_[*known];
    group.many_lines |=
        by_ == GroupBy::caller && naming_frame(stack).line != naming_frame(group.top_stack).line;
    return group;
}

Groups::Group* Groups::part_for(const StackCount& counted) {
    Group& whole = *counted.group;
    if (whole.count == 0)
        whole.is_divided = by_ == GroupBy::site && !stacks_.numbers(counted.stack).empty() &&
                           !is_own_code(naming_frame(counted.stack));
    if (!whole.is_divided) return nullptr;
    const Frame* own = first_own_frame(counted.stack);
    Group*& part = parts_by_key_[{&whole, own != nullptr ? place_key(*own) : ""}];
    if (part == nullptr) part = &parts_.emplace_back(Group{.scope = whole.scope});
    return part;
}

const Frame* Groups::first_own_frame(std::uint32_t stack) {
    const FramePool& frames = stacks_.frames();
    while (is_own_.size() < frames.size())
        is_own_.push_back(is_own_code(frames[static_cast<FrameNumber>(is_own_.size())]));
    for (const FrameNumber number : stacks_.numbers(stack))
        if (is_own_[number]) return &frames[number];
    return nullptr;
}

Groups::Key Groups::key_of(std::uint32_t stack) {
    if (by_ == GroupBy::thread) return {};
    if (by_ == GroupBy::caller) return {number_of_key(naming_frame(stack))};
    const FramePool& frames = stacks_.frames();
    while (keys_of_frames_.size() < frames.size())
        keys_of_frames_.push_back(number_of_key(frames[static_cast<FrameNumber>(keys_of_frames_.size())]));
    const std::span<const FrameNumber> numbers = stacks_.numbers(stack);
    if (by_ == GroupBy::site) return {numbers.empty() ? number_of_key({}) : keys_of_frames_[numbers.front()]};
    Key key(numbers.size());
    std::ranges::transform(numbers, key.begin(), [&](FrameNumber number) { return keys_of_frames_[number]; });
    if (by_ == GroupBy::function) {
        const Frame* own = first_own_frame(stack);
        key.push_back(own != nullptr ? own->line : 0);
    }
    return key;
}

std::uint32_t Groups::number_of_key(const Frame& frame) {
    const bool is_by_place = by_ == GroupBy::site || by_ == GroupBy::stack;
    return key_numbers_.try_emplace(is_by_place ? place_key(frame) : function_key(frame), key_numbers_.size())
        .first->second;
}

/// The reference is into the pool of `stacks_`.
const Frame& Groups::naming_frame(std::uint32_t stack) const {
    const Stack whole = stacks_.stack(stack);
    const FrameView frames(whole);
    return by_ == GroupBy::caller && !whole.empty() ? *find_caller(frames) : frames[0];
}

Site Groups::site_of(const Group& group) const {
    const Tenant& tenant = tenants_[group.scope.tenant];
    Site site{.watch = watches_[group.scope.watch],
              .frame = naming_frame(group.top_stack),
              .stack = stacks_.stack(group.top_stack),
              .count = group.count,
              .unchanged = group.unchanged,
              .net = group.net.total(),
              .last_value = group.last_value,
              .block = tenant.block,
              .freed = tenant.freed,
              .last_text = group.last_text};
    if (by_ == GroupBy::thread) {
        site.tid = group.scope.tid;
        site.comm = comms_.at({group.scope.watch, group.scope.tid});
    }
    if (group.many_lines) {
        site.frame.line = 0;
        site.frame.source.clear();
    }
    return site;
}

void Groups::for_each_site(const std::function<void(Site)>& take) const {
    std::vector<const Group*> ranked;
    ranked.reserve(groups_.size());
    for (const Group& group : groups_) ranked.push_back(&group);
    std::ranges::stable_sort(ranked, std::greater<>(), &Group::count);
    for (const Group* group : ranked) take(site_of(*group));
}

std::vector<Site> Groups::sites_by_own_caller() const {
    const auto divided = std::ranges::count_if(groups_, &Group::is_divided);
    if (parts_.size() == static_cast<std::size_t>(divided)) return {};
    std::vector<Site> sites;
    for (const Group& group : groups_)
        if (!group.is_divided) sites.push_back(site_of(group));
    for (const Group& part : parts_) sites.push_back(site_of(part));
    rank(sites);
    return sites;
}

void Members::add(const Hit& hit, std::uint64_t count) {
    constexpr std::size_t most_paths = 16'384;
    if (hit.path.empty() || hit.watch.starts_with(hit.path)) return;
    counts_[hit.path] += count;
    if (counts_.size() <= most_paths) return;

    std::vector<std::uint64_t> counts;
    counts.reserve(counts_.size());
    for (const auto& entry : counts_) counts.push_back(entry.second);
    const auto median = counts.begin() + most_paths / 2;
    std::nth_element(counts.begin(), median, counts.end());
    std::erase_if(counts_, [&](const auto& entry) { return entry.second <= *median; });
    overflowed_ = true;
}

std::vector<std::pair<std::string, std::uint64_t>> Members::top() const {
    MemberCounts members;
    for (const auto& entry : counts_)
        if (entry.first.find_first_of(".[>") != std::string::npos) members.emplace_back(entry);
    return top_members(std::move(members));
}

}  // namespace trapline::select
