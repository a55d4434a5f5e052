// The memory that a system call reads and writes.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "arch/thread_state.hpp"
#include "trapline/memory.hpp"

namespace trapline::arch {

/// Memory that a system call is given a pointer to, in an argument or inside another buffer.
struct SyscallBuffer {
    /// How much of it a syscall that succeeds has written or, if it only reads it, has read.
    enum class Extent : std::uint8_t {
        whole,
        counted,   ///< As many times `unit` bytes as the result says, less `skip`.
        measured,  ///< As many bytes as the 32-bit number at `length_at` says afterwards, less `skip`.
        compared,  ///< Only comparing it before and after tells.
    };

    Range range;
    bool read = false;
    bool written = false;
    bool fixed = false;  ///< Its address matters, so a copy will not do.
    bool pinned =
        false;  ///< Its pages must have the program's own protection, even if they are not accessed.

    /// The pointer to it is argument `position`, or lies `position` bytes into the earlier buffer `parent`.
    std::optional<std::size_t> parent;
    std::size_t position = 0;

    Extent extent = Extent::whole;
    std::uint64_t unit = 1;
    std::uint64_t skip = 0;
    Address length_at = 0;
    std::int64_t least_result = 0;  ///< With a smaller result, only a comparison tells.
};

struct Footprint {
    enum class Kind : std::uint8_t {
        ordinary,
        guessed,       ///< The syscall is not known: the buffers are whatever its arguments seem to point to.
        futex,         ///< It leaves memory alone once it sleeps, and can be made again after EFAULT.
        clone,         ///< The new thread or process shares the memory.
        fork,          ///< The new process gets a copy of the memory.
        exec,          ///< It returns only if it fails.
        asynchronous,  ///< The kernel may use any memory at any later time.
        paging,        ///< A thread of the program will serve page faults, by userfaultfd.
        dispatching,   ///< Afterwards any syscall of the thread may raise SIGSYS instead.
        sealing,       ///< Protections can no longer be changed.
        confining,     ///< Afterwards only a privileged tracer can make syscalls through the thread.
    };

    Kind kind = Kind::ordinary;
    std::vector<SyscallBuffer> buffers;
};

/// `memory` is for the structures that hold further pointers, and `sp` is the thread's stack pointer. Without
/// `with_texts`, strings are left out: they are only read, and take time to measure.
Footprint footprint_of(long number, const SyscallArguments& arguments, Address sp, Memory& memory,
                       bool with_texts);

/// For `process_vm_readv` and `process_vm_writev`: the buffers in the other process, whose id is the first
/// argument. Empty for any other syscall.
std::vector<SyscallBuffer> remote_buffers_of(long number, const SyscallArguments& arguments, Memory& memory);

/// Is it `select` or `pselect6`? The kernel cuts their first argument to the size of the descriptor table.
bool takes_descriptor_sets(long number);

/// The most that the kernel puts on a stack to run a signal handler.
std::uint64_t largest_signal_frame() noexcept;

}  // namespace trapline::arch
