#include "arch/i386.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <initializer_list>

namespace trapline::arch::i386 {
namespace {

struct SyscallNumbers {
    long theirs;
    long ours;
};

constexpr std::array<SyscallNumbers, 12> followed_syscalls{{
    {0, SYS_restart_syscall},
    {11, SYS_execve},
    {26, SYS_ptrace},
    {91, SYS_munmap},
    {120, SYS_clone},
    {125, SYS_mprotect},
    {173, SYS_rt_sigreturn},
    {174, SYS_rt_sigaction},
    {175, SYS_rt_sigprocmask},
    {192, SYS_mmap},
    {380, SYS_pkey_mprotect},
    {435, SYS_clone3},
}};

/// Added to the number of any other syscall.
constexpr long other_syscalls = 1L << 32;

bool is_among(long number, std::initializer_list<long> theirs) noexcept {
    return number >= other_syscalls && std::ranges::find(theirs, number - other_syscalls) != theirs.end();
}

std::uint64_t by_dwarf_number(const Registers& registers, std::size_t number) noexcept {
    return as_word(registers.general[register_indexes[number]], Abi::i386);
}

}  // namespace

long syscall_from_kernel(long number) noexcept {
    if (number < 0) return number;
    const auto* const found = std::ranges::find(followed_syscalls, number, &SyscallNumbers::theirs);
    return found != followed_syscalls.end() ? found->ours : other_syscalls + number;
}

long syscall_for_kernel(long number) noexcept {
    if (number >= other_syscalls) return number - other_syscalls;
    const auto* const found = std::ranges::find(followed_syscalls, number, &SyscallNumbers::ours);
    // Our number for any other syscall would mean something else there, so make none.
    return found != followed_syscalls.end() ? found->theirs : -1;
}

bool is_vfork(long number) noexcept {
    return is_among(number, {190});
}

bool is_own_syscall(long number) noexcept {
    return number >= other_syscalls;
}

bool is_old_action_syscall(long number) noexcept {
    return is_among(number, {48, 67});  // signal, sigaction
}

bool is_old_mask_syscall(long number) noexcept {
    return is_among(number, {69, 119, 126});  // ssetmask, sigreturn, sigprocmask
}

std::uint64_t first_syscall_argument(const Registers& registers) noexcept {
    constexpr std::size_t ebx = 3;
    return by_dwarf_number(registers, ebx);
}

std::array<Address, 2> mask_after_handler(const Registers& registers) noexcept {
    // A handler with SA_SIGINFO is given its ucontext in ecx. Any other has a `sigframe_ia32`, which keeps
    // the halves apart.
    constexpr std::size_t ecx = 1;
    if (const Address context = by_dwarf_number(registers, ecx); context != 0)
        return {context + 108, context + 112};
    return {registers.sp() + 88, registers.sp() + 720};
}

}  // namespace trapline::arch::i386
