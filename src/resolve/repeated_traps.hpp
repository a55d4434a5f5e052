// For a run that only sums hits up: the traps that differ from an earlier one in no more than time and value.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "resolve/hit_queue.hpp"
#include "resolve/write_sum.hpp"
#include "stacks/stack_service.hpp"

namespace trapline::resolve {

/// It takes only what leaves no doubt: one thread writes all of a number or pointer, the engine has read the
/// word and sees every write, and the word is what the instruction makes of the last value.
class RepeatedTraps {
public:
    RepeatedTraps(const ValueTracker& values, stacks::StackService& stacks) noexcept
        : values_(values), stacks_(stacks) {}

    /// Returns whether it has counted the trap, and brought the last value seen up to date.
    bool take(const DecodedTrap& trap);
    /// For a trap that has been made into that hit.
    void learn(const DecodedTrap& trap, const Hit& hit);

    /// Before any other hit is queued: queues the last of each kind, with the others as its repeats.
    void pass_on(HitQueue& queue);
    /// After that, if a range may change.
    void forget() noexcept { table_.clear(); }

private:
    struct Write {
        std::uint64_t time_ns = 0;
        int cpu = -1;
        std::uint64_t before = 0;
        std::uint64_t after = 0;
    };

    /// One thread, instruction and stack.
    struct Kind {
        Hit hit;
        std::shared_ptr<WatchedRange> watched;
        ValueInWord value;
        std::uint64_t layout = 0;
        debuginfo::WalkInputs inputs;
        std::optional<Write> last;  ///< Nothing if there has been none since `pass_on`.
        WriteSum earlier;
    };

    /// A stack is learnt when it comes a second time, since most that come once never come again.
    struct Place {
        Stack stack;
        std::unique_ptr<Kind> kind;
        bool has_been_tried = false;
    };

    struct Row {
        std::array<Place, 4> places;
        std::size_t oldest = 0;
    };

    bool is_plain(const DecodedTrap& trap) const;
    Row& row_for(const arch::Registers& registers);

    const ValueTracker& values_;
    stacks::StackService& stacks_;
    std::vector<Row> table_;
    std::vector<Kind*> in_use_;  ///< Those that have a `last`.
};

}  // namespace trapline::resolve
