// Names for a thread and for a point in its run that mean the same in every rerun.
#pragma once

#include <cstdint>
#include <vector>

#include "arch/registers.hpp"
#include "repeat/thread_key.hpp"

namespace trapline::why {

using repeat::Diverged;
using repeat::ThreadKey;

/// Something that a thread does, and that can be counted.
struct Event {
    enum class Kind : std::uint8_t {
        arrival,  ///< It is about to run the instruction at `range.begin`.
        write,    ///< It, or a system call of its, has written to `range`, which one slot can cover.
        access,   ///< It has read or written `range`.
        fault,    ///< It is about to get a signal that dumps core.
    };

    Kind kind = Kind::fault;
    Range range;

    static constexpr Event arrival_at(Address code) noexcept { return {Kind::arrival, {code, code + 1}}; }
    auto operator<=>(const Event&) const = default;
};

struct Checkpoint;

/// The `count`th `event` in one thread since a checkpoint, and then so many `steps`.
struct Moment {
    const Checkpoint* from = nullptr;  ///< Null for the start of the command.
    ThreadKey thread;
    Event event;
    std::uint64_t count = 0;
    std::size_t steps = 0;

    /// At the event, when it was first seen. A rerun that has it elsewhere has gone another way.
    arch::Registers registers;
    /// The processor time from the checkpoint to the event, roughly.
    std::uint64_t distance_ns = 0;

    bool has_same_event(const Moment& other) const noexcept {
        return from == other.from && thread == other.thread && event == other.event && count == other.count;
    }
    bool is_same(const Moment& other) const noexcept { return has_same_event(other) && steps == other.steps; }
    Moment at_event() const { return {from, thread, event, count, 0, registers, distance_ns}; }
    Moment after(std::size_t more_steps) const {
        Moment later = *this;
        later.steps += more_steps;
        return later;
    }
};

/// The process in which the symptom shows, with those that it was forked from until each fork. A forked child
/// goes on under the key of the thread that forked it, so that a moment can lie on either side of the fork.
struct Subject {
    ThreadKey descent;   ///< Of the thread with the symptom.
    unsigned execs = 0;  ///< How many it and its ancestors have made.
};

/// Thrown when the time is up, or the user has asked for the end.
struct Interrupted {};

}  // namespace trapline::why
