// From accesses to hits, whichever source captured them.
#pragma once

#include "resolve/access_stack.hpp"
#include "resolve/confirmer.hpp"
#include "resolve/hit_queue.hpp"
#include "resolve/logged_write.hpp"
#include "resolve/repeated_traps.hpp"
#include "resolve/trap_decoder.hpp"
#include "resolve/value_tracker.hpp"

namespace trapline::resolve {

/// For each access it finds the ranges and the instruction (`TrapDecoder`), the values (`ValueTracker`) and
/// the stack (`AccessStack`), and evaluates `--if` and `--show`. The hit then waits in a `HitQueue` while
/// later traps may bear on it. It reaches the program only through the `ProcessView`, and the time only
/// through the tracker's clock, so recorded events can drive it.
class HitBuilder {
public:
    /// All four must outlive it.
    HitBuilder(const Settings& settings, const ValueTracker& values, stacks::StackService& stacks,
               Output& output);

    /// `event` holds a `capture::MemoryAccess`. Events must come in the order of their times.
    void on_access(const ProcessView& process, const capture::Event& event);

    /// What the `repeats` of an access have in common: the watch, the thread and the instruction. Nothing
    /// unless each of those traps is sure to have been one hit.
    std::optional<Hit> describe_repeats(const ProcessView& process, const capture::Event& event);

    /// `fired` has a word as it was at `event`, which was no access.
    void on_word(const ProcessView& process, const capture::Event& event, const capture::FiredSlot& fired);

    // For the logged writes of some stretch of time, in which there was no trap.

    /// For the first to each word. With `follows_last_seen`, no other logged write can have come before it.
    void before_logged(const ProcessView& process, const LoggedWrite& first, bool follows_last_seen);
    /// For those that may be hits. `--if` must need nothing but the hit.
    void add_logged(const ProcessView& process, const LoggedWrite& write, const LoggedDetail& detail);
    /// For each thread's last to each word.
    void after_logged(const LoggedWrite& last);

    /// Every access up to that time has been given.
    void advance(std::uint64_t time_ns);
    /// Every trap of the instructions so far has been given, as when their threads are stopped.
    void close_finished_hits();
    /// Passes on all hits that are pending.
    void flush();

    /// From now on no hit may be dropped, however slow the host is.
    void keep_all() noexcept { queue_.keep_all(); }

    TrapDecoder& traps() noexcept { return traps_; }

    /// Makes a hit on each of the trap's ranges, with no values, and merged with no other trap.
    void add_without_values(const DecodedTrap& trap);

private:
    void on_trap(const DecodedTrap& trap, const std::shared_ptr<WatchedRange>& watched);
    PendingHit& begin_hit(const DecodedTrap& trap, const std::shared_ptr<WatchedRange>& watched);
    void look_at_word(const ProcessView& process, const std::shared_ptr<WatchedRange>& watched,
                      const capture::FiredSlot& fired, const ValueTracker::Accessor& finder);
    void report_change(PendingHit& pending, const KnownBytes& before, const KnownBytes& after,
                       KnownBytes::Mask changed, const ProcessView& process);
    bool settle_direction(const AccessInProcess& access, PendingHit& pending);
    void check_old_value(const PendingHit& pending, const ProcessView& process);
    void complete(const DecodedTrap& trap, PendingHit& pending);
    void on_touched(const ProcessView& process, const capture::Event& event,
                    const capture::TouchedRanges& touched);
    bool describe(const AccessInProcess& access, PendingHit& pending);
    select::Verdict judge(const AccessInProcess& access, const Hit& hit) const;
    void evaluate(const AccessInProcess& access, PendingHit& pending) const;
    void evaluate_if_approximate(const AccessInProcess& access, PendingHit& pending) const;
    void release(std::uint64_t time_ns) { queue_.release(settings_.without_delay ? UINT64_MAX : time_ns); }

    const Settings& settings_;
    const ValueTracker& values_;
    Output& output_;
    TrapDecoder traps_;
    AccessStack stack_;
    HitQueue queue_;
    RepeatedTraps repeated_;
    Confirmer confirmer_{values_, queue_};
    std::vector<std::byte> stack_copy_;
    bool has_judged_unverified_old_ = false;
};

}  // namespace trapline::resolve
