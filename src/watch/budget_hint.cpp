#include "watch/budget_hint.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "os/clock.hpp"

namespace trapline::watch {
namespace {

/// A process that has ended counts for nothing.
std::uint64_t cpu_time_ns(std::span<const Pid> processes) {
    std::uint64_t total_ns = 0;
    for (const Pid pid : processes) total_ns += os::processor_time_of(pid);
    return total_ns;
}

}  // namespace

std::optional<std::string> BudgetHint::update(Engine engine, std::uint64_t traps,
                                              std::span<const Pid> processes) {
    constexpr std::uint64_t fewest_traps = 32;
    constexpr std::uint64_t least_cost_ns = 100 * os::millisecond;
    if (was_given_) return {};
    const Totals now{os::now_ns(), cpu_time_ns(processes), traps};
    const Totals since = std::exchange(since_, now).value_or(now);
    const std::uint64_t count = now.traps - since.traps;
    if (count < fewest_traps) return {};

    if (!cost_) cost_.emplace(engine);
    cost_->update(traps);
    const std::uint64_t passed_ns = now.time_ns - since.time_ns;
    const bool fits_suggested_budget = 20 * count * cost_->current_ns() < passed_ns;
    if (fits_suggested_budget) return {};
    const std::uint64_t cost_ns = count * cost_->idle_ns();
    if (cost_ns < least_cost_ns) {
        since_ = since;  // Too little to judge by, so far.
        return {};
    }
    // On a loaded machine a program runs for only a part of the time that passes.
    const std::uint64_t ran_ns = std::min(passed_ns, now.cpu_ns - std::min(now.cpu_ns, since.cpu_ns));
    if (2 * cost_ns <= ran_ns) return {};
    was_given_ = true;
    return fmt::format(
        "at {} traps a second, the watch takes more than half of the program's time; --budget 5% would watch "
        "only part of the time",
        count * 1'000'000'000 / passed_ns);
}

}  // namespace trapline::watch
