// Records on their way from a kernel ring to an engine.
#pragma once

#include <cstdint>
#include <vector>

#include "trapline/types.hpp"

namespace trapline::capture {

/// One record, copied out of its ring.
struct Record {
    std::uint64_t time_ns = 0;
    std::uint64_t lost = 0;     ///< How many records the ring has lost before this one, in all.
    std::uint32_t thread = 0;   ///< For `Backlog`, since the records of one thread tend to be alike.
    std::uint32_t repeats = 0;  ///< See `MemoryAccess::repeats`.
    /// Laid out as the feed likes; empty if the record only tells of loss.
    std::vector<std::uint64_t> fields;
    Address stack_address = 0;
    std::vector<std::uint64_t> stack;

    bool operator==(const Record&) const = default;
};

/// The reading end of one perf ring or BPF ring buffer. Any thread may use it, but one at a time.
class Feed {
public:
    virtual ~Feed() = default;

    /// Signals an edge-triggered epoll as the ring fills, at least once for each eighth past the first.
    virtual int fd() const noexcept = 0;

    /// How full the ring is, from 0 to 1.
    virtual double fill() const noexcept = 0;

    /// Moves the oldest record into `record`; false if there is none.
    virtual bool read(Record& record) = 0;
};

}  // namespace trapline::capture
