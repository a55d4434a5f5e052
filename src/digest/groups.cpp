#include "digest/groups.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace trapline::digest {
namespace {

std::string function_key(const Frame& frame) {
    const std::string_view module = base_name(frame.module);
    if (!frame.function.empty())
        return fmt::format("{}\n{}\n", frame.function, frame.file.empty() ? module : frame.file);
    return fmt::format("\n{}+{:x}\n", module, frame.offset != 0 ? frame.offset : frame.address.value_or(0));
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

void Groups::add(const Hit& hit, std::size_t stack_index) {
    Cell& cell = cells_[{stack_index, hit.watch_index, by_ == GroupBy::thread ? hit.tid.value : 0}];
    if (cell.group == nullptr) cell.group = &group_for(hit);
    Group& group = *cell.group;
    Site& site = group.site;
    if (++cell.count > group.top_stack_count) {
        group.top_stack_count = cell.count;
        if (site.stack.identity() != hit.stack.identity()) site.stack = hit.stack;
    }
    ++site.count;
    site.unchanged += is_silent_write(hit);
    site.last_value = hit.new_value;
    if (site.tid) site.comm = hit.comm;
    group.net.add_change(hit);
}

const Frame* Groups::naming_frame(const Stack& stack) const {
    return by_ == GroupBy::caller ? caller_in(stack) : stack.empty() ? nullptr : stack.begin();
}

Groups::Group& Groups::group_for(const Hit& hit) {
    const Frame* frame = naming_frame(hit.stack);
    std::string key;
    if (by_ == GroupBy::thread)
        key = std::to_string(hit.tid.value);
    else if (by_ == GroupBy::stack)
        for (const Frame& each : hit.stack) key += place_key(each);
    else if (frame != nullptr)
        key = by_ == GroupBy::caller ? function_key(*frame) : place_key(*frame);

    Group*& group = by_key_[{hit.watch_index, key}];
    if (group == nullptr) {
        group = &groups_.emplace_back();
        group->site.watch = hit.watch;
        if (by_ == GroupBy::thread) group->site.tid = hit.tid;
    } else if (by_ == GroupBy::caller && frame != nullptr) {
        group->many_lines |= frame->line != naming_frame(group->site.stack)->line;
    }
    return *group;
}

std::vector<Site> Groups::sites() const {
    std::vector<Site> sites;
    sites.reserve(groups_.size());
    for (const Group& group : groups_) {
        Site& site = sites.emplace_back(group.site);
        site.net = group.net.total();
        if (const Frame* frame = naming_frame(site.stack)) site.frame = *frame;
        if (!group.many_lines) continue;
        site.frame.line = 0;
        site.frame.source.clear();
    }
    std::stable_sort(sites.begin(), sites.end(),
                     [](const Site& one, const Site& other) { return one.count > other.count; });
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
    constexpr std::size_t most_listed = 20;
    std::vector<std::pair<std::string, std::uint64_t>> members;
    for (const auto& entry : counts_)
        if (entry.first.find_first_of(".[>") != std::string::npos) members.emplace_back(entry);
    std::sort(members.begin(), members.end(), [](const auto& one, const auto& other) {
        return one.second != other.second ? one.second > other.second : one.first < other.first;
    });
    members.resize(std::min(members.size(), most_listed));
    return members;
}

}  // namespace trapline::digest
