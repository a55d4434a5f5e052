// Where ptrace stops differ between processors and ABIs. A tracer that asks here is the same for all of them.
#pragma once

#include <array>
#include <csignal>
#include <cstdint>
#include <optional>
#include <span>

#include "arch/step_plan.hpp"
#include "arch/thread_state.hpp"

namespace trapline::arch {

// By the ABI of the thread

/// The instruction with which the thread makes a system call.
std::span<const std::byte> syscall_instruction_of(const ThreadState& state) noexcept;

/// At a syscall-enter-stop, from what PTRACE_GET_SYSCALL_INFO gives: the number, as `ThreadState` has it. -1
/// if the thread uses another ABI's table of system calls than its own, as with `int 0x80` in 64-bit code.
long entered_syscall_number(Tid thread, std::uint32_t audit_arch, std::uint64_t number) noexcept;

/// For a thread inside a system call.
std::uint64_t first_syscall_argument(const ThreadState& state) noexcept;

/// For a thread that has just left a system call. On arm64 the result has replaced the first.
SyscallArguments exited_syscall_arguments(const ThreadState& state) noexcept;

/// Does this system call set the thread's signal mask?
bool sets_signal_mask(long number) noexcept;

/// Does it set the action of the signal in its first argument, from another structure than `rt_sigaction`'s?
bool sets_action_in_old_form(long number) noexcept;

/// At a signal handler's first instruction: where the low and the high four bytes are of the mask that its
/// return will restore.
std::array<Address, 2> mask_halves_after_handler(const Registers& registers) noexcept;

// System calls that a stop has interrupted. x86 keeps their number and arguments in the registers. arm64 puts
// the result in place of the first argument, and forgets the number before it delivers signals.

struct InterruptedSyscall {
    long number = -1;
    SyscallArguments arguments{};
    Address return_address = 0;
    std::int64_t result = 0;
    /// For a blocked `write` or `writev`: how many of those the thread had completed by then.
    std::optional<std::uint64_t> earlier_writes;
};

/// The system call in which a thread sleeps, without a result. The thread need not be traced.
std::optional<InterruptedSyscall> read_blocked_syscall(Tid thread);

/// Just before PTRACE_INTERRUPT: the system call in which the thread sleeps, without a result. Nothing if the
/// registers will tell all of it at the stop.
std::optional<InterruptedSyscall> save_blocked_syscall(Tid thread);

/// At a syscall-exit-stop: the system call, which had these `arguments`. Nothing if the registers go on
/// telling all of it.
std::optional<InterruptedSyscall> save_exited_syscall(Tid thread, const SyscallArguments& arguments) noexcept;

/// At a signal-delivery-stop or PTRACE_EVENT_STOP: the system call from which the thread is returning, if
/// that is certain. `blocked` is from `save_blocked_syscall`. arm64 is certain only of `write` and `writev`.
std::optional<InterruptedSyscall> returning_syscall(Tid thread,
                                                    const std::optional<InterruptedSyscall>& blocked);

// Debug traps. x86 traps after a data access. arm64 traps before it, and again and again until the thread is
// stepped over the instruction with its slots off.

/// For a SIGTRAP that is ours: if the thread must now be stepped over its instruction, the address that has
/// trapped, which is 0 if the signal does not tell. `fired_slots` gives the traps that need no step.
std::optional<Address> trap_to_step_over(const siginfo_t& trap) noexcept;

struct PlannedStep {
    Registers from;
    StepPlan plan;
};

/// How to step a stopped thread with its slots off. Nothing if a plain single step with the slots on does, or
/// if the thread has gone.
std::optional<PlannedStep> plan_step_over(Tid thread, Memory& code);

}  // namespace trapline::arch
