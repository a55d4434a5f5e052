// The one wrapper of perf_event_open.
#pragma once

#include <linux/perf_event.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "os/descriptor.hpp"
#include "trapline/types.hpp"

namespace trapline::os {

/// The attributes of a breakpoint event on one debug register's worth of memory; all else is zero.
perf_event_attr breakpoint_attributes(Range range, Access access) noexcept;

/// For a signal handler, which can keep no `PerfEvent`: an event on the calling thread. -1 if it is refused.
int try_open_own_event(const perf_event_attr& attributes) noexcept;
void close_own_event(int descriptor) noexcept;

class PerfEvent {
public:
    /// Where an event counts: a thread (`Tid(0)` is the caller), a CPU, or a thread while on a CPU.
    struct Scope {
        std::optional<Tid> thread;
        std::optional<int> cpu;
    };

    /// Throws `Error` with the errno. A refusal names its cause (perf_event_paranoid, seccomp, another
    /// user's process, no free debug register, the limit on open files) and the remedy.
    PerfEvent(const perf_event_attr& attributes, Scope scope, const PerfEvent* leader = nullptr,
              unsigned long flags = 0);

    int fd() const noexcept { return descriptor_.get(); }

    void enable();
    void disable();

    /// The count, for an event with no group in its read format; inherited copies included.
    std::uint64_t count() const;

    /// Moves a breakpoint event in place, with its inherited copies, and leaves it enabled or not.
    /// Returns 0 or the errno. Safe in a signal handler.
    [[nodiscard]] int move(Range range, Access access, bool enabled) noexcept;

    /// As `enable`, `disable` and `count`, for signal handlers. The count is 0 if it cannot be read.
    void try_set_enabled(bool enabled) noexcept;
    std::uint64_t try_count() const noexcept;

    /// Enables a sampling event so that it overflows after `period` more events, and then every `period`.
    /// Does not reach inherited copies. Safe in a signal handler.
    void restart(std::uint64_t period) noexcept;

    /// Sends `signal` to `thread` at each overflow, with this event's descriptor in `si_fd`.
    void signal_at_overflow(Tid thread, int signal);

    /// For the leader of a group of `members`: the words of PERF_FORMAT_GROUP with both times.
    std::vector<std::uint64_t> read_group(std::size_t members) const;

    /// Sends this event's records to the ring of `owner`.
    void redirect_to(const PerfEvent& owner);

    /// Runs a BPF program at each overflow.
    void attach_program(int program_fd);

private:
    Descriptor descriptor_;
    perf_event_attr attributes_;
};

}  // namespace trapline::os
