// Reading the rings in which trampolines log their writes, at a few nanoseconds an entry.
#pragma once

#include <optional>
#include <vector>

#include "patch/catalogue.hpp"
#include "patch/rings.hpp"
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
        : rings_(shared), catalogue_(catalogue), settings_(settings) {}

    Rings<arch::LogEntry>& rings() noexcept { return rings_; }
    const Rings<arch::LogEntry>& rings() const noexcept { return rings_; }

    /// The oldest entries up to that time. Null if there are none. It lasts until the next call.
    const Batch* read(std::uint64_t ticks);

private:
    using Ring = Rings<arch::LogEntry>::Ring;

    /// The entries of one ring with one label, in one batch.
    struct Tally {
        std::uint64_t singles = 0;
        std::size_t oldest_hit = 0;  ///< Of those, in `Batch::hits`.
        resolve::WriteSum others;
    };

    void scan(Ring& ring, bool ends_at_break);
    void sum_up(const Ring& ring);

    Rings<arch::LogEntry> rings_;
    const Catalogue& catalogue_;
    const Settings& settings_;
    std::vector<Tally> tallies_;
    std::vector<std::uint32_t> labels_seen_;
    Batch batch_;
};

}  // namespace trapline::patch
