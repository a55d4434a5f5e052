// Picking, merging and ranking the findings of hunts: the same live and in a replay.
#pragma once

#include <vector>

#include "trapline/records.hpp"

namespace trapline::report {

/// Is the finding about one thread, so that `first` comes before `second`? If not, their order means nothing.
constexpr bool is_waste(Finding::Kind kind) noexcept {
    return kind >= Finding::Kind::dead_store;
}

/// Are `first` and `second` the same execution, as for a store that was compared with what it overwrote?
inline bool is_one_access(const Finding& finding) noexcept {
    const Hit& first = finding.first;
    const Hit& second = finding.second;
    return finding.kind == Finding::Kind::silent_store && first.time_ns == second.time_ns &&
           first.ip == second.ip;
}

class Findings {
public:
    /// Only `from` and `not_from` apply, each to both stacks together.
    explicit Findings(Selection selection) : selection_(std::move(selection)) {}

    void add(Finding finding);

    /// Findings with one cause become one, which is shown by the best of them. They have one cause if they
    /// are of one kind and between the same two lines or, but for waste, on the same memory.
    ///
    /// Kind by kind, the largest first and the weak last. The doubtful come after all the others.
    std::vector<Finding> ranked() const;

private:
    Selection selection_;
    std::vector<Finding> findings_;
};

}  // namespace trapline::report
