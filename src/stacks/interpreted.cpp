#include "stacks/interpreted.hpp"

#include <algorithm>

namespace trapline::stacks {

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

Stack MixedStacks::interleave(const Stack& named, std::span<const debuginfo::RawFrame> steps) {
    std::vector<FrameNumber> native;
    frames_.append(named, native);
    const auto is_own = [&](FrameNumber number) {
        const Frame& frame = frames_.pool()[number];
        return !frame.inlined && !frame.tail_call;
    };
    std::vector<FrameNumber> mixed;
    auto next = native.begin();
    for (const debuginfo::RawFrame& step : steps) {
        // Each step has one frame that is neither inlined nor inferred.
        const auto own = std::find_if(next, native.end(), is_own);
        const auto end = own == native.end() ? own : own + 1;
        mixed.insert(mixed.end(), next, end);
        frames_.append(step.interpreted, mixed);
        next = end;
    }
    mixed.insert(mixed.end(), next, native.end());
    return frames_.pool().stack(mixed);
}

const Stack& MixedStacks::mix(const Stack& named, std::span<const debuginfo::RawFrame> steps) {
    constexpr std::size_t most_frames = 1 << 15;
    const auto is_native = [](const debuginfo::RawFrame& step) {
        return step.interpreted.identity() == nullptr;
    };
    if (std::ranges::all_of(steps, is_native)) return named;
    std::vector<const void*> key{named.identity()};
    for (const debuginfo::RawFrame& step : steps) key.push_back(step.interpreted.identity());
    if (const auto known = entries_.find(key); known != entries_.end()) return known->second.mixed;

    if (frames_held_ > most_frames) {
        entries_.clear();
        frames_held_ = 0;
        if (frames_.pool().size() > most_frames) frames_ = {};
    }
    Entry entry{{named}, interleave(named, steps)};
    for (const debuginfo::RawFrame& step : steps)
        if (step.interpreted.identity() != nullptr) entry.parts.push_back(step.interpreted);
    frames_held_ += entry.mixed.size();
    return entries_.emplace(std::move(key), std::move(entry)).first->second.mixed;
}

}  // namespace trapline::stacks
