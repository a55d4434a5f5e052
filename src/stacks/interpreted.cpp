#include "stacks/interpreted.hpp"

#include <algorithm>

namespace trapline::stacks {
namespace {

Stack interleave(const Stack& named, std::span<const debuginfo::RawFrame> steps) {
    std::vector<Frame> frames;
    const Frame* next = named.begin();
    for (const debuginfo::RawFrame& step : steps) {
        // Each step has one frame that is neither inlined nor inferred.
        const Frame* own = std::find_if(
            next, named.end(), [](const Frame& frame) { return !frame.inlined && !frame.tail_call; });
        const Frame* end = own == named.end() ? own : own + 1;
        frames.insert(frames.end(), next, end);
        frames.insert(frames.end(), step.interpreted.begin(), step.interpreted.end());
        next = end;
    }
    frames.insert(frames.end(), next, named.end());
    return Stack(std::move(frames));
}

}  // namespace

debuginfo::RawFrame* frame_holding(debuginfo::RawStack& walk, Address sp, Address address) noexcept {
    for (std::size_t i = 0; i < walk.frames.size(); ++i) {
        // A signal's frame may span the distance between two stacks.
        const bool is_signal = i + 1 < walk.frames.size() && !walk.frames[i + 1].returns_here;
        if (!is_signal && address >= sp && address < walk.frames[i].cfa) return &walk.frames[i];
        sp = walk.frames[i].cfa;
    }
    return nullptr;
}

void place_evaluations(std::span<const Evaluation> evaluations, Address sp, debuginfo::RawStack& walk) {
    for (const Evaluation& evaluation : evaluations) {
        if (debuginfo::RawFrame* frame = frame_holding(walk, sp, evaluation.variable))
            frame->interpreted = evaluation.frames;
    }
}

const Stack& MixedStacks::mix(const Stack& named, std::span<const debuginfo::RawFrame> steps) {
    constexpr std::size_t most_frames = 1 << 15;
    if (std::ranges::all_of(steps, &Stack::empty, &debuginfo::RawFrame::interpreted)) return named;
    std::vector<const void*> key{named.identity()};
    for (const debuginfo::RawFrame& step : steps) key.push_back(step.interpreted.identity());
    if (const auto known = entries_.find(key); known != entries_.end()) return known->second.mixed;

    if (frames_held_ > most_frames) {
        entries_.clear();
        frames_held_ = 0;
    }
    Entry entry{{named}, interleave(named, steps)};
    for (const debuginfo::RawFrame& step : steps)
        if (step.interpreted.identity() != nullptr) entry.parts.push_back(step.interpreted);
    frames_held_ += entry.mixed.size();
    return entries_.emplace(std::move(key), std::move(entry)).first->second.mixed;
}

}  // namespace trapline::stacks
