#include "ptrace/death_guard.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "trapline/error.hpp"

namespace trapline::trace {
namespace {

using PipeEnds = std::array<int, 2>;

/// One byte, and room for the two ends of a pipe.
class PipeMessage {
public:
    PipeMessage() = default;
    PipeMessage(const PipeMessage&) = delete;

    bool send(int socket, const PipeEnds& ends) noexcept {
        cmsghdr* rights = CMSG_FIRSTHDR(&header_);
        rights->cmsg_len = CMSG_LEN(sizeof ends);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(rights), ends.data(), sizeof ends);
        return sendmsg(socket, &header_, 0) == 1;
    }

    /// Copies of the ends, which also stay in the socket.
    std::array<os::Descriptor, 2> peek(int socket) noexcept {
        PipeEnds ends{-1, -1};
        const bool has_come = recvmsg(socket, &header_, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) == 1;
        if (const cmsghdr* rights = has_come ? CMSG_FIRSTHDR(&header_) : nullptr)
            std::memcpy(ends.data(), CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
        return {os::Descriptor(ends.front()), os::Descriptor(ends.back())};
    }

private:
    char byte_ = 0;
    iovec data_{&byte_, 1};
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(PipeEnds))> control_{};
    msghdr header_{.msg_iov = &data_,
                   .msg_iovlen = 1,
                   .msg_control = control_.data(),
                   .msg_controllen = control_.size()};
};

}  // namespace

DeathGuard::DeathGuard(Pid pid) {
    const auto check = [](bool has_worked) {
        if (!has_worked)
            throw Error::from_errno(errno, "cannot make a pipe", "raise the limit with 'ulimit -n'");
    };
    std::array<int, 2> sockets{};
    check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) == 0);
    socket_ = os::Descriptor(sockets.front());
    const os::Descriptor sender(sockets.back());
    PipeEnds ends{};
    check(pipe2(ends.data(), O_CLOEXEC) == 0);
    const std::array owned{os::Descriptor(ends.front()), os::Descriptor(ends.back())};
    check(PipeMessage().send(sender.get(), ends));
    for (const int end : ends) {
        fcntl(end, F_SETOWN, pid.value);
        fcntl(end, F_SETSIG, SIGCONT);
        fcntl(end, F_SETFL, O_ASYNC);
    }
}

void DeathGuard::set_armed(bool armed) noexcept {
    for (const os::Descriptor& end : PipeMessage().peek(socket_.get()))
        fcntl(end.get(), F_SETFL, armed ? O_ASYNC : 0);
}

}  // namespace trapline::trace
