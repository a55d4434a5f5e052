// Between the ticks with which trampolines stamp their writes, and the times of traps.
#pragma once

#include <cstdint>
#include <deque>

namespace trapline::patch {

/// A trap's time lies some hundred nanoseconds from the writes before and after it, and the kernel changes
/// the rate of its clock at will. So both clocks are read again and again, and times are interpolated.
class TickClock {
public:
    /// Reads both clocks.
    TickClock();

    /// `time_ns` must be in the past.
    std::uint64_t ticks_at(std::uint64_t time_ns);
    std::uint64_t time_at(std::uint64_t ticks) const;

private:
    struct Reading {
        std::uint64_t ticks = 0;
        std::uint64_t time_ns = 0;
    };

    void read();
    std::uint64_t interpolate(std::uint64_t given, std::uint64_t Reading::*from,
                              std::uint64_t Reading::*to) const;

    std::deque<Reading> readings_;
};

}  // namespace trapline::patch
