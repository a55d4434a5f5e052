// Counting hits in the groups that `--by` asks for, and by the member that they touch.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "select/repeats.hpp"
#include "select/stack_table.hpp"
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

    void add(const Hit& hit, const Repeats& repeats);

    /// Most frequent first; equals in the order in which they came. By function, a group is the hits that
    /// have the same functions on their stacks.
    void for_each_site(const std::function<void(Site)>& take) const;
    /// By site: the same, with each site in the standard library or the runtime divided by the first frame of
    /// the program's own. Empty if that divides none.
    std::vector<Site> sites_by_own_caller() const;
    GroupBy by() const noexcept { return by_; }

private:
    /// What the hits of a group have in common besides frames.
    struct Scope {
        std::uint32_t watch = 0;
        std::uint32_t tenant = 0;  ///< An index of `tenants_`.
        Tid tid;                   ///< Only by thread.

        bool operator==(const Scope&) const = default;
        std::uint64_t hash() const noexcept { return add_to_hash(add_to_hash(watch, tenant), tid.value); }
    };

    /// A `Site` is large, and by stack there may be hundreds of thousands.
    struct Group {
        Sum net;
        Scope scope;
        std::uint32_t top_stack = 0;
        std::uint64_t top_stack_count = 0;
        std::uint64_t count = 0;
        std::uint64_t unchanged = 0;
        Value last_value;
        std::string last_text;
        bool many_lines = false;
        bool is_divided = false;
    };

    /// The hits of one group that have one stack.
    struct StackCount {
        Scope scope;
        std::uint32_t stack = 0;
        Group* group = nullptr;
        Group* part = nullptr;  ///< Null unless the group is divided.
        std::uint64_t count = 0;
    };

    /// The block, or the blocks from one place, whose hits are summed up together.
    struct Tenant {
        std::optional<HeapBlock> block;
        bool freed = false;
    };

    using Key = std::vector<std::uint32_t>;

    static void add_to(Group& group, const Hit& hit, const Repeats& repeats, const StackCount& counted);
    StackCount& count_for(const Hit& hit);
    std::uint32_t tenant_of(const Hit& hit);
    Group& group_for(Scope scope, std::uint32_t stack);
    Group* part_for(const StackCount& counted);
    /// Null if it has none.
    const Frame* first_own_frame(std::uint32_t stack);
    /// Equal for the stacks of one group.
    Key key_of(std::uint32_t stack);
    std::uint32_t number_of_key(const Frame& frame);
    const Frame& naming_frame(std::uint32_t stack) const;
    Site site_of(const Group& group) const;

    GroupBy by_;
    StackTable stacks_;
    std::map<std::string, std::uint32_t> key_numbers_;  ///< Of places or of functions, as `by_` needs.
    std::vector<std::uint32_t> keys_of_frames_;         ///< By the frames' numbers in `stacks_`.
    std::vector<bool> is_own_;                          ///< Likewise.
    std::vector<std::string> watches_;
    std::map<std::pair<std::uint32_t, Tid>, std::string> comms_;  ///< By watch and thread.
    std::vector<Tenant> tenants_{{}};                             ///< The first is for hits on no block.
    std::map<std::string, std::uint32_t> tenant_numbers_;
    std::set<std::uint64_t> single_blocks_;  ///< The numbers of those that have groups of their own.
    std::deque<Group> groups_;
    HashIndex group_index_;
    std::deque<Group> parts_;
    std::map<std::pair<const Group*, std::string>, Group*> parts_by_key_;
    std::deque<StackCount> stack_counts_;
    HashIndex stack_count_index_;
};

/// Counts how often each member or element of a watch is touched, in bounded memory.
class Members {
public:
    void add(const Hit& hit, std::uint64_t count);

    /// Most frequent first; empty if every watch was only ever touched as a whole.
    std::vector<std::pair<std::string, std::uint64_t>> top() const;

    /// Were there so many that rare ones had to be forgotten? The counts are then lower bounds.
    bool overflowed() const noexcept { return overflowed_; }

private:
    std::unordered_map<std::string, std::uint64_t> counts_;
    bool overflowed_ = false;
};

}  // namespace trapline::select
