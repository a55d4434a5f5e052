#include "ptrace/wait_timeout.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cerrno>

#include "os/clock.hpp"
#include "ptrace/open_file.hpp"

namespace trapline::trace {
namespace {

std::optional<std::uint64_t> in_nanoseconds(std::uint64_t seconds, std::uint64_t nanoseconds) {
    if (seconds > UINT32_MAX) return {};
    return seconds * 1000 * os::millisecond + nanoseconds;
}

std::optional<Timeout> timeout_after(std::optional<std::uint64_t> length_ns, std::int64_t result) {
    return length_ns ? std::optional(Timeout{*length_ns, result}) : std::nullopt;
}

/// Where `io_uring_enter` has its relative timeout; 0 if it has none.
Address ring_timeout_address(const Tracee& tracee, const arch::SyscallArguments& arguments) {
    // A flag that was added after these may give the argument or its timeout another meaning.
    constexpr std::uint32_t extended = 1U << 3;  // IORING_ENTER_EXT_ARG
    constexpr std::uint32_t later_flags = ~0U << 5;
    constexpr std::uint64_t time_offset = 16;  // In `io_uring_getevents_arg`.
    if ((arguments[3] & (extended | later_flags)) != extended) return 0;
    return read_word(tracee, arguments[4] + time_offset, 8).value_or(0);
}

std::optional<Timeout> socket_timeout(const Tracee& tracee, const arch::PortableSyscall& syscall, int option,
                                      std::size_t argument = 0) {
    const os::Descriptor socket =
        OpenFile(tracee.tid(), static_cast<int>(syscall.arguments[argument])).duplicate_socket();
    const auto get = [&](int name, auto& value) {
        socklen_t size = sizeof value;
        return getsockopt(socket.get(), SOL_SOCKET, name, &value, &size) == 0;
    };
    timeval length{};
    int domain = 0;
    if (!get(option, length) || !get(SO_DOMAIN, domain)) return {};
    if (length.tv_sec == 0 && length.tv_usec == 0) return {};
    const bool goes_on = syscall.number == SYS_connect && domain != AF_UNIX;
    return timeout_after(in_nanoseconds(length.tv_sec, length.tv_usec * 1000),
                         goes_on ? -EINPROGRESS : -EAGAIN);
}

}  // namespace

bool read_bytes(const Tracee& tracee, Address address, std::span<std::byte> into) {
    const iovec local{into.data(), into.size()};
    const iovec remote{reinterpret_cast<void*>(address), into.size()};
    return process_vm_readv(tracee.tid().value, &local, 1, &remote, 1, 0) == std::ssize(into) ||
           tracee.peek(address, into);
}

std::optional<std::uint64_t> read_word(const Tracee& tracee, Address address, std::size_t size) {
    std::uint64_t word = 0;
    if (!read_bytes(tracee, address, std::as_writable_bytes(std::span(&word, 1)).first(size))) return {};
    return word;
}

std::optional<arch::PortableSyscall> disturbable_syscall(const Tracee& tracee, long number,
                                                         const arch::SyscallArguments& arguments) {
    return arch::disturbable_syscall(number, arguments, [&](Address address, std::size_t size) {
        return read_word(tracee, address, size);
    });
}

std::optional<std::uint64_t> read_time(const Tracee& tracee, const arch::PortableSyscall& syscall,
                                       Address address) {
    if (address == 0) return {};
    const std::size_t size = syscall.has_32_bit_time ? 4 : 8;
    const auto seconds = read_word(tracee, address, size);
    // In a 32-bit program the upper half of the nanoseconds is padding.
    const auto nanoseconds = read_word(tracee, address + size, 4);
    return seconds && nanoseconds ? in_nanoseconds(*seconds, *nanoseconds) : std::nullopt;
}

std::optional<Timeout> timeout_of_wait(const Tracee& tracee, const arch::PortableSyscall& syscall) {
    const arch::SyscallArguments& arguments = syscall.arguments;
    const auto timeout_at = [&](Address address, std::int64_t result) {
        return timeout_after(read_time(tracee, syscall, address), result);
    };
    if (!arch::is_repeatable_wait(syscall)) return {};
    switch (syscall.number) {
    case SYS_semop:
    case SYS_ioctl:
    case SYS_pread64:
    case SYS_preadv:
        return {};
    case SYS_epoll_pwait2:
        return timeout_at(arguments[3], 0);
    case SYS_io_getevents:
        return timeout_at(arguments[4], 0);
    case SYS_rt_sigtimedwait:
        return timeout_at(arguments[2], -EAGAIN);
    case SYS_semtimedop:
        return timeout_at(arguments[3], -EAGAIN);
    case SYS_io_uring_enter:
        return timeout_at(ring_timeout_address(tracee, arguments), -ETIME);
    case SYS_accept:
    case SYS_accept4:
    case SYS_read:
    case SYS_readv:
    case SYS_preadv2:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_recvmmsg:
        return socket_timeout(tracee, syscall, SO_RCVTIMEO);
    case SYS_connect:
    case SYS_write:
    case SYS_writev:
    case SYS_pwritev2:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
        return socket_timeout(tracee, syscall, SO_SNDTIMEO);
    case SYS_sendfile:
    case SYS_splice: {
        // At most one end is a socket.
        const bool is_splice = syscall.number == SYS_splice;
        const auto sending = socket_timeout(tracee, syscall, SO_SNDTIMEO, is_splice ? 2 : 0);
        return sending ? sending : socket_timeout(tracee, syscall, SO_RCVTIMEO, is_splice ? 0 : 1);
    }
    default:  // `epoll_pwait`, and `epoll_wait`, which not every processor has a number for.
        const auto milliseconds = static_cast<int>(arguments[3]);
        return milliseconds < 0 ? std::nullopt : timeout_after(milliseconds * os::millisecond, 0);
    }
}

}  // namespace trapline::trace
