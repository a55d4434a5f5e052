#include "digest/stack_table.hpp"

namespace trapline::digest {

std::size_t StackTable::index_of(const Stack& stack) {
    if (stack.identity() == latest_identity_) return latest_index_;
    auto known = by_identity_.find(stack.identity());
    if (known == by_identity_.end()) {
        // A source may make an equal stack afresh for every hit, and memory must not grow with hits.
        constexpr std::size_t spare_identities = 1024;
        if (by_identity_.size() >= 2 * stacks_.size() + spare_identities) by_identity_.clear();
        known = by_identity_.emplace(stack.identity(), Known{stack, index_by_content(stack)}).first;
    }
    latest_identity_ = stack.identity();
    return latest_index_ = known->second.index;
}

std::size_t StackTable::index_by_content(const Stack& stack) {
    std::size_t hash = 0;
    for (const Frame& frame : stack)
        hash = hash * 1'000'003 + std::hash<std::string>{}(frame.function) + frame.address.value_or(0) * 31 +
               frame.line;
    for (auto [same, end] = by_hash_.equal_range(hash); same != end; ++same) {
        const Stack& other = stacks_[same->second];
        if (std::equal(stack.begin(), stack.end(), other.begin(), other.end())) return same->second;
    }
    by_hash_.emplace(hash, stacks_.size());
    stacks_.push_back(stack);
    return stacks_.size() - 1;
}

}  // namespace trapline::digest
