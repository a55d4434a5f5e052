// What differs in a 32-bit x86 program. Its registers are the low halves of those in `Registers`.
//
// These are plain numbers, so this compiles for any processor; only on x86-64 does a thread ever run such
// code.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "arch/abi.hpp"
#include "arch/registers.hpp"

namespace trapline::arch::i386 {

/// `int 0x80`
inline constexpr std::array syscall_instruction{std::byte{0xcd}, std::byte{0x80}};

/// The system calls that a tracer follows go by our own numbers, `SYS_mmap` for `mmap2` and so on. Any other
/// gets a number that none of ours has. Each of these undoes the other, and keeps a negative number.
long syscall_from_kernel(long number) noexcept;
long syscall_for_kernel(long number) noexcept;

/// These take what `syscall_from_kernel` gives. First: is it one of the others?
bool is_own_syscall(long number) noexcept;
bool is_vfork(long number) noexcept;
/// Does it set the action of the signal in its first argument, though it is not `rt_sigaction`?
bool is_old_action_syscall(long number) noexcept;
/// Does it set the signal mask, though it is neither `rt_sigprocmask` nor `rt_sigreturn`?
bool is_old_mask_syscall(long number) noexcept;

/// For a thread inside a system call.
std::uint64_t first_syscall_argument(const Registers& registers) noexcept;

/// At a signal handler's first instruction: where the low and the high half are of the mask that its return
/// will restore.
std::array<Address, 2> mask_after_handler(const Registers& registers) noexcept;

}  // namespace trapline::arch::i386
