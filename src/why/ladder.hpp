// Checkpoints on the way to one moment, from which the moment is quick to reach.
#pragma once

#include <deque>

#include "why/rerun.hpp"

namespace trapline::why {

/// A checkpoint is made at a tick of a clock, so no rerun can find its place again. All that is known of it
/// is how many of the target's events came before it. Events of another kind that came before a checkpoint
/// are therefore counted back from the target.
struct Ladder {
    Moment target;
    /// By `time_ns`, which is only nearly the order in which the program reaches them.
    std::vector<const Checkpoint*> rungs;

    /// The target, counted from one of the rungs or from the ladder's own start.
    Moment target_from(const Checkpoint* rung) const;
    /// The rung before `rung`, or else the ladder's start.
    const Checkpoint* below(const Checkpoint* rung) const;
};

/// Owns all checkpoints, and kills them at its end.
class Ladders {
public:
    Ladders(Command& command, const Subject& subject) : command_(command), subject_(subject) {}
    Ladders(const Ladders&) = delete;
    ~Ladders();

    /// The same moment, counted from a checkpoint shortly before it; nothing if none can be made.
    std::optional<Moment> approach(const Moment& moment);

    /// Tries to add rungs between `upper` and what is below it.
    bool add_rungs_below(const Checkpoint& upper);

    /// Checkpoints cannot be made from now on.
    void forbid() noexcept { is_allowed_ = false; }

private:
    bool add_rungs(Ladder& ladder, const Checkpoint* from, std::uint64_t span_ns);

    Command& command_;
    Subject subject_;
    std::deque<Ladder> ladders_;
    std::deque<Checkpoint> checkpoints_;
    std::set<const Checkpoint*> indivisible_;
    std::set<Pid> forks_;
    bool is_allowed_ = true;
};

}  // namespace trapline::why
