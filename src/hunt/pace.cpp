#include "hunt/pace.hpp"

#include <algorithm>

#include "os/clock.hpp"

namespace trapline::hunt {
namespace {

constexpr double share_for_samples = 0.7;

/// Enough for a usual program to load its libraries.
constexpr std::uint64_t most_saved_for_calls_ns = 10 * os::millisecond;
constexpr std::uint64_t most_saved_for_samples_ns = os::millisecond;

/// In a program that makes calls all the time, a sample may spend so much on them to see its outcome.
constexpr double most_lent_to_calls_ns = os::millisecond;

}  // namespace

Pace::Pace(double budget, std::uint64_t now_ns) noexcept
    : samples_{budget * share_for_samples, most_saved_for_samples_ns, now_ns},
      calls_{budget * (1 - share_for_samples), most_saved_for_calls_ns} {}

void Pace::Account::charge(std::uint64_t cost_ns, std::uint64_t now_ns) noexcept {
    const auto time_to_earn = [&](std::uint64_t amount_ns) {
        constexpr double longest_ns = 1e15;
        return static_cast<std::uint64_t>(std::min(static_cast<double>(amount_ns) / rate, longest_ns));
    };
    even_ns =
        std::max(even_ns, now_ns - std::min(now_ns, time_to_earn(most_saved_ns))) + time_to_earn(cost_ns);
}

double Pace::Account::debt_ns(std::uint64_t now_ns) const noexcept {
    return (static_cast<double>(even_ns) - static_cast<double>(now_ns)) * rate;
}

void Pace::charge_sample(std::uint64_t cost_ns, std::uint64_t now_ns) noexcept {
    samples_.charge(cost_ns, now_ns);
}

bool Pace::charge_call(std::uint64_t cost_ns, std::uint64_t now_ns) noexcept {
    const bool is_covered = calls_.debt_ns(now_ns) <= 0;
    (is_covered ? calls_ : samples_).charge(cost_ns, now_ns);
    return is_covered || samples_.debt_ns(now_ns) < most_lent_to_calls_ns;
}

}  // namespace trapline::hunt
