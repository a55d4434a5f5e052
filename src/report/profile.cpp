#include "report/profile.hpp"

namespace trapline::report {

std::vector<Sample> samples_of(const Summary& summary) {
    std::vector<Sample> samples;
    samples.reserve(summary.sites.size());
    for (const Site& site : summary.sites) {
        const Frame frame = summary.by == GroupBy::thread ? Frame{.function = site.comm} : site.frame;
        samples.push_back({site.watch,
                           summary.by == GroupBy::stack && !site.stack.empty() ? site.stack : Stack({frame}),
                           site.count});
    }
    return samples;
}

void Profile::add(const Hit& hit) {
    const auto [place, is_new] =
        places_.try_emplace({hit.watch_index, stacks_.index_of(hit.stack)}, samples_.size());
    if (is_new) samples_.push_back({hit.watch, hit.stack});
    ++samples_[place->second].count;
    ++hits_;
}

std::vector<Sample> Profile::finish(const Summary& summary) {
    return hits_ < summary.hits ? samples_of(summary) : std::move(samples_);
}

}  // namespace trapline::report
