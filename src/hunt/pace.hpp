// Keeping a hunt within its budget.
#pragma once

#include <algorithm>
#include <cstdint>

#include "os/clock.hpp"

namespace trapline::hunt {

/// Measures how long we keep the program waiting.
class Stopwatch {
public:
    /// Leaves out the wait for a processor on an overloaded machine, and the first reading of a module's
    /// tables: either would leave a short run without samples.
    std::uint64_t cost_ns() const noexcept;
    /// The same with that reading.
    std::uint64_t full_cost_ns() const noexcept;

private:
    std::uint64_t began_ns_ = os::now_ns();
    std::uint64_t own_ns_ = os::now_ns(CLOCK_THREAD_CPUTIME_ID);
};

/// A program loses time to samples, and to the stops at its system calls that make samples safe. Each has an
/// account, which fills as time passes. A command also has an allowance, which does not.
class Pace {
public:
    /// `budget` is the slowdown that both may cause: with 1, they take half of the time.
    Pace(double budget, std::uint64_t now_ns) noexcept;

    /// Samples are free until they have cost so much.
    void set_credit(std::uint64_t credit_ns) noexcept { credit_ns_ = credit_ns; }

    void set_allowance(std::uint64_t allowance_ns) noexcept { allowance_ns_ = allowance_ns; }
    bool has_allowance() const noexcept { return allowance_ns_ != 0; }
    void use_allowance(std::uint64_t cost_ns) noexcept { allowance_ns_ -= std::min(cost_ns, allowance_ns_); }

    std::uint64_t sample_due_ns() const noexcept { return samples_.even_ns; }

    /// What samples may cost in so much time.
    std::uint64_t earned_in(std::uint64_t time_ns) const noexcept {
        return static_cast<std::uint64_t>(static_cast<double>(time_ns) * samples_.rate);
    }

    void charge_sample(std::uint64_t cost_ns, std::uint64_t now_ns) noexcept;

    /// Returns false once the program must be left to make its system calls without stopping, until the next
    /// sample.
    bool charge_syscall(std::uint64_t cost_ns, std::uint64_t now_ns) noexcept;

private:
    struct Account {
        double rate = 0;
        std::uint64_t most_saved_ns = 0;
        std::uint64_t even_ns = 0;  ///< When it is neither in credit nor in debt.

        void charge(std::uint64_t cost_ns, std::uint64_t now_ns) noexcept;
        double debt_ns(std::uint64_t now_ns) const noexcept;
    };

    Account samples_;
    Account syscalls_;
    std::uint64_t credit_ns_ = 0;
    std::uint64_t allowance_ns_ = 0;
};

}  // namespace trapline::hunt
