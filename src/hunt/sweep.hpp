// The search for races in a command that we have started: holding each thread at each access that it comes
// to.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "control/loose_breakpoints.hpp"
#include "hunt/code_reader.hpp"
#include "hunt/holds.hpp"
#include "hunt/pace.hpp"
#include "hunt/turns.hpp"

namespace trapline::hunt {

/// What one run does differently from the others.
struct SweepPlan {
    /// Only the instructions that earlier runs saw touch shared memory get breakpoints, and threads are also
    /// held at the visits that did so.
    bool is_directed = false;
    /// A thread's visits to each instruction are numbered from 1. It is held at these.
    std::uint32_t first_held = 1;
    std::uint32_t last_held = 1;
    std::uint32_t last_counted = 1;  ///< So many visits show their addresses.
    std::uint64_t shuffle = 0;       ///< Seeds the order of releases; 0 keeps the threads in step.
    /// Of the threads at one place. The oldest is the better guess: its work is likely to end where the next
    /// thread's begins.
    bool youngest_first = false;

    /// For a run, counted from 0.
    static SweepPlan for_run(std::uint64_t run, const History& history, Sampler& sampler);
};

/// What all sweeps of a hunt share.
struct SweepTools {
    Sampler& sampler;
    CodeReader& reader;
    Holds& holds;
    History& history;
    Pace& pace;
};

/// Puts breakpoint instructions on the accesses of each function of one process, when a thread first enters
/// that function. A breakpoint stays until threads have visited it a few times. Many threads are held at
/// once, and one of them is released whenever the others have had their turns. The allowance pays for all
/// that.
class Sweep final : public control::ProcessData {
public:
    Sweep(const control::Paused& paused, const SweepTools& tools, SweepPlan plan);

    void on_birth(Tid creator, Tid born);
    void on_end(Tid tid);
    void on_breakpoint(const trace::Stop& stop);
    /// Sweeps the functions on a stack too.
    void learn(const debuginfo::RawStack& unwound);

    /// When to call `on_deadline`; nothing while no thread is held.
    std::optional<std::uint64_t> deadline_ns() const noexcept;
    void on_deadline();

    /// Releases all threads.
    void release_all();

private:
    /// An address with a breakpoint, now or earlier.
    struct Site {
        bool is_entry = false;  ///< Of a function that has not been read.
        std::uint32_t calls_to_follow = 0;
        std::optional<HoldPoint> point;
        CodeSite code;
        std::map<Tid, std::uint32_t> visits;
        std::uint32_t visits_wanted = 0;  ///< Of each thread.
        std::uint32_t removals = 0;
    };

    struct Waiting {
        Tid tid;
        Address ip = 0;
        std::uint64_t order = 0;  ///< The lowest is released first.
    };

    struct Use {
        Tid tid;
        Visit visit;
        Range range;
        bool writes = false;
    };

    void add_own_functions();
    std::optional<Range> function_at(Address address) const;
    void add_entry(Address address);
    void add_function_at(Address address);
    void add_point(const HoldPoint& point);
    void restore_breakpoints_for(Tid tid);

    void follow_call(Tid tid, Address call);
    void visit(Tid tid, arch::Registers registers);
    std::optional<std::vector<HeldAccess>> examine(Tid tid, Site& site, const arch::Registers& registers);
    void note_use(Tid tid, const HeldAccess& access);
    bool is_held_at(const Site& site, std::uint32_t visit) const;
    void hold(Hold hold);
    bool step(Tid tid, Address ip);
    void pass(Tid tid, Address ip);
    void remove_for_now(Address ip);
    bool is_alone(Tid tid);

    bool have_others_had_turns();
    void release(std::vector<Waiting>::iterator waiting);

    Pid pid_;
    SweepTools tools_;
    SweepPlan plan_;
    Program program_;
    control::LooseBreakpoints breakpoints_;
    std::set<Address> functions_;
    std::map<Address, Site> sites_;
    std::set<Address> removed_;  ///< Of those, the points that may get their breakpoint back.
    std::unordered_map<Address, std::vector<Use>> uses_;  ///< By word.

    Turns turns_;
    std::vector<Waiting> waiting_;
    std::uint64_t holds_so_far_ = 0;
    std::uint64_t changed_ns_ = 0;  ///< When a thread was last held or released.
    std::uint64_t waited_ns_ = 0;   ///< For turns, since then.
    std::uint64_t look_ns_ = 0;
};

}  // namespace trapline::hunt
