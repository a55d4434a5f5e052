// The PERF_TYPE_BREAKPOINT events of every covered thread.
#pragma once

#include <linux/perf_event.h>

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "capture/engine.hpp"
#include "os/perf_event.hpp"

namespace trapline::capture {

class Breakpoints {
public:
    /// How an engine sets up the events, so that their traps reach it.
    struct Wiring {
        /// Adds what to sample, and at which privilege levels.
        std::function<void(perf_event_attr&)> configure;
        /// Called for each new event, before it is enabled.
        std::function<void(os::PerfEvent&, std::optional<int> cpu)> connect;
        /// A slot takes one event on each of these CPUs; if there are none, one event for all CPUs.
        std::vector<int> cpus;
        /// If given, each thread also gets an event for its minor page faults, which is passed to this.
        std::function<void(os::PerfEvent&)> connect_page_faults;
    };

    explicit Breakpoints(Wiring wiring) : wiring_(std::move(wiring)) {}

    /// These three are as in `Engine`.
    bool cover(Tid thread, std::span<const arch::Slot> slots, Reach reach);
    void forget(Tid thread);
    void set_slots_off(bool off);

    void forget_all();

    /// The kernel's count of traps, those of forgotten threads included.
    std::uint64_t count() const;

private:
    /// One debug register of one thread.
    struct Register {
        arch::Slot slot;
        bool in_use = true;
        std::vector<os::PerfEvent> events;
    };

    struct Covered {
        Reach reach = Reach::thread;
        std::optional<os::PerfEvent> anchor;  ///< An event that is not inherited; `cover` says why.
        std::optional<os::PerfEvent> page_faults;
        std::vector<Register> registers;
    };

    void assign(Tid thread, Covered& covered, std::span<const arch::Slot> slots);
    Register open(Tid thread, arch::Slot slot, Reach reach) const;
    os::PerfEvent open_page_faults(Tid thread, Reach reach) const;
    void move(Register& moved, arch::Slot slot) const;

    Wiring wiring_;
    std::map<Tid, Covered> threads_;
    bool slots_are_off_ = false;
    std::uint64_t forgotten_count_ = 0;
};

}  // namespace trapline::capture
