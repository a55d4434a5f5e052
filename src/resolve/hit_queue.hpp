// Hits that wait, in order, while later traps may still add to them or cast doubt on their values.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "resolve/trap_decoder.hpp"
#include "resolve/value_tracker.hpp"

namespace trapline::resolve {

/// What one execution of one instruction did to one range.
struct PendingHit {
    Hit hit;
    std::shared_ptr<WatchedRange> watched;
    Transition transition;
    std::optional<select::Verdict> verdict;  ///< Nothing if it is no hit, as a write under a watch of reads.
    /// Should the new value turn out approximate: the verdict, and the entries of `show` that become unknown.
    select::Verdict verdict_if_approximate = select::Verdict::holds;
    std::vector<std::size_t> shown_from_new;
    KnownBytes::Mask reported = 0;  ///< The bytes that its values are of.
    std::optional<Unseen> unseen;   ///< A change before it, which its trap has shown.
    KnownBytes::Mask unseen_bytes = 0;
    KnownBytes::Mask unconfirmed_before = 0;  ///< `TrackedValue::unconfirmed`, when the instruction began.
    std::uint64_t unconfirmed = 0;  ///< What `Confirmer` must pass to `confirm`, or else it is approximate.
    select::Repeats repeats;
    bool keep = false;         ///< As in `Output::hit`.
    std::uint64_t due_ns = 0;  ///< It waits at least until every trap up to this time has been seen.

    // For recognising further traps of the same instruction. All are as of its latest trap.
    bool open = false;  ///< More may come.
    arch::Registers registers;
    std::optional<arch::Repeat> repeat;
    std::optional<std::uint64_t> countdown;  ///< As in `capture::KernelState`.
    unsigned slots_fired = 0;                ///< With those registers; a bit for each of the range's slots.
    std::uint64_t resumed_ns = 0;            ///< When the thread could go on.
};

/// One instruction can raise several traps: one for each slot that it touches and, for a string instruction
/// such as `rep stosb`, one for each element. The queue gathers them into one hit. It reuses its entries, so
/// that a hit allocates nothing.
class HitQueue {
public:
    explicit HitQueue(Output& output) noexcept : output_(output) {}

    /// The open hit on `watched` that `trap` belongs to, if there is one. Any other of that thread is closed.
    PendingHit* find_continued(const DecodedTrap& trap, const WatchedRange& watched);
    /// A new entry at the end, whose `hit` still has the contents of an old one.
    PendingHit& push(const std::shared_ptr<WatchedRange>& watched, bool keep);
    /// Notes a trap that belongs to `pending`, and leaves that open if more are to be expected. Returns
    /// whether it is a string instruction that has more to do in the range.
    bool note_trap(PendingHit& pending, const DecodedTrap& trap);

    /// Makes the new value of the latest write to `watched` before `read_ns` unknown.
    void retract_value(const WatchedRange& watched, std::uint64_t read_ns);
    /// A rival's write explains what the traps on `watched` up to `found_ns` took for a change with no hit.
    void retract_found_change(const WatchedRange& watched, KnownBytes::Mask explained,
                              std::uint64_t found_ns);
    /// Marks the recent values of `watched` that were only read at their traps as approximate.
    void mark_overwritten_hits(const WatchedRange& watched);
    void confirm(std::uint64_t id) noexcept;
    /// `pending` follows the write of a rival. Marks the values that rested on their order as approximate.
    void mark_racing_hits(const PendingHit& pending, const ValueTracker::Accessor& writer);

    /// Closes the hits whose next trap would have come by `time_ns`.
    void close_overdue(std::uint64_t time_ns);
    /// Closes all hits but those of string instructions that have more to do.
    void close_finished();
    void close_all();
    /// Passes hits on from the front, as long as they are closed and due by `time_ns`.
    void release(std::uint64_t time_ns);
    void keep_all() noexcept { keep_all_ = true; }

private:
    void pass_on(PendingHit& pending);

    Output& output_;
    std::deque<std::unique_ptr<PendingHit>> queue_;
    std::vector<PendingHit*> open_;
    std::vector<std::unique_ptr<PendingHit>> spare_;
    bool keep_all_ = false;
};

}  // namespace trapline::resolve
