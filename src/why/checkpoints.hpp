// Checkpoints on the way to one moment, from which the moment is quick to reach.
#pragma once

#include <deque>

#include "why/rerun.hpp"

namespace trapline::why {

/// A checkpoint is made at a tick of a clock, so no rerun can find its place again. All that is known of it
/// is how many of the target's events came before it. Events of another kind that came before a checkpoint
/// are therefore counted back from the target.
struct CheckpointSeries {
    Moment target;
    /// By `time_ns`, which is only nearly the order in which the program reaches them.
    std::vector<const Checkpoint*> checkpoints;

    /// The target, counted from one of the checkpoints or from the series' own start.
    Moment target_from(const Checkpoint* checkpoint) const;
    /// The checkpoint before `checkpoint`, or else the series' start.
    const Checkpoint* previous(const Checkpoint* checkpoint) const;
};

/// Owns all checkpoints, and kills them at its end.
class Checkpoints {
public:
    Checkpoints(Command& command, const Subject& subject) : command_(command), subject_(subject) {}
    Checkpoints(const Checkpoints&) = delete;
    ~Checkpoints();

    /// The same moment, counted from a checkpoint shortly before it; nothing if none can be made.
    std::optional<Moment> approach(const Moment& moment);

    /// Tries to add checkpoints between `later` and the one before it.
    bool add_before(const Checkpoint& later);

    /// Checkpoints cannot be made from now on.
    void forbid() noexcept { is_allowed_ = false; }

private:
    bool add_to(CheckpointSeries& series, const Checkpoint* from, std::uint64_t span_ns);

    Command& command_;
    Subject subject_;
    std::deque<CheckpointSeries> series_;
    std::deque<Checkpoint> checkpoints_;
    std::set<const Checkpoint*> indivisible_;
    std::set<Pid> forks_;
    bool is_allowed_ = true;
};

}  // namespace trapline::why
