#pragma once

#include <cstdint>
#include <ctime>

#include "trapline/types.hpp"

namespace trapline::os {

/// Nanoseconds on `clock`. Every event is stamped with CLOCK_MONOTONIC: perf and BPF both offer it.
inline std::uint64_t now_ns(clockid_t clock = CLOCK_MONOTONIC) noexcept {
    timespec now{};
    clock_gettime(clock, &now);
    return static_cast<std::uint64_t>(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
}

/// What all threads of a process have used; 0 if it has gone.
inline std::uint64_t processor_time_of(Pid pid) noexcept {
    clockid_t clock{};
    return clock_getcpuclockid(pid.value, &clock) == 0 ? now_ns(clock) : 0;
}

constexpr std::uint64_t millisecond = 1'000'000;

}  // namespace trapline::os
