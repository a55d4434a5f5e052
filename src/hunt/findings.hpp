// From the evidence of a hunt to its findings: stacks, names, exemptions and advice.
#pragma once

#include <algorithm>
#include <vector>

#include "hunt/tally.hpp"

namespace trapline::hunt {

struct Verdicts {
    std::vector<Finding> findings;  ///< Merged and ranked.
    std::uint64_t left_out = 0;     ///< Races within a runtime.

    std::size_t certain() const { return std::ranges::count(findings, false, &Finding::doubtful); }
};

/// Only the findings that `selection` keeps.
Verdicts judge(Tally& tally, const Selection& selection);

}  // namespace trapline::hunt
