// The arguments and the timeouts of blocking system calls.
#pragma once

#include <cstdint>
#include <optional>

#include "arch/interruptions.hpp"
#include "ptrace/tracee.hpp"

namespace trapline::trace {

/// Reads pages that are protected too, if the thread is stopped.
bool read_bytes(const Tracee& tracee, Address address, std::span<std::byte> into);
std::optional<std::uint64_t> read_word(const Tracee& tracee, Address address, std::size_t size);

/// As `arch::disturbable_syscall`.
std::optional<arch::PortableSyscall> disturbable_syscall(const Tracee& tracee, long number,
                                                         const arch::SyscallArguments& arguments);

/// The `timespec` at `address`, in nanoseconds. Nothing if there is none, or if it is too long to count.
std::optional<std::uint64_t> read_time(const Tracee& tracee, const arch::PortableSyscall& syscall,
                                       Address address);

struct Timeout {
    std::uint64_t length_ns = 0;
    std::int64_t result = 0;  ///< What the system call returns when it times out.
};

/// Nothing if the system call has no timeout, or if we cannot tell.
std::optional<Timeout> timeout_of_wait(const Tracee& tracee, const arch::PortableSyscall& syscall);

}  // namespace trapline::trace
