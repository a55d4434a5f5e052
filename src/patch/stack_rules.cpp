#include "patch/stack_rules.hpp"

#include "select/groups.hpp"

namespace trapline::patch {
namespace {

/// The fewest frames that show the first function other than the innermost.
std::size_t frames_to_caller(std::span<const debuginfo::RawFrame> frames, debuginfo::AddressSpace& space,
                             stacks::StackService& stacks) {
    for (std::size_t count = 1; count < frames.size(); ++count) {
        const Stack& named = stacks.name(space, frames.first(count));
        if (select::caller_in(named) != named.begin()) return count;
    }
    return frames.size();
}

}  // namespace

std::optional<KnownStack> needed_part(const debuginfo::RawStack& walk, Settings::Depth depth,
                                      debuginfo::AddressSpace& space, stacks::StackService& stacks) {
    std::span frames(walk.frames);
    if (frames.empty()) return {};
    if (depth == Settings::Depth::site) return KnownStack{{frames.front().pc}, false, true};
    if (depth == Settings::Depth::caller) frames = frames.first(frames_to_caller(frames, space, stacks));
    KnownStack stack{.is_whole = frames.size() == walk.frames.size()};
    stack.is_truncated = walk.truncated || !stack.is_whole;
    for (const debuginfo::RawFrame& frame : frames) {
        if (frame.returns_here == stack.addresses.empty() || !frame.interpreted.empty()) return {};
        stack.addresses.push_back(frame.pc);
    }
    return stack;
}

std::vector<debuginfo::RawFrame> frames_of(const KnownStack& stack) {
    std::vector<debuginfo::RawFrame> frames;
    for (const Address address : stack.addresses) frames.push_back({address, !frames.empty()});
    return frames;
}

std::optional<debuginfo::PlainRule> rule_for_trampoline(debuginfo::AddressSpace& space,
                                                        const debuginfo::RawFrame& frame) {
    const auto loaded = space.module_at(frame.lookup_pc());
    if (!loaded || space.is_volatile(frame.lookup_pc())) return {};
    const auto rule = debuginfo::FrameRule::at(*loaded->module, frame.lookup_pc() - loaded->bias);
    const auto plain = rule && !rule->is_signal_frame() ? rule->plain() : std::nullopt;
    return plain && plain->saved_return_address == -std::int64_t{sizeof(Address)} ? plain : std::nullopt;
}

}  // namespace trapline::patch
