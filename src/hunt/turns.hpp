// How long to hold threads: until each of the others has had its turn.
#pragma once

#include <map>
#include <optional>

#include "trapline/types.hpp"

namespace trapline::hunt {

/// A thread has had its turn when it blocks, or has run for long enough. That is measured in the thread's own
/// processor time, so the load of the machine hardly matters.
class Turns {
public:
    /// A thread that sleeps for a set time is waited for, up to `sleep_ns` in all for each thread.
    Turns(std::uint64_t turn_ns, std::uint64_t sleep_ns) noexcept : turn_ns_(turn_ns), sleep_ns_(sleep_ns) {}

    /// The thread has got to new code, or has been released.
    void begin(Tid tid) { threads_[tid].ran_ns.reset(); }
    void forget(Tid tid) { threads_.erase(tid); }

    /// For a thread that is not stopped.
    bool is_over(Tid tid);
    /// Does it sleep, in such a way that it would not be waited for?
    bool is_blocked(Tid tid);

    /// How long the threads that were asked about have run or slept in their turns, since the last call.
    std::uint64_t take_elapsed_ns() noexcept;

private:
    struct Turn {
        std::optional<std::uint64_t> ran_ns;  ///< Nothing before the first look in this turn.
        std::uint64_t processor_ns = 0;       ///< At the latest look.
        std::uint64_t looked_ns = 0;
        std::uint64_t slept_ns = 0;
    };

    bool has_slept_enough(Turn& turn, bool will_wake);
    bool has_run_enough(Tid tid, Turn& turn);

    std::uint64_t turn_ns_;
    std::uint64_t sleep_ns_;
    std::uint64_t elapsed_ns_ = 0;
    std::map<Tid, Turn> threads_;
};

}  // namespace trapline::hunt
