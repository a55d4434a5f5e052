// Debug registers whose traps force no signal.
//
// Each is a perf event that sends its thread SIGSTOP. That signal can be neither blocked nor caught, so the
// thread stops whatever its mask is, and its mask and handlers stay as they are. The tracer discards the
// signal. Closing the event frees the register, which ptrace itself never does.
#pragma once

#include <csignal>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "arch/slots.hpp"
#include "os/perf_event.hpp"
#include "ptrace/probe.hpp"

namespace trapline::trace {

/// Are such events allowed, and does their signal stop a thread before its next instruction? The first call
/// starts a process to find out. TRAPLINE_PERF_STOPS=0 in the environment makes the answer no.
bool stop_events_work();

/// The addresses of breakpoints, each with the probe that tests its precondition, or null.
using CodeSlots = std::map<Address, std::shared_ptr<Probe>>;

/// The events of one thread.
///
/// Their counts say which have trapped, and the signal does not: several events share one SIGSTOP, another
/// stop can come before it, and a SIGCONT discards it. A SIGCONT also makes every seized thread stop, so a
/// tracer that calls `take_fired` at each signal-delivery-stop and PTRACE_EVENT_STOP misses no trap.
class StopEvents {
public:
    struct Fired {
        std::vector<arch::Slot> slots;
        std::uint64_t lost = 0;  ///< Earlier traps, at which the thread did not stop.
    };

    /// For a stopped thread. Events that are left over are turned off, and keep their registers. Returns 0 or
    /// the errno.
    int assign(Tid tid, std::span<const arch::Slot> given, const CodeSlots& code);
    void close_spare();

    /// One more event, in a spare register, whose trap only stops the thread. The thread need not be stopped.
    /// Returns false if the kernel refuses.
    bool open_temporary(Tid tid, const arch::Slot& slot);
    /// Before the thread's stop is decoded.
    void close_temporary() noexcept;

    /// The traps since the last call.
    Fired take_fired();

    /// May the SIGSTOP of a trap that `take_fired` has given still be pending?
    bool owes_signal() const noexcept { return owes_signal_; }
    /// A uprobe has sent one.
    void expect_signal() noexcept { owes_signal_ = true; }
    /// At a signal-delivery-stop: is that signal from one of these events, or from a uprobe? Then none is
    /// owed any more.
    bool claim(const siginfo_t& signal) noexcept;

private:
    struct Event {
        os::PerfEvent event;
        arch::Slot slot;
        bool is_on = true;
        std::uint64_t count = 0;  ///< At the last `take_fired`.
        /// With these, the event also counts traps that send no signal. It is never moved.
        std::shared_ptr<Probe> probe;
        os::Descriptor filter;
    };

    std::vector<Event> events_;
    std::optional<os::PerfEvent> temporary_;
    bool owes_signal_ = false;
};

}  // namespace trapline::trace
