// Reading the rings in which trampolines log their writes, at a few nanoseconds an entry.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "patch/catalogue.hpp"
#include "select/repeats.hpp"

namespace trapline::patch {

struct Write {
    arch::LogEntry entry;
    Tid tid;
    select::Repeats repeats;
};

/// The writes of some stretch of time. Each list is in the order of time.
struct Batch {
    std::vector<Write> firsts;  ///< The first write to each word.
    std::vector<Write> hits;    ///< Those that are passed on singly, with the others as their repeats.
    std::vector<Write> lasts;   ///< Each thread's last write to each word.
    std::uint64_t size = 0;
    /// One thread has made them all, and no other write to their words has come between them.
    bool is_unbroken = false;
};

class LogReader {
public:
    LogReader(SharedMemory& shared, const Catalogue& catalogue, const Settings& settings)
        : shared_(shared), catalogue_(catalogue), settings_(settings) {}

    bool has_ring(Tid thread) const;
    /// Does nothing if all rings are taken: the thread then goes on trapping.
    void give_ring(Tid thread, Address thread_pointer);
    /// For a thread that has ended, and whose entries have been read.
    void take_ring(Tid thread);
    /// See `TrampolineExit::owes_entry`.
    void complete_entry(Tid thread);

    bool has_entries() const;
    /// Is a ring nearly full?
    bool is_behind() const;
    /// The oldest entries up to that time. Null if there are none. It lasts until the next call.
    const Batch* read(std::uint64_t ticks);

    /// Has the program overwritten a ring?
    bool is_damaged() const noexcept { return is_damaged_; }

private:
    struct Ring {
        Tid thread;
        std::size_t index = 0;
        arch::ThreadLog* log = nullptr;
        std::span<const arch::LogEntry> entries;
        std::uint64_t tail = 0;
        std::uint64_t end = 0;  ///< Of the batch.

        const arch::LogEntry& operator[](std::uint64_t position) const noexcept {
            return entries[position & (entries.size() - 1)];
        }
        std::uint64_t head() const noexcept {
            return std::atomic_ref(log->head).load(std::memory_order_acquire);
        }
        void make_room() const noexcept { publish(log->limit, tail + entries.size()); }
        std::uint64_t first_after(std::uint64_t ticks) const noexcept;
    };

    /// The entries of one ring with one label, in one batch.
    struct Tally {
        std::uint64_t count = 0;
        std::uint64_t unchanged = 0;  ///< These three leave out the hits that are passed on singly.
        __int128 integers = 0;
        double reals = 0;
        std::size_t oldest_hit = 0;  ///< In `Batch::hits`.

        void add(const arch::LogEntry& entry, Label label) noexcept;
        select::Repeats repeats(std::uint64_t singles, Label label) const;
    };

    const Ring* ring_of(Tid thread) const;
    void find_ends(std::uint64_t ticks);
    void scan(Ring& ring, bool ends_at_break);
    void sum_up(const Ring& ring);

    SharedMemory& shared_;
    const Catalogue& catalogue_;
    const Settings& settings_;
    std::vector<Ring> rings_;
    std::map<std::size_t, Address> slots_;  ///< Of the table of logs. None is ever freed.
    std::vector<Tally> tallies_;
    std::vector<std::uint32_t> labels_seen_;
    Batch batch_;
    bool is_damaged_ = false;
};

}  // namespace trapline::patch
