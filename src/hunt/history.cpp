#include "hunt/history.hpp"

namespace trapline::hunt {
namespace {

constexpr std::size_t most_instructions = 1 << 16;

}  // namespace

void History::note_hold(const CodeSite& site) {
    if (tried_.size() < most_instructions) tried_.insert(site);
}

void History::note_sharing(const Visit& visit) {
    constexpr std::size_t most_visits = 6;
    if (visit.site.module == nullptr ||
        (shared_.size() == most_instructions && !shared_.contains(visit.site)))
        return;
    std::set<std::uint32_t>& visits = shared_[visit.site];
    if (visit.number != 0 && visits.size() < most_visits) visits.insert(visit.number);
}

const std::set<std::uint32_t>* History::shared_visits(const CodeSite& site) const {
    const auto found = shared_.find(site);
    return found != shared_.end() ? &found->second : nullptr;
}

Coverage History::coverage() const {
    Coverage coverage{.shared = shared_.size()};
    for (const auto& [site, visits] : shared_) coverage.tried += was_tried(site) ? 1 : 0;
    return coverage;
}

}  // namespace trapline::hunt
