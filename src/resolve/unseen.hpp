// Noticing that a value has changed with no trap, as through another mapping of the same memory.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "resolve/value_tracker.hpp"

namespace trapline::resolve {

/// The record for a change of the `changed` bytes. Nothing if it has left the watched value as it was.
std::optional<Unseen> describe_change(const Settings& settings, const WatchedRange& watched,
                                      const KnownBytes& before, const KnownBytes& after,
                                      KnownBytes::Mask changed, std::uint64_t time_ns, Pid pid);

/// Memory that differs from the last value seen may only be ahead of a trap that is on its way. So a
/// difference is first suspected, and reported once the engine has caught up with no write in between.
class UnseenFinder {
public:
    /// What an engine knows of the traps that its filter has skipped. Asked only about `filtered` ranges.
    struct SkippedTraps {
        std::function<std::uint64_t()> trap_count;  ///< Delivered or not.
        /// What the word at that slot held at the process's latest trap on it.
        std::function<std::optional<std::uint64_t>(Pid, Address)> last_word;
    };

    UnseenFinder(const Settings& settings, const ValueTracker& values, Output& output, SkippedTraps skipped)
        : settings_(settings), values_(values), output_(output), skipped_(std::move(skipped)) {}

    /// Compares every range in the debug registers with memory.
    void look(std::span<const ProcessView> processes);
    /// Is there a difference that no write has explained since?
    bool suspects_any() const noexcept;
    /// Call it when every trap from before `look`, and from a little after, has been resolved.
    void confirm(std::span<const ProcessView> processes);

    /// Does memory differ from the last values seen?
    static bool differs(const ProcessView& process);
    /// Reports the differences at once. No thread that can write the memory may run, or have a trap on its
    /// way.
    void settle(const ProcessView& process);

private:
    struct Suspect {
        Pid pid;
        std::shared_ptr<WatchedRange> watched;
        KnownBytes found;
        std::uint64_t writes = 0;
        std::uint64_t time_ns = 0;
    };

    void reconcile(WatchedRange& watched, const KnownBytes& found, std::uint64_t time_ns, Pid pid);

    const Settings& settings_;
    const ValueTracker& values_;
    Output& output_;
    SkippedTraps skipped_;
    std::vector<Suspect> suspects_;
    /// The engine's count of traps at the latest `look`, and at the latest one that was confirmed.
    std::uint64_t traps_at_look_ = 0;
    std::uint64_t traps_confirmed_ = 0;
};

}  // namespace trapline::resolve
