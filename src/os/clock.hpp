#pragma once

#include <cstdint>
#include <ctime>

namespace trapline::os {

/// Nanoseconds on `clock`. Every event is stamped with CLOCK_MONOTONIC: perf and BPF both offer it.
inline std::uint64_t now_ns(clockid_t clock = CLOCK_MONOTONIC) noexcept {
    timespec now{};
    clock_gettime(clock, &now);
    return static_cast<std::uint64_t>(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
}

constexpr std::uint64_t millisecond = 1'000'000;

}  // namespace trapline::os
