// The one owner of values: what each range in the debug registers last held, and how far that can be trusted.
#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "capture/events.hpp"
#include "resolve/process_view.hpp"
#include "resolve/settings.hpp"
#include "resolve/transition.hpp"

namespace trapline::resolve {

/// A trap does not say what memory held before the access, so a hit's old value is the last value seen. That
/// is wrong if a write went unseen, or if the traps of two threads came in another order than their writes.
/// The rules for both are here; `HitQueue` and `Confirmer` apply them to hits that are waiting. Page
/// protection copies the old value, and needs none of this.
class ValueTracker {
public:
    /// How long after a write the trap of a rival, another thread that wrote at the same time, may arrive.
    static constexpr std::uint64_t rival_wait_ns = 50'000'000;
    /// A write shows in memory up to so long before the time of its trap.
    static constexpr std::uint64_t trap_latency_ns = 1'000'000;

    /// One trap's thread and time.
    struct Accessor {
        Tid tid;
        std::uint64_t time_ns = 0;
        bool stopped = false;  ///< As in `capture::MemoryAccess`.
    };

    /// What a write has shown about the writes before it.
    struct Rivalry {
        bool follows_rival = false;
        bool begins_overwriting = false;  ///< A value that was read at a recent trap may be a rival's.
    };

    ValueTracker(const Settings& settings, Clock clock);

    std::uint64_t now_ns() const { return clock_(); }

    // As ranges come and go, and when writes may have gone unseen.

    /// `part` of the range has got debug registers. Its value is unknown.
    static void track(WatchedRange& watched, Range part);
    /// Reads the values that are unknown. The process must not be running.
    static void read_unknown(const RangeSet& ranges, Memory& memory);
    /// Reads all values of a process that may be running. A write that traps before now, or just after, will
    /// not rely on them.
    void read_while_running(const RangeSet& ranges, Memory& memory) const;
    /// Makes the values unknown, as far as they lie in `part`.
    static void forget(const RangeSet& ranges, Range part = {0, ~Address{0}});
    /// The same, but only for memory that no other process has.
    static void forget_private_memory(const RangeSet& ranges);

    // Which processes have the same memory.

    /// `copy` is a child's copy of its parent's range.
    static void inherit(WatchedRange& copy);
    /// The child has turned out to use its parent's memory, as after vfork.
    static void share_with_parent(const RangeSet& ranges);
    /// It has turned out to have memory of its own. Until one of the two is known, its writes make those
    /// bytes of its parent unknown.
    static void separate_from_parent(const RangeSet& ranges);
    /// A page fault has found no page at `page`, so what was there may have been discarded.
    static void note_missing_page(const RangeSet& ranges, Range page);
    /// Gives each range that lies in a shared one of the `mappings` the history that other processes have for
    /// that memory. With `are_new`, the mappings have just been made, or have had their protection changed.
    void note_mappings(const RangeSet& ranges, std::span<const os::Mapping> mappings, bool are_new);

    // For one instruction, in this order. `HitBuilder` calls them.

    /// Call it before `start`, unless the instruction only reads. If bytes were read so late that they may be
    /// this write's already, it forgets them, and returns the time of that reading.
    static std::optional<std::uint64_t> retract_late_read(WatchedRange& watched, std::uint64_t time_ns);
    /// The same for bytes that a rival's trap has found changed, if this write explains that. They get their
    /// earlier value back.
    static std::optional<std::uint64_t> retract_found_change(WatchedRange& watched,
                                                             const Transition::Evidence& write,
                                                             const Accessor& writer);
    /// Starts `transition` from the last value seen, or from what the source read before the access.
    void start(WatchedRange& watched, Transition& transition, const capture::FiredSlot& fired,
               capture::Timing timing, std::uint64_t time_ns) const;
    /// For each trap of a write. `continues` is false for the first.
    static Rivalry note_write(WatchedRange& watched, const Transition& transition, const Accessor& writer,
                              bool continues);
    /// Takes the bytes that `transition` lacks from memory as it is now.
    void read_late(WatchedRange& watched, Transition& transition, Memory& memory) const;
    /// Makes what the instruction left the last value seen.
    void commit(WatchedRange& watched, const Transition& transition, const ProcessView& process) const;
    /// A reading of memory has agreed with those bytes of the last value seen.
    static void confirm(WatchedRange& watched, KnownBytes::Mask bytes) noexcept;
    /// After the instruction's last trap: if that has shown a change that no write so far explains, takes it
    /// into the last value seen. Returns whether it is to be reported, as it is unless rivals are at work.
    static bool accept_found_change(WatchedRange& watched, const Transition& transition,
                                    const Accessor& finder, const ProcessView& process);

    /// The accessor was stopped until `now_ns`. No rival's trap could be taken meanwhile, so the time to wait
    /// for one begins only then.
    static void note_resumed(WatchedRange& watched, const Accessor& accessor, std::uint64_t now_ns);

    /// Can more than one thread reach the range?
    static bool is_contested(const WatchedRange& watched, const ProcessView& process);
    /// Does the run leave out threads, CPUs or code that may write the range?
    bool misses_writers(const WatchedRange& watched, const ProcessView& process) const noexcept;
    /// Is the last value seen sure to be what all of the range holds, until this thread's next trap?
    bool is_beyond_doubt(const WatchedRange& watched, const ProcessView& process) const;
    static bool sees_syscalls(const WatchedRange& watched, const ProcessView& process) noexcept {
        return process.sees_kernel && arch::traps_on_kernel_access(watched.place.range.begin);
    }
    /// Does it miss writers, or can a system call or another process write the range without a trap?
    bool may_miss_writes(const WatchedRange& watched, const ProcessView& process) const noexcept;
    /// Might the new value of the bytes of `part` be wrong, by what is known so far?
    bool is_approximate(const WatchedRange& watched, const Transition& transition, KnownBytes::Mask part,
                        const Accessor& accessor, const ProcessView& process) const;
    /// If its new value was read late: the time until which `retract_late_read` may take that back.
    static std::optional<std::uint64_t> retractable_until(const WatchedRange& watched,
                                                          const Transition& transition);
    /// May a write that trapped at `earlier_ns` really have come after the write of `later`?
    static bool may_be_reordered(std::uint64_t earlier_ns, const Accessor& later) noexcept;

    // For accesses that no debug register has seen.

    /// The finder has read `fired.word` at a time when it had no trap on its way. If that shows that a write
    /// went unseen, or that a rival's trap is on its way, returns what the range held before.
    static std::optional<KnownBytes> note_word(WatchedRange& watched, const capture::FiredSlot& fired,
                                               const Accessor& finder);
    /// A write that took no trap has left the known bytes of `left`.
    static void note_exact_write(WatchedRange& watched, const KnownBytes& left, const Accessor& writer);
    /// Page protection has caught an access to the range, and no thread has run since.
    static void read_again(WatchedRange& watched, Memory& memory);
    /// The engine has skipped writes, and the last of them left `word` in the range's one slot.
    static void note_skipped_writes(WatchedRange& watched, std::uint64_t word);
    /// The range held `found` at a time when no trap was on its way. If that shows that a write went unseen,
    /// returns what the range held before.
    static std::optional<KnownBytes> reconcile(WatchedRange& watched, const KnownBytes& found);

private:
    using History = TrackedValue::History;

    static History& history_of(const WatchedRange& watched) noexcept;
    static bool has_recent_rival(const History& history, const Accessor& accessor) noexcept;
    static void expect_rival(History& history, const KnownBytes& before, KnownBytes::Mask changed,
                             const Accessor& finder) noexcept;
    void move_to(WatchedRange& watched, const std::optional<SharedPlace>& place, const RangeSet& ranges);

    const Settings& settings_;
    Clock clock_;
    /// By the index of the watch, the place and the size: each watch counts a write by itself.
    std::map<std::tuple<std::size_t, SharedPlace, std::uint64_t>, std::weak_ptr<History>> shared_;
    std::size_t shared_in_use_ = 0;  ///< How many of those were left when the expired ones were last removed.
};

}  // namespace trapline::resolve
