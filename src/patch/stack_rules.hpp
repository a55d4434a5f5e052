// From a stack that has been unwound, to the steps by which a trampoline recognises it.
#pragma once

#include <optional>
#include <vector>

#include "debuginfo/unwind/frame_rule.hpp"
#include "patch/settings.hpp"
#include "stacks/stack_service.hpp"

namespace trapline::patch {

/// As much of a stack as a run needs.
struct KnownStack {
    std::vector<Address> addresses;  ///< The instruction, and then return addresses.
    bool is_whole = false;           ///< It is all that a trap would give.
    bool is_truncated = false;
    std::size_t implied = 0;  ///< So many of the last are start-up code, and follow from the one before.

    std::size_t deciding() const noexcept { return addresses.size() - implied; }
};

/// Nothing if that much includes a signal's frame or a script's function, or is not known.
std::optional<KnownStack> needed_part(const debuginfo::RawStack& walk, Settings::Depth depth,
                                      debuginfo::AddressSpace& space, stacks::StackService& stacks);

/// At most so many frames, without a script's functions. Nothing if they include a signal's frame.
std::optional<KnownStack> native_part(const debuginfo::RawStack& walk, std::size_t most_frames,
                                      debuginfo::AddressSpace& space, stacks::StackService& stacks);

std::vector<debuginfo::RawFrame> frames_of(const KnownStack& stack);

/// How to get from that frame to its caller; nothing if a trampoline cannot.
std::optional<debuginfo::PlainRule> rule_for_trampoline(debuginfo::AddressSpace& space,
                                                        const debuginfo::RawFrame& frame);

}  // namespace trapline::patch
