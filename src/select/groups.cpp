#include "select/groups.hpp"

#include <algorithm>

#include "select/functions.hpp"
#include "select/own_code.hpp"

namespace trapline::select {
namespace {

const Frame* naming_frame(GroupBy by, const Stack& stack) {
    return by == GroupBy::caller ? caller_in(stack) : stack.empty() ? nullptr : stack.begin();
}

std::string group_key(GroupBy by, const Frame& frame, const Stack& stack, Tid tid) {
    if (by == GroupBy::thread) return std::to_string(tid.value);
    if (by == GroupBy::caller) return function_key(frame);
    if (by == GroupBy::function) return functions_key(stack);
    std::string key = place_key(frame);
    if (by == GroupBy::stack)
        for (const Frame& each : stack) key += place_key(each);
    return key;
}

std::string own_caller_key(const Stack& stack) {
    const Frame* own = std::ranges::find_if(stack, is_own_code);
    return own != stack.end() ? place_key(*own) : "";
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
    if (stack.empty()) return nullptr;
    const Frame* caller = std::find_if(stack.begin() + 1, stack.end(), [&](const Frame& frame) {
        return frame.function.empty() || frame.function != stack.front().function;
    });
    return caller != stack.end() ? caller : stack.begin();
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

void Groups::add(const Hit& hit, std::size_t stack_index) {
    const std::size_t tenant = tenant_of(hit);
    StackCount& counted =
        stack_counts_[{stack_index, hit.watch_index, by_ == GroupBy::thread ? hit.tid.value : 0, tenant}];
    if (counted.group == nullptr) {
        counted.group = &group_for(hit, tenant);
        counted.part = part_for(hit, *counted.group);
    }
    counted.group->add(hit, ++counted.count);
    if (counted.part != nullptr) counted.part->add(hit, counted.count);
}

void Groups::Group::add(const Hit& hit, std::uint64_t stack_count) {
    if (stack_count > top_stack_count) {
        top_stack_count = stack_count;
        if (site.stack.identity() != hit.stack.identity()) site.stack = hit.stack;
    }
    ++site.count;
    site.unchanged += is_silent_write(hit);
    site.last_value = hit.new_value;
    site.last_text = hit.new_text;
    if (site.tid) site.comm = hit.comm;
    net.add_change(hit);
}

Groups::Group* Groups::part_for(const Hit& hit, Group& whole) {
    if (whole.site.count == 0)
        whole.is_divided = by_ == GroupBy::site && !hit.stack.empty() && !is_own_code(hit.stack.front());
    if (!whole.is_divided) return nullptr;
    Group*& part = parts_by_key_[{&whole, own_caller_key(hit.stack)}];
    if (part == nullptr)
        part = &parts_.emplace_back(
            Group{{.watch = whole.site.watch, .block = whole.site.block, .freed = whole.site.freed}});
    return part;
}

std::size_t Groups::tenant_of(const Hit& hit) {
    constexpr std::size_t most_single_blocks = 32;
    if (!hit.block) return 0;
    HeapBlock block = *hit.block;
    if (single_blocks_.size() < most_single_blocks) single_blocks_.insert(block.number);
    if (!single_blocks_.contains(block.number)) block.number = 0;
    return tenants_.try_emplace(block_key(block, hit.freed), tenants_.size() + 1).first->second;
}

Groups::Group& Groups::group_for(const Hit& hit, std::size_t tenant) {
    const Frame* frame = naming_frame(by_, hit.stack);
    const std::string key = group_key(by_, frame != nullptr ? *frame : Frame(), hit.stack, hit.tid);
    Group*& group = by_key_[{hit.watch_index, fmt::format("{} {}", tenant, key)}];
    if (group == nullptr) {
        group = &groups_.emplace_back();
        group->site.watch = hit.watch;
        group->site.block = hit.block;
        group->site.freed = hit.freed;
        if (hit.block && !single_blocks_.contains(hit.block->number))
            group->site.block = HeapBlock{.allocated_at = hit.block->allocated_at};
        if (by_ == GroupBy::thread) group->site.tid = hit.tid;
    } else if (by_ == GroupBy::caller && frame != nullptr) {
        group->many_lines |= frame->line != naming_frame(by_, group->site.stack)->line;
    }
    return *group;
}

Site Groups::site_of(const Group& group) const {
    Site site = group.site;
    site.net = group.net.total();
    if (const Frame* frame = naming_frame(by_, site.stack)) site.frame = *frame;
    if (group.many_lines) {
        site.frame.line = 0;
        site.frame.source.clear();
    }
    return site;
}

std::vector<Site> Groups::sites() const {
    std::vector<Site> sites;
    sites.reserve(groups_.size());
    for (const Group& group : groups_) sites.push_back(site_of(group));
    rank(sites);
    return sites;
}

std::vector<Site> Groups::sites_by_own_caller() const {
    std::vector<Site> sites;
    for (const Group& group : groups_)
        if (!group.is_divided) sites.push_back(site_of(group));
    for (const Group& part : parts_) sites.push_back(site_of(part));
    if (sites.size() == groups_.size()) return {};
    rank(sites);
    return sites;
}

void Members::add(const Hit& hit) {
    constexpr std::size_t most_paths = 16'384;
    if (hit.path.empty() || hit.watch.starts_with(hit.path)) return;
    ++counts_[hit.path];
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
