// The system calls that no table can describe.
#include "arch/footprint.hpp"

#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <climits>

#include "arch/kernel/buffer_list.hpp"
#include "arch/kernel/syscall_rows.hpp"

namespace trapline::arch {
namespace kernel {
namespace {

using SyscallKind = Footprint::Kind;

constexpr long mseal_number = 462;
constexpr std::uint64_t futex_word_size = 4;

SyscallKind describe_futex(const SyscallArguments& arguments, BufferList& list) {
    const auto operation = static_cast<int>(arguments[1]);
    // The kernel names a futex that is not private by its page, and refuses an anonymous one that is
    // read-only.
    const auto add_word = [&](Address address, std::optional<Access> access) {
        if ((operation & FUTEX_PRIVATE_FLAG) == 0) list.pin(address, futex_word_size);
        if (access) list.add_fixed(address, futex_word_size, *access);
    };
    const auto add_timeout = [&] { list.add_argument(3, sizeof(timespec), Access::read); };
    switch (operation & FUTEX_CMD_MASK) {
    case FUTEX_WAIT_REQUEUE_PI:
        add_word(arguments[4], Access::read_write);
        [[fallthrough]];
    case FUTEX_WAIT:
    case FUTEX_WAIT_BITSET:
        add_word(arguments[0], Access::read);
        add_timeout();
        break;
    case FUTEX_REQUEUE:
        add_word(arguments[4], {});
        [[fallthrough]];
    case FUTEX_WAKE:
    case FUTEX_WAKE_BITSET:
        add_word(arguments[0], {});
        break;
    case FUTEX_CMP_REQUEUE:
        add_word(arguments[0], Access::read);
        add_word(arguments[4], {});
        break;
    case FUTEX_CMP_REQUEUE_PI:
        add_word(arguments[0], Access::read);
        add_word(arguments[4], Access::read_write);
        break;
    case FUTEX_WAKE_OP:
        add_word(arguments[0], {});
        list.add_fixed(arguments[4], futex_word_size, Access::read_write).extent =
            SyscallBuffer::Extent::whole;
        break;
    case FUTEX_LOCK_PI:
    case FUTEX_LOCK_PI2:
        add_timeout();
        [[fallthrough]];
    default:
        add_word(arguments[0], Access::read_write);
    }
    return SyscallKind::futex;
}

SyscallKind describe_futex_vector(const SyscallArguments& arguments, Memory& memory, BufferList& list) {
    const std::uint64_t count =
        std::min<std::uint32_t>(static_cast<std::uint32_t>(arguments[1]), FUTEX_WAITV_MAX);
    list.add_argument(0, count * sizeof(futex_waitv), Access::read);
    list.add_argument(3, sizeof(timespec), Access::read);
    for (std::uint64_t i = 0; i < count; ++i) {
        const auto waiter = memory.try_read<futex_waitv>(arguments[0] + i * sizeof(futex_waitv));
        if (waiter) list.add_fixed(waiter->uaddr, futex_word_size, Access::read).pinned = true;
    }
    return SyscallKind::futex;
}

/// As `struct clone_args` begins.
struct CloneRequest {
    std::uint64_t flags = 0;
    Address pidfd = 0;
    Address child_tid = 0;
    Address parent_tid = 0;
};

SyscallKind describe_clone(const CloneRequest& request, BufferList& list) {
    const auto add_id = [&](Address address) {
        list.add_fixed(address, sizeof(pid_t), Access::write).extent = SyscallBuffer::Extent::whole;
    };
    const bool shares = (request.flags & CLONE_VM) != 0;
    if ((request.flags & CLONE_PIDFD) != 0) add_id(request.pidfd);
    if ((request.flags & CLONE_PARENT_SETTID) != 0) add_id(request.parent_tid);
    if ((request.flags & CLONE_CHILD_SETTID) != 0) {
        if (shares)
            add_id(request.child_tid);
        else
            list.pin(request.child_tid, sizeof(pid_t));
    }
    return shares ? SyscallKind::clone : SyscallKind::fork;
}

SyscallKind describe_exec(std::size_t path, const SyscallArguments& arguments, BufferList& list) {
    list.add({.argument = static_cast<std::uint8_t>(path), .shape = Parameter::Shape::text});
    for (SyscallBuffer& buffer : list.buffers) buffer.fixed = true;
    list.add_texts(arguments[path + 1]);
    list.add_texts(arguments[path + 2]);
    return SyscallKind::exec;
}

/// The ranges that an array of `iovec` names.
std::vector<Range> pieces_at(Address array, std::uint64_t count, Memory& memory) {
    std::vector<Range> pieces;
    for (std::uint64_t i = 0; count <= IOV_MAX && i < count; ++i) {
        const iovec piece = memory.try_read<iovec>(array + i * sizeof(iovec)).value_or(iovec{});
        const auto begin = reinterpret_cast<Address>(piece.iov_base);
        pieces.push_back({begin, begin + piece.iov_len});
    }
    return pieces;
}

/// Any advice that is not known to keep the contents may change them.
void describe_advice(Address address, std::uint64_t size, std::uint64_t advice, BufferList& list) {
    constexpr int collapse = 25;  // MADV_COLLAPSE
    constexpr std::array keeping{MADV_NORMAL,     MADV_RANDOM,     MADV_SEQUENTIAL, MADV_WILLNEED,
                                 MADV_DONTFORK,   MADV_DOFORK,     MADV_MERGEABLE,  MADV_UNMERGEABLE,
                                 MADV_HUGEPAGE,   MADV_NOHUGEPAGE, MADV_DONTDUMP,   MADV_DODUMP,
                                 MADV_WIPEONFORK, MADV_KEEPONFORK, MADV_COLD,       collapse};
    const auto kind = static_cast<int>(advice);
    if (kind == MADV_POPULATE_READ || kind == MADV_POPULATE_WRITE)
        list.pin(address, size);
    else if (std::ranges::count(keeping, kind) == 0)
        list.add_fixed(address, size + (-size & (getauxval(AT_PAGESZ) - 1)), Access::write);
}

/// Returns false for a syscall that does not work on pages.
bool describe_paging(long number, const SyscallArguments& arguments, Memory& memory, BufferList& list) {
    switch (number) {
    case SYS_mmap:
        if ((arguments[3] & MAP_FIXED) != 0) list.pin(arguments[0], arguments[1]);
        return true;
    case SYS_mremap:
        if ((arguments[3] & MREMAP_FIXED) != 0) list.pin(arguments[4], arguments[2]);
        list.pin(arguments[0], std::max<std::uint64_t>(arguments[1], 1));
        return true;
    case SYS_mprotect:
    case SYS_pkey_mprotect:
    case SYS_munmap:
    case SYS_mlock:
    case SYS_mlock2:
        list.pin(arguments[0], arguments[1]);
        return true;
    case SYS_madvise:
        describe_advice(arguments[0], arguments[1], arguments[2], list);
        return true;
    case SYS_process_madvise:
        list.add(takes_array(1, 2, sizeof(iovec)));
        for (const Range piece : pieces_at(arguments[1], arguments[2], memory))
            describe_advice(piece.begin, piece.size(), arguments[3], list);
        return true;
    default:
        return false;
    }
}

const std::vector<Parameter>* listed_parameters(long number, const SyscallArguments& arguments) {
    if (number == SYS_ioctl || number == SYS_fcntl)
        return parameters_of(number, static_cast<std::uint32_t>(arguments[1]));
    if (takes_option(number)) return parameters_of(number, static_cast<std::uint32_t>(arguments[0]));
    const auto option = static_cast<int>(arguments[2]);
    const bool attaches_filter = number == SYS_setsockopt && static_cast<int>(arguments[1]) == SOL_SOCKET &&
                                 (option == SO_ATTACH_FILTER || option == SO_ATTACH_REUSEPORT_CBPF);
    return attaches_filter ? nullptr : parameters_of(number);
}

/// MSG_TRUNC makes the result more than was written, and MSG_ZEROCOPY keeps the pages after the syscall.
void heed_message_flags(long number, const SyscallArguments& arguments, BufferList& list) {
    const std::uint64_t flags = arguments[number == SYS_recvmsg || number == SYS_sendmsg ? 2 : 3];
    const bool receives = number == SYS_recvfrom || number == SYS_recvmsg || number == SYS_recvmmsg;
    const bool sends = number == SYS_sendto || number == SYS_sendmsg || number == SYS_sendmmsg;
    for (SyscallBuffer& buffer : list.buffers) {
        if (receives && (flags & MSG_TRUNC) != 0) buffer.extent = SyscallBuffer::Extent::compared;
        if (sends && (flags & MSG_ZEROCOPY) != 0) buffer.fixed = true;
    }
}

/// SO_GET_FILTER counts its length in instructions. Returns false for any other syscall.
bool describe_filter_query(long number, const SyscallArguments& arguments, Memory& memory, BufferList& list) {
    if (number != SYS_getsockopt || static_cast<int>(arguments[1]) != SOL_SOCKET ||
        static_cast<int>(arguments[2]) != SO_GET_FILTER)
        return false;
    const std::uint64_t count =
        std::min<socklen_t>(memory.try_read<socklen_t>(arguments[4]).value_or(0), BPF_MAXINSNS);
    list.add_argument(3, count * sizeof(sock_filter), Access::write).extent = SyscallBuffer::Extent::compared;
    list.add_argument(4, sizeof(socklen_t), Access::read_write);
    return true;
}

SyscallKind describe_plain(long number, const SyscallArguments& arguments, Memory& memory, BufferList& list) {
    if (describe_paging(number, arguments, memory, list) ||
        describe_filter_query(number, arguments, memory, list))
        return SyscallKind::ordinary;
    const auto* parameters = listed_parameters(number, arguments);
    if (parameters == nullptr) {
        const bool has_one_operand = number == SYS_ioctl || number == SYS_fcntl;
        for (std::size_t i = 0; i < arguments.size(); ++i)
            if (!has_one_operand || i == 2) list.guess(i);
        return SyscallKind::guessed;
    }
    for (const Parameter& parameter : *parameters) list.add(parameter);
    heed_message_flags(number, arguments, list);
    if (number == SYS_pselect6 && !list.add_argument(5, 2 * sizeof(Address), Access::read).range.empty())
        list.add_member(list.buffers.size() - 1, 0, sizeof(std::uint64_t), Access::read);
    return SyscallKind::ordinary;
}

SyscallKind describe_syscall(long number, const SyscallArguments& arguments, Address sp, Memory& memory,
                             BufferList& list) {
    if (const auto flags = clone_flags(number, arguments))
        return describe_clone({*flags, arguments[2], arguments[child_id_argument()], arguments[2]}, list);
    const auto first = static_cast<int>(arguments[0]);
    switch (number) {
    case SYS_clone3:
        list.add_fixed(arguments[0], arguments[1], Access::read);
        return describe_clone(memory.try_read<CloneRequest>(arguments[0]).value_or(CloneRequest{}), list);
    case SYS_futex:
        return describe_futex(arguments, list);
    case SYS_futex_waitv:
        return describe_futex_vector(arguments, memory, list);
    case SYS_execve:
        return describe_exec(0, arguments, list);
    case SYS_execveat:
        return describe_exec(1, arguments, list);
    case SYS_rt_sigreturn:
        list.add_fixed(sp, restored_frame_size(), Access::read);
        list.pin(sp, largest_signal_frame());
        return SyscallKind::ordinary;
    case SYS_rseq:
        list.add_fixed(arguments[0], static_cast<std::uint32_t>(arguments[1]), Access::write);
        return SyscallKind::ordinary;
    case SYS_msgsnd:
        list.add_argument(1, arguments[2] + sizeof(long), Access::read);
        return SyscallKind::ordinary;
    case SYS_msgrcv:
        list.add_argument(1, arguments[2] + sizeof(long), Access::write).extent =
            SyscallBuffer::Extent::compared;
        return SyscallKind::ordinary;
    case SYS_io_setup:
    case SYS_io_submit:
    case SYS_io_uring_setup:
    case SYS_io_uring_enter:
    case SYS_io_uring_register:
        return SyscallKind::asynchronous;
    case mseal_number:
        return SyscallKind::sealing;
    default:
        break;
    }
    const SyscallKind kind = describe_plain(number, arguments, memory, list);
    if (number == SYS_ioctl && static_cast<std::uint32_t>(arguments[1]) == UFFDIO_REGISTER)
        return SyscallKind::paging;
    if (number == SYS_prctl && first == PR_SET_SYSCALL_USER_DISPATCH && arguments[1] != PR_SYS_DISPATCH_OFF)
        return SyscallKind::dispatching;
    const bool confines =
        (number == SYS_seccomp && (first == SECCOMP_SET_MODE_STRICT || first == SECCOMP_SET_MODE_FILTER)) ||
        (number == SYS_prctl && (first == PR_SET_SECCOMP || (first == PR_SET_DUMPABLE && arguments[1] == 0)));
    return confines ? SyscallKind::confining : kind;
}

}  // namespace
}  // namespace kernel

Footprint footprint_of(long number, const SyscallArguments& arguments, Address sp, Memory& memory,
                       bool with_texts) {
    kernel::BufferList list(arguments, memory, with_texts);
    const Footprint::Kind kind = kernel::describe_syscall(number, arguments, sp, memory, list);
    return {kind, std::move(list.buffers)};
}

std::vector<SyscallBuffer> remote_buffers_of(long number, const SyscallArguments& arguments, Memory& memory) {
    if (number != SYS_process_vm_readv && number != SYS_process_vm_writev) return {};
    kernel::BufferList list(arguments, memory, false);
    for (const Range piece : kernel::pieces_at(arguments[3], arguments[4], memory))
        list.add_fixed(piece.begin, piece.size(),
                       number == SYS_process_vm_readv ? Access::read : Access::write);
    return std::move(list.buffers);
}

bool takes_descriptor_sets(long number) {
    const auto* parameters = kernel::parameters_of(number);
    return parameters != nullptr && !parameters->empty() &&
           parameters->front().shape == kernel::Parameter::Shape::bit_set;
}

std::uint64_t largest_signal_frame() noexcept {
    // An older kernel for x86 does not tell.
    constexpr std::uint64_t with_avx512 = 4096;
    return std::max(getauxval(AT_MINSIGSTKSZ), with_avx512);
}

}  // namespace trapline::arch
