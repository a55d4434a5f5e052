// Copying, unwinding and naming a thread's stack. Every command gets its stacks here.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "debuginfo/symbolize/symbolizer.hpp"
#include "debuginfo/unwind/unwinder.hpp"
#include "stacks/interpreted.hpp"
#include "trapline/memory.hpp"

namespace trapline::stacks {

/// Copies the stack of a stopped thread into `buffer`: from the red zone upwards.
debuginfo::StackCopy copy_stack(Memory& memory, const arch::Registers& registers,
                                std::vector<std::byte>& buffer, std::size_t longest_copy = 64 << 10);

/// The same for up to 8 MiB, for a command that takes few stacks. `mappings` tell where the stack ends.
debuginfo::StackCopy copy_whole_stack(Memory& memory, Address sp, std::span<const os::Mapping> mappings,
                                      std::vector<std::byte>& buffer);

/// Unwinding needs only the unwind tables and is fast. Naming may have to read debug information, so it is a
/// step of its own, which can wait until the thread runs again. Both steps remember their results.
class StackService {
public:
    /// Gives a copy of the stack that these registers point into; an empty one if there is none to be had.
    using CopySource = std::function<debuginfo::StackCopy(const arch::Registers&)>;

    /// Unwinds `copy`, which was made with `registers`, reusing the storage of `walk`. `stopped` is the
    /// process's memory if the thread has not run since, and otherwise null. With it, the frames beyond the
    /// copy are found too, those behind a signal handler on an alternate stack, and those of Python.
    void unwind(debuginfo::AddressSpace& space, const arch::Registers& registers, debuginfo::StackCopy copy,
                Memory* stopped, debuginfo::RawStack& walk, bool with_registers);

    /// See `debuginfo::Unwinder::inputs_of`.
    std::optional<debuginfo::WalkInputs> inputs_of(debuginfo::AddressSpace& space,
                                                   const arch::Registers& registers,
                                                   debuginfo::StackCopy copy) {
        return unwinder_.inputs_of(space, registers, copy);
    }

    /// Copies and unwinds the stack of a thread that is stopped. Each frame comes with its registers.
    debuginfo::RawStack unwind_stopped(debuginfo::AddressSpace& space, Memory& memory,
                                       const arch::Registers& registers);

    /// The same from copies that the caller supplies. Only some of the registers need be known.
    debuginfo::RawStack unwind_copies(debuginfo::AddressSpace& space,
                                      const debuginfo::FrameRegisters& innermost, const CopySource& source);

    /// Functions, files and lines. The reference lasts until the next call; a copy of a `Stack` is cheap.
    const Stack& name(debuginfo::AddressSpace& space, std::span<const debuginfo::RawFrame> steps) {
        return mixed_.mix(symbolizer_.symbolize(space, steps), steps);
    }

    /// For a caller that unwinds copies: see `place_evaluations`.
    PythonFrames& python() noexcept { return python_; }

private:
    void unwind_other_stacks(debuginfo::AddressSpace& space, debuginfo::RawStack& walk,
                             const CopySource& source);

    debuginfo::Unwinder unwinder_;
    debuginfo::Symbolizer symbolizer_;
    PythonFrames python_;
    MixedStacks mixed_;
    std::vector<std::byte> buffer_;
};

}  // namespace trapline::stacks
