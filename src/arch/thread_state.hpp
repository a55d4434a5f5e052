// What a tracer must know of the processor: a stopped thread's registers, system calls and breakpoints.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "arch/registers.hpp"
#include "arch/slots.hpp"

namespace trapline::arch {

using SyscallArguments = std::array<std::uint64_t, 6>;

/// The registers of a thread in a ptrace stop, in full, so that they can be changed and put back.
class ThreadState {
public:
    /// Nothing if the thread has been killed meanwhile.
    static std::optional<ThreadState> load(Tid thread) noexcept;
    bool store(Tid thread) const noexcept;

    Registers registers() const noexcept;
    /// Changes the general registers and the flags.
    void assign(const Registers& registers) noexcept;
    /// Does it run code for the same processor mode as trapline?
    bool is_native() const noexcept;

    /// Goes back to the breakpoint instruction at `address`. A slot on that address has fired already, and
    /// on x86 does not fire again.
    void return_to_breakpoint(Address address) noexcept;

    /// The system call that the thread is in or has just left, or -1. Where signals are delivered, arm64
    /// has forgotten it, and has already rewound a syscall that is to be made again.
    long syscall_number() const noexcept;
    std::int64_t syscall_result() const noexcept;
    /// Must the thread be brought to the exit of another syscall before that result can be changed?
    bool hides_syscall_result() const noexcept { return result_replaces_argument && syscall_number() < 0; }
    void set_syscall_result(std::int64_t result) noexcept;
    void set_syscall_arguments(const SyscallArguments& arguments) noexcept;
    /// At the entry of a syscall: makes it another. -1 is none at all.
    void set_syscall_number(long number) noexcept;
    /// Outside any syscall: the one that a `syscall_instruction` would make.
    long next_syscall_number() const noexcept;
    void set_next_syscall_number(long number) noexcept;
    /// Outside any syscall: makes the `syscall_instruction` at `address` come next, for `number`.
    void aim_at_syscall(Address address, long number) noexcept;
    /// Turns the state at the entry of a syscall into the state just before it.
    void rewind_syscall() noexcept;

private:
    std::array<std::uint64_t, thread_state_words> words_{};
};

/// The registers that a system call destroys and `ThreadState` does not hold: arm64's scalable vectors.
class SyscallClobbered {
public:
    explicit SyscallClobbered(Tid thread);
    void restore() const noexcept;

private:
    Tid thread_;
    [[maybe_unused]] int set_ = 0;  ///< Which register set, where there are several.
    std::vector<std::byte> saved_;
};

/// Is this the `si_code` of a SIGTRAP that a breakpoint instruction raised?
bool is_breakpoint_code(int code) noexcept;

/// Is this the `arch` that PTRACE_GET_SYSCALL_INFO gives for our own table of system calls?
bool is_native_syscall(std::uint32_t audit_arch) noexcept;

/// May a thread have got its first thread pointer by the end of this syscall?
bool tells_of_thread_pointer(long number, const SyscallArguments& arguments) noexcept;

/// For the syscalls that start a thread or process, other than clone3: their CLONE_ flags.
std::optional<std::uint64_t> clone_flags(long number, const SyscallArguments& arguments) noexcept;

/// At a signal handler's first instruction: where the mask is that its return will restore.
Address mask_after_handler(const Registers& registers) noexcept;

/// Changes a stopped thread's debug registers from `current` to `wanted`. Returns 0 or the errno.
int write_slots(Tid thread, std::span<const Slot> current, std::span<const Slot> wanted) noexcept;

/// A bit for each slot that raised the thread's latest debug trap. 0 where `traps_before_access`.
unsigned fired_slots(Tid thread) noexcept;

/// Empty if they cannot be read. The result lies in `buffer`.
VectorState read_vectors(Tid thread, std::vector<std::byte>& buffer);

/// Are these two traps, whose code cannot be read, from one execution of a string instruction?
bool continues_string_instruction(const Registers& earlier, const Registers& later) noexcept;

/// Can a program have memory there?
bool is_user_range(Range range) noexcept;

}  // namespace trapline::arch
