#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "arch/thread_state.hpp"

namespace trapline::arch {

/// Position-independent code that begins with a `syscall_instruction`. It then sets the signal `mask`, gives
/// the registers that system calls use their values in `resumed`, and jumps to the ip of `resumed`. It leaves
/// the stack and the flags alone. Empty where there is no such code for the thread.
std::vector<std::byte> restoring_syscall(const ThreadState& resumed, std::uint64_t mask);

}  // namespace trapline::arch
