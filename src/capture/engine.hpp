// The sources that cover threads with debug registers.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "arch/precondition.hpp"
#include "arch/slots.hpp"
#include "capture/source.hpp"

namespace trapline::control {
class Controller;
}  // namespace trapline::control

namespace trapline::capture {

/// In place of a thread: all of the machine's.
constexpr Tid every_thread{-1};

struct Settings {
    bool user = true;           ///< Trap on accesses by user code.
    bool kernel = true;         ///< And on those by the kernel, if that is permitted.
    std::vector<int> cpus;      ///< If not empty, only on these.
    std::size_t ring_size = 0;  ///< In bytes; 0 lets the engine choose.
};

/// What an engine can do here, for this user.
struct Abilities {
    bool sees_kernel = false;
    bool reads_memory = false;  ///< At the trap: `FiredSlot::word` and `MemoryAccess::extras`.
    bool stops = false;         ///< The thread waits while its trap is handled, and nothing is ever dropped.
};

/// Which threads get the slots of a thread that is covered.
enum class Reach {
    thread,       ///< It alone.
    descendants,  ///< Also the threads and processes that it starts from now on, until they exec.
};

/// Which traps of one slot are worth delivering. Both tests are on the slot's aligned word as it is in
/// memory at the trap, shifted right by `shift` and then masked.
struct Filter {
    static constexpr std::size_t max_intervals = 4;

    Address slot = 0;
    unsigned shift = 0;
    std::uint64_t mask = 0;
    bool changes_only = false;              ///< It must differ from what it was at the previous trap.
    std::vector<arch::Interval> intervals;  ///< If there are any, it must lie in one.
    arch::Precondition precondition;        ///< For an `execute` slot, in place of those two tests.
};

/// Lets an engine skip traps that nobody wants, as a saving. It may deliver them all the same.
class TrapFilter {
public:
    /// Replaces the filters. A process's first trap on a slot is always delivered.
    virtual void set(std::span<const Filter> filters) = 0;

    /// What the word of a filtered slot held at the process's latest trap on it, delivered or not.
    virtual std::optional<std::uint64_t> last_word(Pid pid, Address slot) const = 0;

    /// How many traps were skipped on a value that another thread may have overwritten already.
    virtual std::uint64_t doubtful_skips() const = 0;

protected:
    ~TrapFilter() = default;
};

/// A run has one engine. Its `Tick` events tell how far capture has got, and one ends what a `sync` delivers.
class Engine : public Source {
public:
    using Source::Source;

    virtual Abilities abilities() const noexcept = 0;

    /// Reports from now on the mappings, births, execs, names and ends of `thread` and its descendants.
    /// Call it before `cover`. Returns false if the thread has gone.
    virtual bool report_events_of(Tid thread) = 0;

    /// Makes `slots`, which start at distinct addresses, the thread's slots: the engine keeps those that
    /// stay, moves others in place, and turns off the rest. Returns false if the thread has gone, and throws
    /// `Error` if it cannot be covered. The first call for a thread, or one with another `reach`, is exact
    /// only if the thread starts no other meanwhile.
    virtual bool cover(Tid thread, std::span<const arch::Slot> slots, Reach reach) = 0;

    /// Frees what `cover` took for the thread, which may have ended or exec'd.
    virtual void forget(Tid thread) = 0;

    /// Turns every slot off or on again, later ones too.
    virtual void set_slots_off(bool off) = 0;

    /// Reads these ranges too at every trap, if the engine reads memory. Returns false if they are too many.
    virtual bool set_extra_ranges(std::span<const Range> /*extras*/) { return false; }

    /// Null unless the engine can test a value at the trap itself.
    virtual TrapFilter* trap_filter() noexcept { return nullptr; }

    /// How many traps there have been, delivered or not. It may cost a system call for each thread.
    virtual std::uint64_t trap_count() = 0;

    /// Gives the sink the oldest event that is kept, and returns false if none is ready. It never waits.
    /// However long the caller takes between calls, the target runs on: the engine keeps what fits in bounded
    /// memory, and counts the rest in a `Dropped` event.
    virtual bool deliver_next() = 0;

    /// Has `deliver_next` deliver all that has happened so far before it next returns false.
    virtual void sync() = 0;

    /// Sleeps until events are worth fetching, or for `limit`.
    virtual void wait(std::chrono::nanoseconds limit) = 0;

    /// Disarms everything, and syncs. Once `deliver_next` has returned false, the traps delivered, skipped
    /// and dropped add up to the kernel's count.
    virtual void finish() = 0;
};

/// Each throws `Error`, with the cause and the remedy, if the engine cannot work here.
std::unique_ptr<Engine> open_bpf(const Settings& settings, EventSink& sink);
std::unique_ptr<Engine> open_perf(const Settings& settings, EventSink& sink);

/// For the threads of processes that `controller` follows; it subscribes to their stops. It covers each
/// thread alone, and leaves births, execs and ends to the controller.
std::unique_ptr<Engine> open_ptrace(const Settings& settings, EventSink& sink,
                                    control::Controller& controller);

}  // namespace trapline::capture
