// Summing up the hits that were selected, and keeping the last ones: the same live and in a replay.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "select/repeats.hpp"
#include "trapline/records.hpp"

namespace trapline::select {

/// It heeds `by` and `last` of a `Selection`. Its memory grows with distinct stacks, and not with hits.
class Digest {
public:
    /// Throws `Error` of kind `usage` for a selection that makes no sense.
    explicit Digest(const Selection& selection);
    ~Digest();

    /// Counts a hit, and keeps it if `last` is set. Allocates nothing for a stack that it has seen before.
    void add(const Hit& hit, const Repeats& repeats = {});
    /// Counts so many hits that are all like this one, and keeps none.
    void add(const Hit& hit, std::uint64_t times);
    /// Only with `last`: keeps as many changes of blocks for each watch as it keeps hits.
    void add(Moved block_change);

    std::uint64_t hits() const noexcept;

    /// What `last` has kept since the previous call, oldest first. The hits have their numbers.
    std::vector<Record> take_last();

    std::vector<Site> sites() const;

    /// Fills in `hits`, `by`, `sites`, `final_writes` and `members`.
    void summarize(Summary& summary) const;
    /// The same, but gives the sites to `take`, one at a time: all together they can be large.
    void summarize(Summary& summary, const std::function<void(Site)>& take) const;

    /// What the reader should know about the summary.
    std::vector<Notice> warnings() const;

private:
    void count(const Hit& hit, const Repeats& repeats);

    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace trapline::select
