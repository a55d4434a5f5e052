#include "patch/clock.hpp"

#include <algorithm>

#include "arch/trampoline.hpp"
#include "os/clock.hpp"

namespace trapline::patch {

TickClock::TickClock() {
    read();
    read();
}

/// Of a few attempts, the quickest has been disturbed least.
void TickClock::read() {
    constexpr int attempts = 4;
    constexpr std::size_t most_readings = 1 << 14;
    Reading best;
    std::uint64_t least_spread = UINT64_MAX;
    for (int attempt = 0; attempt < attempts; ++attempt) {
        const std::uint64_t before = arch::read_ticks();
        const std::uint64_t time_ns = os::now_ns();
        const std::uint64_t spread = arch::read_ticks() - before;
        if (spread < least_spread) best = {before + spread / 2, time_ns};
        least_spread = std::min(least_spread, spread);
    }
    readings_.push_back(best);
    if (readings_.size() > most_readings) readings_.pop_front();
}

std::uint64_t TickClock::interpolate(std::uint64_t given, std::uint64_t Reading::*from,
                                     std::uint64_t Reading::*to) const {
    const auto later = std::ranges::lower_bound(readings_, given, {}, from);
    if (later == readings_.end()) return readings_.back().*to;
    if (later == readings_.begin()) return readings_.front().*to;
    const Reading& begin = *std::prev(later);
    const Reading& end = *later;
    const auto scaled = static_cast<__uint128_t>(given - begin.*from) * (end.*to - begin.*to);
    return begin.*to + static_cast<std::uint64_t>(scaled / (end.*from - begin.*from));
}

std::uint64_t TickClock::ticks_at(std::uint64_t time_ns) {
    if (time_ns > readings_.back().time_ns) read();
    return interpolate(time_ns, &Reading::time_ns, &Reading::ticks);
}

std::uint64_t TickClock::time_at(std::uint64_t ticks) const {
    return interpolate(ticks, &Reading::ticks, &Reading::time_ns);
}

}  // namespace trapline::patch
