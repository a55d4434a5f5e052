// One rerun on its way to a moment: counting events, and stepping.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <vector>

#include "arch/dataflow.hpp"
#include "os/perf_event.hpp"
#include "why/execution.hpp"

namespace trapline::why {

/// One occurrence of an event.
struct Occurrence {
    Moment moment;
    std::uint64_t value = 0;  ///< For a write or an access: what the event's range held afterwards.
};

/// Is it a signal that dumps core, and that a fault or `abort` raises?
bool is_crash_signal(int signal) noexcept;

/// The signal that is about to be delivered at `stop`, or 0.
int signal_at(const trace::Stop& stop) noexcept;

/// For each of some arrivals: how many need not stop the target's thread. Where perf events are allowed the
/// kernel counts those, several times as fast, and they are not logged.
using Unlogged = std::map<Event, std::uint64_t>;

class Rerun {
public:
    /// Stands at `target.from`. The `logged` events are watched in every thread of the subject. They and the
    /// target's may need as many slots as there are.
    Rerun(Command& command, const Subject& subject, Moment target, std::vector<Event> logged = {},
          Unlogged unlogged = {});

    /// Runs until something has happened, or for `limit`. Returns the stop, if there was one. Throws
    /// `Diverged` if the command ends first.
    std::optional<trace::Stop> advance(std::optional<std::chrono::nanoseconds> limit = {});

    /// How often that event, which is the target's or a logged one, has occurred in that thread.
    std::uint64_t count(const Event& event, const ThreadKey& thread) const;
    bool has_passed(const Moment& moment) const { return count(moment.event, moment.thread) >= moment.count; }

    /// Runs to `moment`, whose event is one of those, and takes its steps. Gives up and returns false once
    /// `most` events have been logged. Throws `Diverged` if the thread is not where it was before.
    bool reach(const Moment& moment, std::size_t most = SIZE_MAX);

    /// The instruction that the stopped thread stands at; nothing if there is no valid one.
    std::optional<arch::Operation> look(const ThreadKey& thread, const arch::Registers& registers);
    /// Has the thread run that instruction. Returns false if it got a signal instead. What a system call has
    /// written is added to the `results`.
    bool step(const ThreadKey& thread, std::optional<arch::Operation>& operation);
    /// As `step`, that many times. Throws `Diverged` at a signal.
    void take_steps(const ThreadKey& thread, std::size_t steps);

    arch::Registers registers(const ThreadKey& thread) const;
    /// Throws `Diverged` while there is no subject.
    control::Process& process() const;
    /// The subject's processor time since the start of this rerun.
    std::uint64_t time_ns() const;

    Execution& execution() noexcept { return *execution_; }
    std::vector<Occurrence>& occurrences() noexcept { return occurrences_; }

private:
    void take(const trace::Stop& stop);
    void take_waiting();
    void on_trap(const trace::Stop& stop, const ThreadKey& key);
    void note(const Event& event, const ThreadKey& key, const arch::Registers& registers);
    void open_counters(Tid thread);
    void close_counters(bool all);
    void arm_all();
    void arm(Tid thread);
    void finish_string_instruction(const trace::Stop& stop, const ThreadKey& key);
    bool run_syscall(const ThreadKey& thread, arch::Operation& operation);

    Command& command_;
    trace::Tracer& tracer_;
    Moment target_;
    std::vector<Event> logged_;
    Unlogged unlogged_;
    std::unique_ptr<Execution> execution_;
    std::map<Event, os::PerfEvent> counters_;  ///< In place of slots, in `counted_`.
    Tid counted_;
    std::map<std::pair<Event, ThreadKey>, std::uint64_t> counts_;
    std::vector<Occurrence> occurrences_;

    Pid armed_;  ///< The process whose threads have the slots.
    /// The thread that is being stepped. It has no slots on code, and its arrivals are counted by its steps.
    std::optional<ThreadKey> stepped_;
    std::vector<std::byte> vectors_;
};

}  // namespace trapline::why
