// Walking a copy of a stack with the unwind tables.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "arch/registers.hpp"
#include "debuginfo/modules/address_space.hpp"
#include "trapline/stack.hpp"

namespace trapline::debuginfo {

/// The bytes of a stack from `address` up.
struct StackCopy {
    Address address = 0;
    std::span<const std::byte> bytes;
    Memory* beyond = nullptr;  ///< What else is known of the stack above `bytes`, as of the same moment.
};

/// One frame on the stack, before it is symbolized. Inlined calls have none of their own.
struct RawFrame {
    Address pc = 0;
    /// Is `pc` a return address, so that the frame is at the call before it? False for the innermost
    /// frame and for one that a signal interrupted.
    bool returns_here = false;
    Address cfa = 0;    ///< The caller's stack pointer before the call; 0 if unknown.
    Stack interpreted;  ///< The functions of a script that this frame, of an interpreter, is running.

    /// An address inside the instruction that the frame is at, by which to look up its function or line. A
    /// return address will not do: a call can be the last instruction of either.
    Address lookup_pc() const noexcept { return returns_here ? pc - 1 : pc; }
};

/// A frame's registers, for finding its variables.
struct FrameRegisters {
    static constexpr arch::RegisterSet all = arch::register_bit(arch::Registers::count) - 1;

    arch::Registers registers;
    arch::RegisterSet known = 0;

    bool knows(int number) const noexcept { return (known & arch::register_bit(number)) != 0; }
};

/// The result of unwinding.
struct RawStack {
    std::vector<RawFrame> frames;           ///< Innermost first; at least one.
    std::vector<FrameRegisters> registers;  ///< For each frame, if asked for.
    bool truncated = false;                 ///< Unwinding stopped before the outermost frame.
};

/// All that one walk has depended on, for as long as the modules stay. Another with the same gives the same
/// frames, and that is quicker to test than to unwind.
struct WalkInputs {
    Address ip = 0;
    Address sp = 0;
    std::optional<Address> frame_pointer;
    Range copy;
    std::vector<std::pair<std::size_t, std::uint64_t>> words;  ///< By their offsets in the copy.

    bool are_same(const arch::Registers& registers, StackCopy stack) const noexcept;
};

/// Remembers the rule for each address, so that a stack seen before costs a few loads for each frame.
class Unwinder {
public:
    Unwinder();
    ~Unwinder();

    /// Reuses the storage of `result`. Rather than guess a frame, it stops and sets `truncated`.
    void unwind(AddressSpace& space, const arch::Registers& registers, StackCopy stack, RawStack& result,
                bool with_registers = false);
    /// The same, always with registers, from a frame of which only some registers may be known.
    void unwind_from(AddressSpace& space, const FrameRegisters& innermost, StackCopy stack, RawStack& result);
    /// For a stack that has just been unwound. Nothing unless its frames are plain, and all in the copy.
    std::optional<WalkInputs> inputs_of(AddressSpace& space, const arch::Registers& registers,
                                        StackCopy stack);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace trapline::debuginfo
