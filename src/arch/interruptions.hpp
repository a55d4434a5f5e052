// The system calls that a mere stop can disturb, in one form for every ABI.
//
// A stop, or a signal that the program ignores, makes `signal_pending()` true in a traced thread. Nearly
// every system call then returns an ERESTART result, and the kernel makes it again. The rest are below. They
// come from reading Linux 6.12, since the list in signal(7) is incomplete.
//
// EINTR, with nothing done yet, so that the system call can be made again:
//   sock_intr_errno(), on a socket that has a timeout. It is reached from accept, connect, the send and recv
//     families, read, write and their vector forms, preadv2 and pwritev2 at offset -1, sendfile and splice.
//   ep_poll(), do_sigtimedwait(), __do_semtimedop(), io_getevents(), io_run_task_work_sig().
//   tty_ioctl(), for tcdrain.
//
// A short count, so that only the rest may be done again:
//   pipe_write(), n_tty_write(), and the sendmsg of each stream socket.
//   The recvmsg of each stream socket, with MSG_WAITALL.
//   __sys_sendmmsg(). do_recvmmsg(), which also leaves its ERESTARTSYS as the socket's pending error.
//   splice_to_socket() and splice_from_pipe_next(), from splice, sendfile and copy_file_range.
//   read_iter_zero() and get_random_bytes_user().
//   read_events(), from io_getevents with a minimum above 1.
//
// docs/watching.md has those that can be neither made again nor continued.
#pragma once

#include <functional>
#include <optional>

#include "arch/abi.hpp"
#include "arch/thread_state.hpp"

namespace trapline::arch {

/// A system call of any ABI, as a native program would have made it. What its arguments point to keeps the
/// layout of `abi`.
struct PortableSyscall {
    long number = -1;
    SyscallArguments arguments{};
    Abi abi = Abi::native;
    bool has_32_bit_time = false;  ///< Each member of its `timespec` has four bytes.
};

/// Reads one word of the program's, of that size in bytes.
using WordReader = std::function<std::optional<std::uint64_t>(Address, std::size_t)>;

/// `number` is as `ThreadState` has it. Nothing for a system call that is not listed above.
std::optional<PortableSyscall> disturbable_syscall(long number, const SyscallArguments& arguments,
                                                   const WordReader& read);

/// The number under which a thread makes that system call, as `ThreadState` takes it.
long own_number_of(const PortableSyscall& syscall) noexcept;

/// Is it one of those that fail with EINTR?
bool is_repeatable_wait(const PortableSyscall& syscall) noexcept;

}  // namespace trapline::arch
