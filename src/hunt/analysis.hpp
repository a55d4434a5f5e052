// What to do with a sample: where to put the debug registers, and what their traps mean.
#pragma once

#include <memory>
#include <vector>

#include "hunt/pace.hpp"
#include "hunt/sampler.hpp"
#include "hunt/tally.hpp"

namespace trapline::hunt {

/// A thread that has been stopped at a random moment.
struct SamplePoint {
    Pid pid;
    Tid tid;
    Address ip = 0;
    double weight = 1;  ///< How much of the program's work it stands for.
};

class Analysis {
public:
    Analysis(Sampler& sampler, Tally& tally) noexcept : sampler_(sampler), tally_(tally) {}
    virtual ~Analysis() = default;

    /// Before each run of a command, counted from 0.
    virtual void begin_run(std::uint64_t /*run*/) {}

    virtual void sample(const SamplePoint& moment) = 0;
    /// In place of a sample, when the thread is in the kernel. It need not be stopped.
    virtual void sample_outside_code(Pid /*pid*/, Tid /*tid*/) {}
    virtual void on_trap(const trace::Stop& stop, const arch::Slot& slot) = 0;
    virtual void after_stop(const trace::Stop& /*stop*/) {}
    /// No stop is waiting, and the threads run on next.
    virtual void before_resuming() {}

    /// Has it breakpoint instructions in the process? The allowance pays for the stops that those need.
    virtual bool is_sweeping(Pid /*pid*/) const { return false; }
    /// Does the allowance pay for all that happens now?
    virtual bool is_using_allowance() const { return false; }

    /// While there is a deadline, no other sample is taken.
    virtual std::optional<std::uint64_t> deadline_ns() const noexcept { return {}; }
    /// Is the deadline near, and the outcome worth exceeding the budget for? Later samples are then put off.
    virtual bool is_concluding() const noexcept { return false; }
    virtual void on_deadline() {}

    /// Gives up any sample that is under way in that process, and unparks its thread.
    virtual void cancel(Pid pid) = 0;

    /// Gives one thread, or all, the slots that they should have now. Stopping a thread to take a slot away
    /// costs more than a trap, so one that is no longer wanted may stay until it fires.
    void arm(Pid pid, Tid tid);
    void arm(Pid pid);

    virtual std::uint64_t samples() const noexcept { return samples_; }
    virtual Coverage coverage() const { return {}; }

protected:
    virtual std::vector<arch::Slot> slots_of(Pid pid, Tid tid) const = 0;
    /// Such a thread gets its slots when it is released.
    virtual bool is_held(Tid /*tid*/) const { return false; }

    Sampler& sampler() const noexcept { return sampler_; }
    Tally& tally() const noexcept { return tally_; }
    /// Returns how many there have been.
    std::uint64_t count_sample() noexcept { return ++samples_; }

private:
    Sampler& sampler_;
    Tally& tally_;
    std::uint64_t samples_ = 0;
};

/// The slot that shows another thread's access to be in conflict with `access` to `range`.
constexpr arch::Slot conflict_with(Range range, Access access) noexcept {
    return {range, writes(access) ? Access::read_write : Access::write};
}

std::unique_ptr<Analysis> find_races(Sampler& sampler, Tally& tally, Pace& pace);
std::unique_ptr<Analysis> find_sharing(Sampler& sampler, Tally& tally);
std::unique_ptr<Analysis> find_waste(Sampler& sampler, Tally& tally);

}  // namespace trapline::hunt
