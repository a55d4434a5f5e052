// Hits counted by stack: what the folded and pprof formats, and the flame graph, are made of.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "select/stack_table.hpp"
#include "trapline/records.hpp"

namespace trapline::report {

struct Sample {
    std::string watch;
    Stack stack;
    std::uint64_t count = 0;
};

/// The summary's groups in their order, each with no more of its stack than all of its hits are known to
/// share.
std::vector<Sample> samples_of(const Summary& summary);

class Profile {
public:
    void add(const Hit& hit);
    /// Adds both of the finding's stacks, as samples of a watch such as "dead-store first".
    void add(const Finding& finding);

    /// In the order in which they came. If not every hit was delivered, they come from `summary`.
    void for_each_sample(const Summary& summary, const std::function<void(const Sample&)>& visit) const;

private:
    struct Tally {
        std::string watch;
        std::size_t stack = 0;
        std::uint64_t count = 0;
    };

    select::StackTable stacks_;
    std::map<std::pair<std::size_t, std::size_t>, std::size_t> places_;  ///< By watch and stack.
    std::vector<Tally> tallies_;
    std::uint64_t hits_ = 0;
};

}  // namespace trapline::report
