#include "ptrace/open_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/major.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>

#include "base/text.hpp"
#include "os/proc.hpp"

namespace trapline::trace {

OpenFile::OpenFile(Tid tid, int fd) : tid_(tid), fd_(fd) {
    stat(path().c_str(), &status_);
}

std::string OpenFile::path(std::string_view folder) const {
    return fmt::format("/proc/{}/{}/{}", tid_.value, folder, fd_);
}

bool OpenFile::is_endless() const noexcept {
    const unsigned device = minor(status_.st_rdev);
    return is_device() && major(status_.st_rdev) == MEM_MAJOR &&
           (device == 5 || (device >= 7 && device <= 9));
}

std::string OpenFile::protocol() const {
    std::array<char, 64> name{};
    getxattr(path().c_str(), "system.sockprotoname", name.data(), name.size() - 1);
    return name.data();
}

/// The name comes first, since a container may refuse `pidfd_getfd`.
bool OpenFile::is_stream_socket() const {
    const std::string name = protocol();
    if (name == "UNIX-STREAM" || name.starts_with("TCP") || name.starts_with("MPTCP")) return true;
    int type = 0;
    socklen_t size = sizeof type;
    return getsockopt(duplicate_socket().get(), SOL_SOCKET, SO_TYPE, &type, &size) == 0 &&
           type == SOCK_STREAM;
}

bool OpenFile::blocks() const {
    constexpr std::string_view key = "flags:\t";
    const std::string info = os::read_file(path("fdinfo")).value_or("");
    for (const std::string_view line : split(info, '\n'))
        if (line.starts_with(key))
            return (parse_unsigned(line.substr(key.size()), 8).value_or(O_NONBLOCK) & O_NONBLOCK) == 0;
    return false;
}

os::Descriptor OpenFile::duplicate_socket() const {
    if (!is_socket()) return {};
    const auto process = os::Descriptor::of_process(os::process_of(tid_).value_or(Pid()));
    os::Descriptor socket = process.copy_of(fd_);
    // That is the main thread's descriptor, and a thread can have a table of its own.
    struct stat ours {};
    if (fstat(socket.get(), &ours) != 0 || ours.st_ino != status_.st_ino) return {};
    return socket;
}

}  // namespace trapline::trace
