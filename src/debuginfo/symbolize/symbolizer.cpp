#include "debuginfo/symbolize/symbolizer.hpp"

#include <algorithm>
#include <utility>

#include "base/hash_index.hpp"
#include "debuginfo/files/perf_map.hpp"
#include "debuginfo/symbolize/stack_builder.hpp"

namespace trapline::debuginfo {
namespace {

/// The top bit of an address that is canonical is the same as the next.
std::uint64_t step_key(const RawFrame& raw) noexcept {
    return raw.pc << 1 | (raw.returns_here ? 1 : 0);
}

struct InternedStack {
    std::uint64_t layout = 0;
    std::vector<std::uint64_t> steps;
    Stack stack;
    /// For a stack through code made at run time: whose perf map named it, and in what state.
    std::optional<std::pair<Pid, std::uint64_t>> perf_map;

    bool has(std::uint64_t wanted_layout, std::span<const RawFrame> wanted) const noexcept {
        return layout == wanted_layout && std::ranges::equal(steps, wanted, {}, {}, step_key);
    }
};

std::pair<Pid, std::uint64_t> perf_map_state(AddressSpace& space) {
    return {space.pid(), space.perf_map().version()};
}

}  // namespace

struct Symbolizer::State {
    StackBuilder builder;
    std::vector<InternedStack> stacks;
    HashIndex index;
    std::size_t bytes_held = 0;
    std::size_t expanded_elsewhere = 0;  ///< Frames of the stacks that it has let go.

    /// A recursive program can have any number of distinct stacks.
    void make_room() {
        constexpr std::size_t most_bytes = 8 << 20;
        constexpr std::size_t most_expanded = 1 << 17;
        expanded_elsewhere = std::min(expanded_elsewhere, builder.expanded_frames());
        if (bytes_held < most_bytes && builder.expanded_frames() - expanded_elsewhere < most_expanded) return;
        index = {};
        stacks.clear();
        bytes_held = 0;
        expanded_elsewhere = builder.expanded_frames();
    }

    const Stack& insert(std::uint64_t hash, AddressSpace& space, std::span<const RawFrame> raw_frames) {
        make_room();
        auto [stack, has_volatile_code] = builder.stack_of(space, raw_frames);
        InternedStack entry{space.layout(), std::vector<std::uint64_t>(raw_frames.size()), std::move(stack)};
        std::ranges::transform(raw_frames, entry.steps.begin(), step_key);
        if (has_volatile_code) entry.perf_map = perf_map_state(space);
        bytes_held += 3 * sizeof entry + entry.steps.size() * sizeof(std::uint64_t) +
                      entry.stack.size() * sizeof(FrameNumber);
        stacks.push_back(std::move(entry));
        index.add(hash);
        return stacks.back().stack;
    }

    void rename_if_changed(AddressSpace& space, InternedStack& entry, std::span<const RawFrame> raw_frames) {
        const auto now = perf_map_state(space);
        if (std::exchange(entry.perf_map, now) == now) return;
        Stack renamed = builder.stack_of(space, raw_frames).stack;
        if (!std::ranges::equal(FrameView(renamed), FrameView(entry.stack))) entry.stack = std::move(renamed);
    }
};

Symbolizer::Symbolizer() : state_(std::make_unique<State>()) {}

Symbolizer::~Symbolizer() = default;

const Stack& Symbolizer::symbolize(AddressSpace& space, std::span<const RawFrame> raw_frames) {
    const std::uint64_t layout = space.layout();
    std::uint64_t hash = layout;
    for (const RawFrame& raw : raw_frames) hash = add_to_hash(hash, raw.pc);
    const auto known = state_->index.find(
        hash, [&](std::size_t each) { return state_->stacks[each].has(layout, raw_frames); });
    if (!known) return state_->insert(hash, space, raw_frames);
    InternedStack& entry = state_->stacks[*known];
    if (entry.perf_map) state_->rename_if_changed(space, entry, raw_frames);
    return entry.stack;
}

}  // namespace trapline::debuginfo
