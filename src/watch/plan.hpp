// The allocator of debug registers: it decides which ranges of a process get them, and which are left to page
// protection or to sampling. It changes nothing in the process.
#pragma once

#include <map>
#include <memory>
#include <random>
#include <vector>

#include "resolve/range_set.hpp"

namespace trapline::watch {

using resolve::Cover;
using resolve::WatchedRange;

class Plan {
public:
    struct Rules {
        /// Does ptrace set the registers for data too, as it does those for pointers? If perf sets them, a
        /// register cannot pass from one role to the other, since neither of the two gives one back.
        bool one_owner = false;
        /// What does not fit is sampled, rather than covered by page protection.
        bool sample = false;
    };

    /// What must be done to the process to make it agree with the plan.
    struct Changes {
        struct Protection {
            Range range;
            Access access = Access::write;
            bool added = false;
        };

        bool all_threads = false;  ///< The slots of every thread may differ, or else only those of `threads`.
        std::vector<Tid> threads;
        std::vector<Protection> pages;
        bool left_out_threads = false;  ///< A local is no longer covered in threads other than its own.
    };

    Plan() = default;
    explicit Plan(Rules rules) noexcept : rules_(rules) {}

    /// The plan of a process that `creator` has forked: copies of the ranges, with the same ids.
    Plan forked(Tid creator, Tid child) const;

    /// Throws `Error` for a range that nothing can cover.
    WatchedRange& add(WatchedRange watched);
    /// Adds them in the order that makes the best use of the registers.
    std::vector<WatchedRange::Id> add_all(std::vector<WatchedRange> ranges);
    void remove(WatchedRange::Id id);
    WatchedRange* find(WatchedRange::Id id) const;
    /// A later range has a greater id.
    const std::map<WatchedRange::Id, std::shared_ptr<WatchedRange>>& all() const noexcept { return ranges_; }

    /// Changes that rule, and returns whether the ranges in the registers still fit.
    bool set_one_owner(bool one_owner);

    /// Moves the spare registers to other parts of the sampled ranges.
    void rotate(std::mt19937_64 random);

    struct Coverage {
        std::uint64_t wanted = 0;
        std::uint64_t covered = 0;
    };
    /// In bytes of data. The two differ only by what sampling leaves out.
    Coverage coverage() const;

    /// Those that the debug registers or page protection cover.
    const resolve::RangeSet& ranges() const noexcept { return covered_; }
    bool samples() const noexcept { return !sampled_.empty(); }

    /// The thread's slots for ranges of that role or, with `one_owner`, for all. Those that start at the
    /// same address are merged, since the address is all that a trap tells.
    std::vector<arch::Slot> slots(Tid thread, WatchedRange::Role role) const;

    /// How many debug registers a thread may have taken for the ranges so far. None is ever given back.
    std::size_t slots_taken() const noexcept {
        return rules_.one_owner ? std::max(most_for_data_, most_for_pointers_)
                                : most_for_data_ + most_for_pointers_;
    }

    bool has_changes() const noexcept {
        return changes_.all_threads || !changes_.threads.empty() || !changes_.pages.empty();
    }
    Changes take_changes() noexcept { return std::exchange(changes_, {}); }

private:
    bool fits(Tid thread, const WatchedRange* candidate) const;
    bool fits_everywhere(const WatchedRange& candidate) const;
    bool try_registers(const std::shared_ptr<WatchedRange>& watched);
    void confine_locals();
    void overflow(const std::shared_ptr<WatchedRange>& watched);
    void enter(const std::shared_ptr<WatchedRange>& watched);
    void count_registers(const WatchedRange& watched);
    void leave(const WatchedRange& watched);

    Rules rules_;
    WatchedRange::Id last_id_ = 0;
    std::map<WatchedRange::Id, std::shared_ptr<WatchedRange>> ranges_;
    resolve::RangeSet covered_;
    resolve::RangeSet::List sampled_;
    std::vector<WatchedRange::Id> samples_;
    /// The most registers that each role has taken in any thread.
    std::size_t most_for_data_ = 0;
    std::size_t most_for_pointers_ = 0;
    Changes changes_;
};

}  // namespace trapline::watch
