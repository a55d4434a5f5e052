#include "report/profile.hpp"

namespace trapline::report {

std::vector<Sample> samples_of(const Summary& summary) {
    std::vector<Sample> samples;
    const bool by_function = summary.by == GroupBy::function;
    for (const Site& site : by_function ? summary.call_paths : summary.sites) {
        const Frame frame = summary.by == GroupBy::thread ? Frame{.function = site.comm} : site.frame;
        samples.push_back({site.watch,
                           (summary.by == GroupBy::stack || by_function) && !site.stack.empty()
                               ? site.stack
                               : Stack({frame}),
                           site.count});
    }
    return samples;
}

void Profile::add(const Hit& hit) {
    const std::size_t stack = stacks_.index_of(hit.stack);
    const auto [place, is_new] = places_.try_emplace({hit.watch_index, stack}, tallies_.size());
    if (is_new) tallies_.push_back({hit.watch, stack});
    ++tallies_[place->second].count;
    ++hits_;
}

void Profile::add(const Finding& finding) {
    const std::string kind(to_string(finding.kind));
    tallies_.push_back({kind + " first", stacks_.index_of(finding.first.stack), finding.count});
    tallies_.push_back({kind + " second", stacks_.index_of(finding.second.stack), finding.count});
}

void Profile::for_each_sample(const Summary& summary, const std::function<void(const Sample&)>& visit) const {
    if (hits_ < summary.hits)
        for (const Sample& sample : samples_of(summary)) visit(sample);
    else
        for (const Tally& tally : tallies_) visit({tally.watch, stacks_.stack(tally.stack), tally.count});
}

}  // namespace trapline::report
