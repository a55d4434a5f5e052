#include "select/stack_table.hpp"

namespace trapline::select {

std::size_t StackTable::index_of(const Stack& stack) {
    return recent_.result_for(stack, [this](const Stack& unknown) { return find_or_add(unknown); });
}

std::size_t StackTable::find_or_add(const Stack& stack) {
    wanted_.clear();
    frames_.append(stack, wanted_);
    const std::uint64_t hash = hash_of_words(wanted_);
    if (const auto known = index_.find(hash, [&](std::size_t each) { return stacks_[each] == wanted_; }))
        return *known;
    stacks_.push_back(wanted_);
    return index_.add(hash);
}

}  // namespace trapline::select
