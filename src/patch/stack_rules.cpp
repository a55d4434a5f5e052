#include "patch/stack_rules.hpp"

#include "select/groups.hpp"
#include "select/own_code.hpp"

namespace trapline::patch {
namespace {

/// Do these innermost frames decide a hit's group? A site in the standard library is divided by the first
/// frame of the program's own code. In an interpreter that would be a script's, which no trampoline sees.
bool decide_group(const Stack& frames, Settings::Depth depth) {
    if (depth == Settings::Depth::caller) return select::caller_in(frames) != frames.begin();
    return stacks::is_python_file(frames.front().module) || std::ranges::any_of(frames, select::is_own_code);
}

}  // namespace

std::optional<KnownStack> needed_part(const debuginfo::RawStack& walk, Settings::Depth depth,
                                      debuginfo::AddressSpace& space, stacks::StackService& stacks) {
    std::span frames(walk.frames);
    if (frames.empty()) return {};
    for (std::size_t count = 1; depth != Settings::Depth::whole && count < frames.size(); ++count)
        if (decide_group(stacks.name(space, frames.first(count)), depth)) frames = frames.first(count);
    KnownStack stack{.is_whole = frames.size() == walk.frames.size()};
    stack.is_truncated = walk.truncated || !stack.is_whole;
    for (const debuginfo::RawFrame& frame : frames) {
        const bool needs_script = !frame.interpreted.empty() && depth != Settings::Depth::site;
        if (frame.returns_here == stack.addresses.empty() || needs_script) return {};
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
