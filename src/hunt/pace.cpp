#include "hunt/pace.hpp"

#include <algorithm>

#include "os/clock.hpp"

namespace trapline::hunt {
namespace {

constexpr double share_for_samples = 0.7;

/// Enough for a usual program to load its libraries.
constexpr std::uint64_t most_saved_for_syscalls_ns = 10 * os::millisecond;
constexpr std::uint64_t most_saved_for_samples_ns = os::millisecond;

/// In a program that makes system calls all the time, a sample may spend so much on them to see its outcome.
constexpr double most_lent_to_syscalls_ns = os::millisecond;

}  // namespace

std::uint64_t Stopwatch::cost_ns() const noexcept {
    constexpr std::uint64_t dearest_ns = 2 * os::millisecond;
    return std::min(full_cost_ns(), dearest_ns);
}

std::uint64_t Stopwatch::full_cost_ns() const noexcept {
    // What a stop costs its thread before we hear of it and after we have resumed it, in a virtual machine.
    constexpr std::uint64_t unseen_cost_ns = 30'000;
    constexpr std::uint64_t most_for_our_own = 2;
    const std::uint64_t own_ns = os::now_ns(CLOCK_THREAD_CPUTIME_ID) - own_ns_;
    return unseen_cost_ns + std::min(os::now_ns() - began_ns_, most_for_our_own * own_ns);
}

Pace::Pace(double budget, std::uint64_t now_ns) noexcept
    : samples_{budget / (1 + budget) * share_for_samples, most_saved_for_samples_ns, now_ns},
      syscalls_{budget / (1 + budget) * (1 - share_for_samples), most_saved_for_syscalls_ns} {}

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
    const std::uint64_t covered_ns = std::min(cost_ns, credit_ns_);
    credit_ns_ -= covered_ns;
    samples_.charge(cost_ns - covered_ns, now_ns);
}

bool Pace::charge_syscall(std::uint64_t cost_ns, std::uint64_t now_ns) noexcept {
    const bool is_covered = syscalls_.debt_ns(now_ns) <= 0;
    (is_covered ? syscalls_ : samples_).charge(cost_ns, now_ns);
    return is_covered || samples_.debt_ns(now_ns) < most_lent_to_syscalls_ns;
}

}  // namespace trapline::hunt
