// Counting how often each instruction is met, for less than the price of a sample.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "hunt/sampler.hpp"
#include "hunt/tally.hpp"

namespace trapline::hunt {

/// Stopping a thread costs a fraction of stepping and watching it. Once every way to go on from some place
/// has been tried, most further stops there are only counted, and taken to lead where those did.
class Census {
public:
    /// How many instructions to skip for a sample from `place`; nothing if none is needed this time.
    std::optional<int> plan(const Spot& place, Sampler& sampler);

    /// What that has led to: a sample that may turn out to be of those kinds, or null.
    void record(const Spot& place, const Touch* sample, std::vector<Finding::Kind> kinds);

    /// Adds one stop at `place` to the tally.
    void count(const Spot& place, double weight, Tally& tally) const;

private:
    struct Outcome {
        Spot spot;
        double weight = 0;
        std::vector<Finding::Kind> kinds;
    };

    struct Place {
        std::array<std::optional<Outcome>, Sampler::window>
            outcomes;  ///< The latest for each number skipped.
        int skipped = 0;
    };

    std::map<Spot, Place> places_;
};

}  // namespace trapline::hunt
