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

/// The C library calls `main` and each thread's function in one way only.
std::size_t implied_frames(const KnownStack& stack, debuginfo::AddressSpace& space,
                           stacks::StackService& stacks) {
    constexpr std::size_t examined = 3;
    const std::vector<debuginfo::RawFrame> frames = frames_of(stack);
    if (stack.is_truncated || frames.size() <= examined) return 0;
    std::array<Frame, examined> outermost;
    for (std::size_t i = 0; i < examined; ++i)
        outermost[i] = *std::prev(stacks.name(space, {&frames[frames.size() - 1 - i], 1}).end());
    if (outermost[1].function.starts_with("__libc_start_main"))
        return select::is_startup(outermost[2]) ? 2 : 1;
    return select::is_startup(outermost[0]) && select::is_startup(outermost[1]) ? 1 : 0;
}

}  // namespace

std::optional<KnownStack> needed_part(const debuginfo::RawStack& walk, Settings::Depth depth,
                                      debuginfo::AddressSpace& space, stacks::StackService& stacks) {
    std::span frames(walk.frames);
    if (frames.empty()) return {};
    for (std::size_t count = 1; depth != Settings::Depth::whole && count < frames.size(); ++count)
        if (decide_group(stacks.name(space, frames.first(count)), depth)) frames = frames.first(count);
    const auto has_script = [](const debuginfo::RawFrame& frame) { return !frame.interpreted.empty(); };
    if (depth != Settings::Depth::site && std::ranges::any_of(frames, has_script)) return {};
    return native_part(walk, frames.size(), space, stacks);
}

std::optional<KnownStack> native_part(const debuginfo::RawStack& walk, std::size_t most_frames,
                                      debuginfo::AddressSpace& space, stacks::StackService& stacks) {
    KnownStack stack{.is_whole = most_frames >= walk.frames.size()};
    stack.is_truncated = walk.truncated || !stack.is_whole;
    for (const debuginfo::RawFrame& frame :
         std::span(walk.frames).first(std::min(most_frames, walk.frames.size()))) {
        if (frame.returns_here == stack.addresses.empty()) return {};
        stack.addresses.push_back(frame.pc);
    }
    stack.implied = implied_frames(stack, space, stacks);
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
