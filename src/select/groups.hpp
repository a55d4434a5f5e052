// Counting hits in the groups that `--by` asks for, and by the member that they touch.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "select/values.hpp"
#include "trapline/records.hpp"

namespace trapline::select {

/// The first frame of another function than the innermost; failing that the innermost; null if there is none.
const Frame* caller_in(const Stack& stack);

/// A key that is equal for frames at one place in the source, whichever process or machine they come from.
std::string place_key(const Frame& frame);

/// The rows of the ranking, unless that is by function.
const std::vector<Site>& ranked_sites(const Summary& summary) noexcept;

/// Adds the counts of another run, which is grouped in the same way.
void merge(Summary& total, const Summary& part);

class Groups {
public:
    explicit Groups(GroupBy by) noexcept : by_(by) {}

    /// `stack_index` is the number of the hit's stack in a `StackTable`.
    void add(const Hit& hit, std::size_t stack_index);

    /// Most frequent first; equals in the order in which they came. By function, a group is the hits that
    /// have the same functions on their stacks.
    std::vector<Site> sites() const;
    /// By site: the same, with each site in the standard library or the runtime divided by the first frame of
    /// the program's own. Empty if that divides none.
    std::vector<Site> sites_by_own_caller() const;
    GroupBy by() const noexcept { return by_; }

private:
    struct Group {
        Site site;
        Sum net;
        std::uint64_t top_stack_count = 0;
        bool many_lines = false;
        bool is_divided = false;

        /// `stack_count` hits have had the stack of this one.
        void add(const Hit& hit, std::uint64_t stack_count);
    };

    /// The hits of one group that have one stack.
    struct StackCount {
        Group* group = nullptr;
        Group* part = nullptr;  ///< Null unless the group is divided.
        std::uint64_t count = 0;
    };

    struct StackCountKey {
        std::size_t stack = 0;
        std::size_t watch = 0;
        int tid = 0;
        std::size_t tenant = 0;
        bool operator==(const StackCountKey&) const = default;
    };

    struct StackCountHash {
        std::size_t operator()(const StackCountKey& key) const noexcept {
            return key.stack + key.watch * 1'000'003 + static_cast<std::size_t>(key.tid) * 8191 +
                   key.tenant * 524'287;
        }
    };

    Group& group_for(const Hit& hit, std::size_t tenant);
    Group* part_for(const Hit& hit, Group& whole);
    Site site_of(const Group& group) const;
    /// From 1, for the hits that are to be summed up as being on one block; 0 for a hit on none.
    std::size_t tenant_of(const Hit& hit);

    GroupBy by_;
    std::map<std::string, std::size_t> tenants_;
    std::set<std::uint64_t> single_blocks_;  ///< The numbers of those that have groups of their own.
    std::deque<Group> groups_;
    std::map<std::pair<std::size_t, std::string>, Group*> by_key_;
    std::deque<Group> parts_;
    std::map<std::pair<const Group*, std::string>, Group*> parts_by_key_;
    std::unordered_map<StackCountKey, StackCount, StackCountHash> stack_counts_;
};

/// Counts how often each member or element of a watch is touched, in bounded memory.
class Members {
public:
    void add(const Hit& hit);

    /// Most frequent first; empty if every watch was only ever touched as a whole.
    std::vector<std::pair<std::string, std::uint64_t>> top() const;

    /// Were there so many that rare ones had to be forgotten? The counts are then lower bounds.
    bool overflowed() const noexcept { return overflowed_; }

private:
    std::unordered_map<std::string, std::uint64_t> counts_;
    bool overflowed_ = false;
};

}  // namespace trapline::select
