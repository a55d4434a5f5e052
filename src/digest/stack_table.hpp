#pragma once

#include <cstddef>
#include <optional>
#include <unordered_map>
#include <vector>

#include "trapline/stack.hpp"

namespace trapline::digest {

/// Numbers distinct stacks from 0, in the order in which they first come. A stack that it has just seen, or
/// a copy of one, is found without a look at its frames.
class StackTable {
public:
    std::size_t index_of(const Stack& stack);

    const Stack& operator[](std::size_t index) const noexcept { return stacks_[index]; }
    std::size_t size() const noexcept { return stacks_.size(); }

private:
    struct Known {
        Stack stack;  ///< Keeps its identity from being reused.
        std::size_t index;
    };

    std::size_t index_by_content(const Stack& stack);

    std::vector<Stack> stacks_;
    std::unordered_multimap<std::size_t, std::size_t> by_hash_;
    std::unordered_map<const void*, Known> by_identity_;
    std::optional<const void*> latest_identity_;
    std::size_t latest_index_ = 0;
};

}  // namespace trapline::digest
