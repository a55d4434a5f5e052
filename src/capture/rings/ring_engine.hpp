// What the engines that never stop the target have in common.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "capture/engine.hpp"
#include "capture/rings/breakpoints.hpp"
#include "capture/rings/merger.hpp"
#include "capture/rings/sideband.hpp"

namespace trapline::capture {

/// Breakpoint events whose traps arrive through rings, merged with the sideband.
class RingEngine : public Engine {
public:
    bool report_events_of(Tid thread) final { return sideband_.report_events_of(thread); }
    bool cover(Tid thread, std::span<const arch::Slot> slots, Reach reach) override;
    void forget(Tid thread) override { breakpoints_->forget(thread); }
    void set_slots_off(bool off) override { breakpoints_->set_slots_off(off); }
    std::uint64_t trap_count() override { return breakpoints_->count(); }
    bool deliver_next() final;
    void wait(std::chrono::nanoseconds limit) final;
    void sync() final;
    void finish() final;

protected:
    /// The last two are for `Sideband`.
    RingEngine(EventSink& sink, std::size_t sideband_ring_size, bool page_faults);

    /// Starts reading `feeds`, and takes one trap on the calling thread to prove that traps arrive.
    /// `configure` need not set the privilege levels.
    void start(std::vector<std::unique_ptr<Feed>> feeds, Breakpoints::Wiring wiring,
               const Settings& settings);

    /// Undoes `start`. A subclass calls it before it destroys what its feeds refer to.
    void stop() noexcept;

    /// Fills in the ids of `event`, and all of `trap` except for its stack and timing. `trap` may still have
    /// the values of an earlier one. Returns false if the engine's own capturing caused the trap. For a
    /// record that is no trap, it replaces what `event` holds.
    virtual bool decode(const Record& record, Event& event, MemoryAccess& trap) = 0;

    /// Called once the sink has had the end of a thread of `pid`.
    virtual void on_ended(Pid /*pid*/) {}

    /// How many traps should have come through the rings, out of the `counted` of the kernel.
    virtual std::uint64_t traps_due(std::uint64_t counted) { return counted; }

private:
    enum class Round { none, running, accounted, ticked };

    const Event* next();
    void try_a_trap(Breakpoints::Wiring wiring);
    void begin_round(std::uint64_t margin_ns);
    bool take(const Merger::Item& item);
    const Event* end_round();
    const Event* stamped(std::uint64_t kernel_time_ns);
    Dropped final_loss();

    Sideband sideband_;
    std::optional<Merger> merger_;
    std::optional<Breakpoints> breakpoints_;
    Event event_;
    Round round_ = Round::none;
    std::uint64_t horizon_ns_ = 0;
    std::uint64_t clock_offset_ns_ = 0;  ///< Of our time namespace, which the kernel's stamps ignore.
    bool finished_ = false;
    std::uint64_t traps_received_ = 0;
    Dropped reported_;
};

/// The CPUs of `settings`, or else all. Throws `Error` if one is not online.
std::vector<int> chosen_cpus(const Settings& settings);

/// Throws `Error` unless this user may open a breakpoint event with these additions.
void try_breakpoint(const std::function<void(perf_event_attr&)>& configure);

}  // namespace trapline::capture
