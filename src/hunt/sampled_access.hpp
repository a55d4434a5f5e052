#pragma once

#include <memory>
#include <string>
#include <vector>

#include "control/process.hpp"
#include "debuginfo/unwind/unwinder.hpp"

namespace trapline::hunt {

/// A copy of one process, for as long as its modules stay the same. It can be asked about them after that
/// too.
using Program = std::shared_ptr<control::Process>;

/// An access that a thread is about to make.
struct PendingAccess {
    arch::Registers registers;
    std::shared_ptr<const std::string> text;
    Range range;
    Access access = Access::read;
    bool repeats = false;
    std::string_view callee;
};

/// One access to memory that a thread was caught at. Nothing in it has needed debug information, which can
/// take long to read: that is left for the end of the hunt.
struct SampledAccess {
    Program program;
    Tid tid;
    std::uint64_t time_ns = 0;
    std::shared_ptr<const std::string> text;  ///< Of the instruction.
    Range range;                              ///< For a repeated instruction, at most one word.
    Address offset =
        0;  ///< If `range` is where another process has that memory: how much higher this one has it.
    Access access = Access::read;
    bool atomic = false;
    bool repeats = false;
    std::string_view callee;  ///< If the instruction is a call: the function that makes the access.
    bool finished = true;     ///< False for a repeated instruction that has more to do.
    double weight = 1;        ///< How many accesses a sample stands for, in any one unit.

    arch::Registers registers;
    debuginfo::RawStack unwound;  ///< From the instruction, with registers.
    Address stack_address = 0;
    std::vector<std::byte> stack;  ///< Its innermost part.
    std::vector<std::byte> value;  ///< What `range` held afterwards; empty if that was not read.

    Pid pid() const noexcept { return program->pid; }
    Address ip() const noexcept { return unwound.frames.front().pc; }
};

}  // namespace trapline::hunt
