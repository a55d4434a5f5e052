// `--budget`: watching part of the time, and part of what does not fit the debug registers.
#pragma once

#include <random>

#include "watch/sources.hpp"
#include "watch/throttle.hpp"
#include "watch/trap_cost.hpp"

namespace trapline::watch {

class Budget {
public:
    /// `slowdown` is the share of its time that the program may lose. The watches are on, but for those that
    /// are sampled.
    Budget(double slowdown, Engine kind, control::Controller& controller, capture::Engine& engine,
           EventReader& reader, Sources& sources);

    /// Does what is due. Returns whether that has turned the debug registers on again.
    bool update();
    std::uint64_t due_ns() const noexcept;
    /// May traps be resolved now? That can take long, and the watch might have to go off meanwhile.
    bool allows_work() const noexcept { return is_off_ || throttle_.has_slack(); }

    /// Turns the debug registers off for good.
    void end();
    /// Records the gaps, and returns the share of the time and of the bytes that was watched.
    double account(run::RunLog& log);

private:
    /// Adds the time since the last call to the share that was watched, or to the rest.
    void measure_share();
    void turn_off();
    void turn_on();
    std::vector<control::Process*> sampled_processes() const;

    double slowdown_;
    control::Controller& controller_;
    capture::Engine& engine_;
    EventReader& reader_;
    Sources& sources_;
    TrapCost trap_cost_;
    Throttle throttle_;
    std::mt19937_64 random_;
    bool is_off_ = false;
    bool was_rationed_ = false;
    bool was_sampled_ = false;
    std::uint64_t traps_ = 0;
    std::uint64_t next_count_ns_ = 0;
    std::uint64_t rotation_due_ns_ = 0;

    bool has_ended_ = false;
    std::uint64_t measured_ns_;
    /// Bytes times nanoseconds.
    double wanted_ = 0;
    double watched_ = 0;
};

}  // namespace trapline::watch
