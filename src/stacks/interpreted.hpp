// Putting an interpreter's frames in their place among the others.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/frame_pool.hpp"
#include "debuginfo/unwind/unwinder.hpp"
#include "stacks/python_frames.hpp"

namespace trapline::stacks {

/// The frame of `walk` whose part of the stack holds `address`; null if there is none.
debuginfo::RawFrame* frame_holding(debuginfo::RawStack& walk, Address sp, Address address) noexcept;

/// Gives each evaluation's frames to the frame of `walk` that runs them.
void place_evaluations(std::span<const Evaluation> evaluations, Address sp, debuginfo::RawStack& walk);

/// Remembers its results, so that a stack that comes again is the same `Stack`.
class MixedStacks {
public:
    /// `named` are the frames of `steps`. Interpreted frames follow the frame that runs them, as its callers
    /// would, so the first frame is always that of the instruction. The reference lasts until the next call.
    const Stack& mix(const Stack& named, std::span<const debuginfo::RawFrame> steps);

private:
    struct Entry {
        std::vector<Stack> parts;  ///< Keeps their identities from being reused.
        Stack mixed;
    };

    Stack interleave(const Stack& named, std::span<const debuginfo::RawFrame> steps);

    FrameImporter frames_;
    std::map<std::vector<const void*>, Entry> entries_;
    std::size_t frames_held_ = 0;
};

}  // namespace trapline::stacks
