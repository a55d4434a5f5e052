// Reading the rings in which trampolines log the calls of allocators.
#pragma once

#include <vector>

#include "patch/rings.hpp"

namespace trapline::patch {

struct Call {
    arch::CallEntry entry;
    Tid tid;
    std::uint32_t blocks_left_out = 0;  ///< See `control::LoggedCall`.
};

/// Most blocks are freed, and their bytes handed out again, before the table of blocks hears of them. Such a
/// pair of calls changes nothing in the end, and is left out at a few nanoseconds.
class CallSieve {
public:
    /// One that counts, by its place among `entries`.
    struct Kept {
        std::uint32_t index = 0;
        std::uint32_t blocks_left_out = 0;  ///< See `control::LoggedCall`.
    };

    /// `entries` are in the order of time, and so is the result. It lasts until the next call.
    std::span<const Kept> sift(std::span<const arch::CallEntry> entries);

private:
    /// What happens later at one address.
    struct Later {
        Address pointer = 0;
        std::uint64_t covered = 0;  ///< The largest block that begins there; 0 if there is none.
        std::uint32_t release = 0;  ///< The index plus one of a release that waits for its allocation.
        std::uint16_t layer = 0;
    };

    std::vector<Later> table_;
    std::vector<Kept> kept_;
};

class CallReader {
public:
    explicit CallReader(SharedMemory& shared) noexcept : rings_(shared) {}

    Rings<arch::CallEntry>& rings() noexcept { return rings_; }
    const Rings<arch::CallEntry>& rings() const noexcept { return rings_; }

    /// The oldest calls up to that time that count, until the next call. Nothing if there are none.
    std::optional<std::span<const Call>> read(std::uint64_t ticks);
    /// How many entries it has read since this was last asked.
    std::uint64_t take_count() noexcept { return std::exchange(count_, 0); }

private:
    using Ring = Rings<arch::CallEntry>::Ring;

    void read_alone(Ring& ring);
    void merge();

    Rings<arch::CallEntry> rings_;
    std::vector<Call> calls_;
    std::vector<arch::CallEntry> merged_;
    std::vector<Call> result_;
    CallSieve sieve_;
    std::uint64_t count_ = 0;
};

}  // namespace trapline::patch
