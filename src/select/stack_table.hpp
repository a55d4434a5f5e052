#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/frame_pool.hpp"
#include "select/stack_cache.hpp"

namespace trapline::select {

/// Numbers distinct stacks from 0, in the order in which they first come. It keeps each distinct frame once,
/// so a stack takes four bytes for each of its frames.
class StackTable {
public:
    std::size_t index_of(const Stack& stack);
    std::size_t size() const noexcept { return stacks_.size(); }

    /// Builds a new `Stack` from the frames of that number.
    Stack stack(std::size_t index) const { return frames().stack(numbers(index)); }

    /// For each frame of that stack, its number in `frames`.
    std::span<const FrameNumber> numbers(std::size_t index) const noexcept { return stacks_[index]; }
    const FramePool& frames() const noexcept { return frames_.pool(); }

private:
    std::size_t find_or_add(const Stack& stack);

    FrameImporter frames_;
    std::vector<std::vector<FrameNumber>> stacks_;
    HashIndex index_;
    StackCache<std::size_t> recent_;
    std::vector<FrameNumber> wanted_;
};

}  // namespace trapline::select
