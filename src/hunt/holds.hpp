// The proof of a race: while one thread is held at an access, another touches the same bytes. Nothing can
// have ordered the two then, so no lock or other way to synchronise has to be understood.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "hunt/history.hpp"
#include "hunt/sampler.hpp"

namespace trapline::hunt {

/// An access of a thread that is held, or is about to be.
struct HeldAccess {
    PendingAccess pending;
    Visit visit;
    Range watched;  ///< The part of it that a slot covers.
};

struct Hold {
    Program program;
    Tid tid;
    Address ip = 0;  ///< Where the thread stands.
    /// Those of the instruction there, and then any loads that the thread has made on its way to it. It has
    /// stored nothing since those loads, so no other thread can know of them yet.
    std::vector<HeldAccess> accesses;
    std::uint64_t began_ns = 0;
};

/// The threads that are held, in all processes.
class Holds {
public:
    /// Is told of two instructions that have touched the same memory, the second so long after the first.
    using SharingHandler = std::function<void(Pid, Address, Address, std::uint64_t delay_ns)>;

    Holds(Sampler& sampler, Tally& tally, History& history, SharingHandler on_sharing)
        : sampler_(sampler), tally_(tally), history_(history), on_sharing_(std::move(on_sharing)) {}

    /// Parks the thread.
    void add(Hold hold);
    /// In place of a hold during which no other thread could have run.
    void count_unopposed(const CodeSite& site);
    /// Unparks the thread. Its memory stays watched for as long as slots are spare, which shows whether it is
    /// shared.
    void release(Tid tid);
    /// Releases the threads of the process, and watches nothing there.
    void cancel(Pid pid);

    /// Null if the thread is not held, or if a race has ended its hold.
    const Hold* find(Tid tid) const;
    std::uint64_t count() const noexcept { return count_; }

    /// Compares an access that a stopped thread is about to make with those of the held threads. Returns true
    /// if it has had the thread make the access, to prove a race.
    bool compare(const Program& program, Tid tid, const HeldAccess& access);
    /// The same for an access that has made a slot trap.
    void on_trap(const trace::Stop& stop, const arch::Slot& slot);

    /// For a thread that runs.
    std::vector<arch::Slot> slots_of(Pid pid, Tid tid) const;

private:
    /// An access whose thread has been released.
    struct Released {
        Pid pid;
        Tid tid;
        HeldAccess access;
        std::uint64_t held_ns = 0;
    };

    bool confirm(const SampledAccess& sampled);
    void prove(const Hold& hold, const HeldAccess& access, const SampledAccess& second);
    void note_sharing(const HeldAccess& first, std::uint64_t held_ns, const SampledAccess& second);

    Sampler& sampler_;
    Tally& tally_;
    History& history_;
    SharingHandler on_sharing_;
    std::map<Tid, Hold> holds_;
    std::deque<Released> released_;  ///< The latest first.
    std::uint64_t count_ = 0;
};

}  // namespace trapline::hunt
