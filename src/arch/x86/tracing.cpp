#include "arch/tracing.hpp"

#include <algorithm>

#include "arch/x86/numbers.hpp"
#include "os/peek.hpp"

namespace trapline::arch {

SyscallArguments exited_syscall_arguments(const ThreadState& state) noexcept {
    using namespace x86;
    const auto in = state.registers().general;
    if (state.is_native()) return {in[rdi], in[rsi], in[rdx], in[r10], in[r8], in[r9]};
    return {in[rbx], in[rcx], in[rdx], in[rsi], in[rdi], in[rbp]};
}

std::optional<InterruptedSyscall> save_blocked_syscall(Tid /*thread*/) {
    return {};
}

std::optional<InterruptedSyscall> save_exited_syscall(Tid /*thread*/,
                                                      const SyscallArguments& /*arguments*/) noexcept {
    return {};
}

std::optional<InterruptedSyscall> returning_syscall(Tid thread,
                                                    const std::optional<InterruptedSyscall>& /*blocked*/) {
    const auto state = ThreadState::load(thread);
    if (!state || state->syscall_number() < 0) return {};
    const Address ip = state->registers().ip();
    // After `int 0x80` in 64-bit code the number would be from the table of i386. In 32-bit code the kernel
    // returns to just after an `int 0x80` in the vDSO, whichever instruction was used.
    auto made_with = syscall_instruction;
    if (os::peek(thread, ip - made_with.size(), made_with) != made_with.size() ||
        !std::ranges::equal(made_with, syscall_instruction_of(*state)))
        return {};
    return InterruptedSyscall{state->syscall_number(), exited_syscall_arguments(*state), ip,
                              state->syscall_result()};
}

std::optional<Address> trap_to_step_over(const siginfo_t& /*trap*/) noexcept {
    return {};
}

std::optional<PlannedStep> plan_step_over(Tid /*thread*/, Memory& /*code*/) {
    return {};
}

}  // namespace trapline::arch
