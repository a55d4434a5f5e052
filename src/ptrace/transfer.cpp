#include "ptrace/transfer.hpp"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <utility>
#include <vector>

#include "ptrace/open_file.hpp"
#include "ptrace/wait_timeout.hpp"

namespace trapline::trace {
namespace {

using arch::PortableSyscall;

/// The kernel's MAX_RW_COUNT: no system call moves more.
constexpr std::uint64_t largest_count = 0x7ffff000;

/// The members of `msghdr` and `mmsghdr`. Each has a word in every ABI.
enum MessageWord : std::size_t { iov_word = 2, iovlen_word, control_word, length_word = 7, message_words };

std::uint32_t transfer_flags(const PortableSyscall& syscall) {
    const auto argument = [&](std::size_t index) {
        return static_cast<std::uint32_t>(syscall.arguments[index]);
    };
    switch (syscall.number) {
    case SYS_sendmsg:
    case SYS_recvmsg:
        return argument(2);
    case SYS_sendto:
    case SYS_recvfrom:
    case SYS_sendmmsg:
    case SYS_recvmmsg:
        return argument(3);
    case SYS_preadv2:
    case SYS_pwritev2:
        return (argument(5) & RWF_NOWAIT) != 0 ? MSG_DONTWAIT : 0;
    default:
        return 0;
    }
}

/// The file for which the system call waits.
OpenFile awaited_file(Tid tid, const PortableSyscall& syscall) {
    const bool is_third = syscall.number == SYS_splice || syscall.number == SYS_copy_file_range;
    return {tid, static_cast<int>(syscall.arguments[is_third ? 2 : 0])};
}

/// All are zero if they cannot be read.
std::vector<std::uint64_t> read_words(const Tracee& tracee, Address address, std::size_t count,
                                      arch::Abi abi) {
    const std::size_t size = arch::word_size(abi);
    std::vector<std::byte> bytes(count * size);
    std::vector<std::uint64_t> words(count);
    if (read_bytes(tracee, address, bytes))
        for (std::size_t i = 0; i < count; ++i) std::memcpy(&words[i], &bytes[i * size], size);
    return words;
}

std::vector<Range> buffers_of(const Tracee& tracee, const PortableSyscall& syscall) {
    Address address = syscall.arguments[1];
    std::uint64_t count = syscall.arguments[2];
    constexpr std::array<long, 5> with_one{SYS_read, SYS_pread64, SYS_write, SYS_sendto, SYS_recvfrom};
    if (std::ranges::count(with_one, syscall.number) != 0) return {Range{address, address + count}};
    if (syscall.number == SYS_sendmsg || syscall.number == SYS_recvmsg) {
        const auto message = read_words(tracee, address, iovlen_word + 1, syscall.abi);
        address = message[iov_word];
        count = message[iovlen_word];
    }
    const auto words = read_words(tracee, address, 2 * std::min<std::uint64_t>(count, IOV_MAX), syscall.abi);
    std::vector<Range> buffers;
    for (std::size_t i = 0; i < words.size(); i += 2) buffers.push_back({words[i], words[i] + words[i + 1]});
    return buffers;
}

/// Where every system call stops, most have moved all their bytes, and that is cheap to find out.
bool is_whole(const Tracee& tracee, const PortableSyscall& syscall, std::uint64_t count) {
    constexpr std::array<long, 7> common{SYS_read,   SYS_write,    SYS_readv,  SYS_writev,
                                         SYS_sendto, SYS_recvfrom, SYS_sendmsg};
    if (std::ranges::count(common, syscall.number) == 0) return false;
    std::uint64_t size = 0;
    for (const Range buffer : buffers_of(tracee, syscall)) size += buffer.size();
    return count >= size;
}

/// The system call that moves one buffer as `whole` would, if there is a safe one.
std::optional<PortableSyscall> syscall_for_buffer(const Tracee& tracee, const PortableSyscall& whole) {
    const std::uint32_t flags = transfer_flags(whole);
    const auto with = [&](long number, std::uint32_t its_flags = 0) {
        return PortableSyscall{number, {whole.arguments[0], 0, 0, its_flags}, whole.abi};
    };
    // A seccomp filter may kill the program for a system call that it does not make itself.
    const auto may_use = [&](long number) { return number == whole.number || !tracee.has_seccomp(); };
    const OpenFile file = awaited_file(tracee.tid(), whole);
    if (whole.number == SYS_recvfrom || whole.number == SYS_recvmsg) {
        // Descriptors may come with the rest, and the result has replaced the size of their buffer.
        const bool takes_descriptors =
            whole.number == SYS_recvmsg && file.protocol() == "UNIX-STREAM" &&
            read_words(tracee, whole.arguments[1], control_word + 1, whole.abi).back() != 0;
        if ((flags & MSG_PEEK) != 0 || takes_descriptors) return {};
        return may_use(SYS_recvfrom) ? with(SYS_recvfrom, flags) : with(SYS_read);
    }
    constexpr std::array<long, 5> reads{SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2};
    if (std::ranges::count(reads, whole.number) != 0) return with(SYS_read);
    // These would have their effect once more with each part.
    if ((flags & (MSG_OOB | MSG_ZEROCOPY)) != 0) return {};
    // A write that has had some success raises no SIGPIPE, and only `sendto` can do without.
    if (file.is_socket() && may_use(SYS_sendto))
        return with(SYS_sendto, (flags & ~std::uint32_t{MSG_FASTOPEN}) | MSG_NOSIGNAL);
    if ((flags & MSG_NOSIGNAL) != 0 && (status_mask(tracee.tid(), "SigIgn") & mask_of(SIGPIPE)) == 0)
        return {};
    return with(SYS_write);
}

/// For a short count that no stop explains: was it a signal, as opposed to a timeout, an error or the way of
/// a device? A signal that has woken the thread need not be pending still, since another thread may have
/// taken it. Where the other causes would only end the rest at once too, we need not know.
bool was_cut_by_signal(const Tracee& tracee, const PortableSyscall& syscall) {
    const Tid tid = tracee.tid();
    const SignalMask pending = status_mask(tid, "SigPnd") | status_mask(tid, "ShdPnd");
    if ((pending & ~status_mask(tid, "SigBlk")) != 0 || syscall.number == SYS_getrandom) return true;
    if (syscall.number == SYS_io_getevents) return syscall.arguments[4] == 0;
    const OpenFile file = awaited_file(tid, syscall);
    if (file.is_pipe() || file.is_endless()) return true;
    const os::Descriptor socket = file.duplicate_socket();
    pollfd errors{.fd = socket.get(), .events = 0, .revents = 0};
    return socket && poll(&errors, 1, 0) == 0 && !timeout_of_wait(tracee, syscall);
}

/// Did a `recvmmsg` end because its time was up? The kernel has stored what is left of that.
bool has_used_up_time(const Tracee& tracee, const PortableSyscall& syscall) {
    return syscall.number == SYS_recvmmsg && read_time(tracee, syscall, syscall.arguments[4]) == 0;
}

}  // namespace

bool may_be_cut_short(Tid tid, const PortableSyscall& syscall) {
    const auto& arguments = syscall.arguments;
    const std::uint32_t flags = transfer_flags(syscall);
    const auto file = [&] { return awaited_file(tid, syscall); };
    if ((flags & MSG_DONTWAIT) != 0) return false;
    switch (syscall.number) {
    case SYS_write:
    case SYS_writev:
    case SYS_pwritev2:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg: {
        // Only a fatal signal interrupts a write to a regular file.
        const OpenFile out = file();
        const bool is_atomic = out.is_pipe() && syscall.number == SYS_write && arguments[2] <= PIPE_BUF;
        return (out.is_pipe() || out.is_socket() || out.is_device()) && !is_atomic && out.blocks();
    }
    case SYS_sendfile:
    case SYS_splice:
    case SYS_copy_file_range: {
        // A pipe takes what fits, and the call returns.
        const OpenFile out = file();
        return !out.is_pipe() && out.blocks();
    }
    case SYS_recvfrom:
    case SYS_recvmsg:
        return (flags & (MSG_WAITALL | MSG_OOB | MSG_ERRQUEUE)) == MSG_WAITALL && file().is_stream_socket() &&
               file().blocks();
    case SYS_recvmmsg:
        return (flags & (MSG_WAITFORONE | MSG_OOB | MSG_ERRQUEUE)) == 0 && file().blocks();
    case SYS_read:
    case SYS_readv:
    case SYS_pread64:
    case SYS_preadv:
    case SYS_preadv2:
        return file().is_endless();
    case SYS_io_getevents:
        return static_cast<std::int32_t>(arguments[1]) > 1;
    default:
        return syscall.number == SYS_getrandom;
    }
}

void Transfer::Part::drop(std::uint64_t count) noexcept {
    syscall.arguments[count_argument] -= count;
    syscall.arguments[address_argument] += count * stride;
    if (syscall.number == SYS_io_getevents) syscall.arguments[2] -= count;
}

std::optional<Transfer> Transfer::rest_of(const Tracee& tracee, const PortableSyscall& syscall,
                                          std::uint64_t count, bool interrupted) {
    if (is_whole(tracee, syscall, count) || !may_be_cut_short(tracee.tid(), syscall)) return {};
    Transfer rest(syscall, count);
    rest.add_parts(tracee);
    rest.drop(count);
    if (syscall.number == SYS_sendmmsg)
        rest.add_rest_of_message(
            tracee, syscall.arguments[1] + (count - 1) * message_words * arch::word_size(syscall.abi));
    if (rest.parts_.empty() || has_used_up_time(tracee, syscall) ||
        !(interrupted || was_cut_by_signal(tracee, syscall)))
        return {};
    return rest;
}

void Transfer::add_parts(const Tracee& tracee) {
    Part part{original_};
    switch (original_.number) {
    case SYS_getrandom:
        part = {original_, 1, 1, 0};
        break;
    case SYS_sendfile:
        part = {original_, 3, 0};
        break;
    case SYS_splice:
        // It moves what the pipe holds, and must not begin to wait for more.
        part = {original_, 4, 0};
        part.syscall.arguments[5] |= SPLICE_F_NONBLOCK;
        break;
    case SYS_copy_file_range:
        part = {original_, 4, 0};
        break;
    case SYS_io_getevents:
        part = {original_, 1, sizeof(io_event), 3};
        break;
    case SYS_sendmmsg:
    case SYS_recvmmsg:
        part.stride = message_words * arch::word_size(original_.abi);
        part.syscall.arguments[2] = static_cast<std::uint32_t>(part.left());
        if (original_.number == SYS_sendmmsg)
            part.syscall.arguments[2] = std::min<std::uint64_t>(part.left(), IOV_MAX);
        break;
    default:
        add_buffers(tracee, original_);
        return;
    }
    part.syscall.arguments[part.count_argument] = std::min(part.left(), largest_count);
    parts_.push_back(part);
}

void Transfer::add_buffers(const Tracee& tracee, const PortableSyscall& whole, Address message_length) {
    auto syscall = syscall_for_buffer(tracee, whole);
    if (!syscall) return;
    std::uint64_t room = largest_count;
    for (const Range buffer : buffers_of(tracee, whole)) {
        syscall->arguments[1] = buffer.begin;
        syscall->arguments[2] = std::min(buffer.size(), room);
        room -= syscall->arguments[2];
        parts_.push_back({.syscall = *syscall, .message_length = message_length});
    }
}

/// On a stream, the last message that a `sendmmsg` counts may have been sent only in part.
void Transfer::add_rest_of_message(const Tracee& tracee, Address message) {
    const OpenFile out = awaited_file(tracee.tid(), original_);
    if (!out.is_stream_socket()) return;
    const Address length = message + length_word * arch::word_size(original_.abi);
    // The program would send the rest again if we could not add it to the message's length.
    std::array<std::byte, 4> sent{};
    if (!tracee.peek(length, sent) || !tracee.poke(length, sent)) return;
    const std::deque<Part> later_messages = std::exchange(parts_, {});
    add_buffers(tracee,
                {SYS_sendmsg, {original_.arguments[0], message, original_.arguments[3]}, original_.abi},
                length);
    if (parts_.empty()) return;
    drop(read_word(tracee, length, 4).value_or(0));
    parts_.insert(parts_.end(), later_messages.begin(), later_messages.end());
}

/// Also drops the empty buffers that follow.
void Transfer::drop(std::uint64_t count) {
    while (!parts_.empty() && count >= parts_.front().left()) {
        count -= parts_.front().left();
        parts_.pop_front();
    }
    if (!parts_.empty()) parts_.front().drop(count);
}

bool Transfer::advance(const Tracee& tracee, std::uint64_t count, bool interrupted) {
    const Part done = parts_.front();
    if (done.message_length == 0) {
        total_ += count;
    } else if (const auto before = read_word(tracee, done.message_length, 4)) {
        const auto sum = static_cast<std::uint32_t>(*before + count);
        if (!tracee.poke(done.message_length, std::as_bytes(std::span(&sum, 1)))) return false;
    }
    drop(count);
    const std::size_t parts_left = parts_.size();
    if (done.syscall.number == SYS_sendmmsg)
        add_rest_of_message(tracee, done.syscall.arguments[1] + (count - 1) * done.stride);
    if (parts_.empty() || has_used_up_time(tracee, done.syscall)) return false;
    const bool was_whole = count == done.left() && parts_.size() == parts_left;
    // A `read` in place of MSG_WAITALL returns what there is.
    return was_whole || done.syscall.number == SYS_read ||
           (may_be_cut_short(tracee.tid(), original_) &&
            (interrupted || was_cut_by_signal(tracee, original_)));
}

}  // namespace trapline::trace
