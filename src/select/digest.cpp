#include "select/digest.hpp"

#include <fmt/format.h>

#include <deque>
#include <map>
#include <tuple>
#include <utility>

#include "base/codes.hpp"
#include "select/functions.hpp"
#include "select/groups.hpp"
#include "trapline/error.hpp"

namespace trapline::select {
namespace {

constexpr std::size_t most_last_hits = 1'000'000;

struct NumberedHit {
    std::uint64_t number;
    Hit hit;
};

struct WatchHistory {
    /// A ring whose slots are overwritten in place, so that their strings keep their memory.
    std::vector<NumberedHit> last;
    std::size_t oldest = 0;
    std::optional<Hit> final_write;
};

std::vector<Site> all_sites(const Groups& groups) {
    std::vector<Site> sites;
    groups.for_each_site([&](Site site) { sites.push_back(std::move(site)); });
    return sites;
}

}  // namespace

struct Digest::State {
    Selection selection;
    Groups groups;
    std::vector<WatchHistory> watches;
    Members members;
    /// By watch, each with the number of hits before it and a number of its own.
    std::map<std::string, std::deque<std::tuple<std::uint64_t, std::uint64_t, Moved>>> block_changes;
    std::uint64_t block_change_count = 0;
    std::uint64_t hits = 0;
};

Digest::Digest(const Selection& selection)
    : state_(std::make_unique<State>(State{selection, Groups(selection.by.value_or(GroupBy::site))})) {
    if (selection.last && (*selection.last == 0 || *selection.last > most_last_hits))
        throw Error(Error::Kind::usage, fmt::format("--last {} is out of range", *selection.last),
                    "keep from 1 to 1,000,000 hits; to keep them all, record to a .jsonl.zst file");
}

Digest::~Digest() = default;

void Digest::count(const Hit& hit, const Repeats& repeats) {
    state_->hits += 1 + repeats.count;
    state_->groups.add(hit, repeats);
    state_->members.add(hit, 1 + repeats.count);
}

void Digest::add(const Hit& hit, std::uint64_t times) {
    Repeats repeats{times - 1, is_silent_write(hit) ? times - 1 : 0};
    repeats.net.add_change(hit, repeats.count);
    count(hit, repeats);
}

void Digest::add(const Hit& hit, const Repeats& repeats) {
    count(hit, repeats);
    State& state = *state_;
    if (hit.watch_index >= state.watches.size()) state.watches.resize(hit.watch_index + 1);
    WatchHistory& watch = state.watches[hit.watch_index];
    if (writes(hit.access)) watch.final_write = hit;
    if (!state.selection.last) return;
    if (watch.last.size() < *state.selection.last) {
        watch.last.push_back({state.hits, hit});
        return;
    }
    watch.last[watch.oldest].number = state.hits;
    watch.last[watch.oldest].hit = hit;
    if (++watch.oldest == watch.last.size()) watch.oldest = 0;
}

void Digest::add(Moved block_change) {
    auto& kept = state_->block_changes[block_change.watch];
    kept.emplace_back(state_->hits, ++state_->block_change_count, std::move(block_change));
    if (kept.size() > state_->selection.last.value_or(0)) kept.pop_front();
}

std::uint64_t Digest::hits() const noexcept {
    return state_->hits;
}

std::vector<Record> Digest::take_last() {
    std::map<std::pair<std::uint64_t, std::uint64_t>, Record> in_order;
    for (WatchHistory& watch : state_->watches) {
        for (NumberedHit& each : std::exchange(watch.last, {})) {
            // A hit that was kept once before, for a recording, has the number from its run.
            if (each.hit.number == 0) each.hit.number = each.number;
            in_order[{each.number, 0}] = std::move(each.hit);
        }
        watch.oldest = 0;
    }
    for (auto& [watch, changes] : std::exchange(state_->block_changes, {}))
        for (auto& [hits, number, change] : changes) in_order[{hits, number}] = std::move(change);
    std::vector<Record> records;
    records.reserve(in_order.size());
    while (!in_order.empty()) records.push_back(std::move(in_order.extract(in_order.begin()).mapped()));
    return records;
}

std::vector<Site> Digest::sites() const {
    std::vector<Site> groups = all_sites(state_->groups);
    if (state_->groups.by() == GroupBy::function) return sites_by_function(groups);
    return groups;
}

void Digest::summarize(Summary& summary) const {
    summary.sites.clear();
    summarize(summary, [&](Site site) { summary.sites.push_back(std::move(site)); });
}

void Digest::summarize(Summary& summary, const std::function<void(Site)>& take) const {
    summary.hits = state_->hits;
    summary.by = state_->groups.by();
    if (summary.by == GroupBy::function) {
        const std::vector<Site> groups = all_sites(state_->groups);
        for (Site& site : sites_by_function(groups)) take(std::move(site));
        summary.call_paths = call_paths(groups);
    } else {
        state_->groups.for_each_site(take);
        summary.call_paths = state_->groups.sites_by_own_caller();
    }
    summary.members = state_->members.top();
    summary.final_writes.clear();
    for (const WatchHistory& watch : state_->watches)
        if (watch.final_write) summary.final_writes.push_back(*watch.final_write);
}

std::vector<Notice> Digest::warnings() const {
    std::vector<Notice> notices;
    if (state_->members.overflowed())
        notices.push_back(
            notice_of("members-capped",
                      "too many members were touched to count each: the counts by member are lower bounds"));
    return notices;
}

}  // namespace trapline::select
