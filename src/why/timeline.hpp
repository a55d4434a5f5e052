// Going back in time, by running forwards again.
#pragma once

#include <functional>

#include "why/checkpoints.hpp"

namespace trapline::why {

/// Thrown when an event occurs too often to be counted.
struct TooFrequent {};

/// Every function may rerun the command, and throws what `Rerun` throws.
class Timeline {
public:
    using Filter = std::function<bool(const Occurrence&)>;

    /// `end` is the moment of the symptom.
    Timeline(Command& command, Subject subject, Moment end, bool with_checkpoints);

    std::uint64_t runs() const noexcept { return command_.runs; }

    /// The same moment, from a checkpoint that is near enough for a rerun to cost little.
    Moment near(Moment moment);

    /// The latest of these arrivals, in order, between `moment` and its checkpoint. Three events at most. If
    /// they are very many and `may_approach`, `moment` is first given a nearer checkpoint. Throws
    /// `TooFrequent`.
    std::vector<Occurrence> last_arrivals(const std::vector<Event>& events, Moment& moment,
                                          bool may_approach = true);

    /// The same moment, from the checkpoint before its own; nothing if it has none.
    std::optional<Moment> from_earlier(const Moment& moment);

    /// The last of these events before `moment`, however long ago, for which `is_wanted` returns true. That
    /// is called for each, latest first. Throws `TooFrequent` rather than stop `most` times in one rerun.
    std::optional<Occurrence> last_before(const std::vector<Event>& events, const Moment& moment,
                                          const Filter& is_wanted, std::size_t most = SIZE_MAX);

    /// The wanted events after `begin` and before `end`, in order. Throws `TooFrequent`.
    std::vector<Occurrence> between(const std::vector<Event>& events, const Moment& begin, const Moment& end,
                                    const Filter& is_wanted);

    /// The thread's registers when it next comes to `address` after `moment`.
    arch::Registers next_arrival(const Moment& moment, Address address);

    /// A rerun that stands at `moment`. It is valid until the next call of any function here.
    Rerun& visit(const Moment& moment);
    /// The same, for a rerun that also counts the event of `later`. The caller steps it, and tells how far.
    Rerun& visit_before(const Moment& moment, const Moment& later);
    void has_stepped(std::size_t steps) noexcept { visited_->steps += steps; }

    /// The same moment, counted from the start of the command, and a rerun that stands there. It makes real
    /// system calls, as a copy of a checkpoint does not.
    Rerun& visit_from_start(Moment moment);

private:
    struct Collected {
        std::vector<Event> events;
        Moment moment;
        std::vector<Occurrence> occurrences;
    };

    std::optional<std::vector<Occurrence>> collect(const std::vector<Event>& events, const Moment& moment,
                                                   std::size_t most, const Unlogged& unlogged = {});
    std::vector<Occurrence> collect_all(const std::vector<Event>& events, const Moment& moment,
                                        std::size_t most);
    std::vector<Occurrence> occurrences_before(const std::vector<Event>& events, Moment& moment);
    std::vector<Occurrence> until_end(const std::vector<Event>& events, Moment moment,
                                      const Filter& is_wanted);
    Moment counted_from(const Moment& moment, const Checkpoint* earlier);
    bool start(const Moment& target, const std::vector<Event>& logged, const Moment& moment, std::size_t most,
               const Unlogged& unlogged = {});

    Command& command_;
    Subject subject_;
    Moment end_;
    Checkpoints checkpoints_;
    std::vector<Collected> collected_;
    std::unique_ptr<Rerun> rerun_;
    std::optional<Moment> visited_;  ///< Where `rerun_` stands.
};

}  // namespace trapline::why
