#pragma once

#include <sys/stat.h>

#include <string>

#include "os/descriptor.hpp"
#include "trapline/types.hpp"

namespace trapline::trace {

/// What /proc tells of one descriptor of a thread. One that is closed is of no kind.
class OpenFile {
public:
    OpenFile(Tid tid, int fd);

    bool is_pipe() const noexcept { return S_ISFIFO(status_.st_mode); }
    bool is_socket() const noexcept { return S_ISSOCK(status_.st_mode); }
    bool is_device() const noexcept { return S_ISCHR(status_.st_mode); }
    /// /dev/zero, /dev/full, /dev/random or /dev/urandom, which fill any buffer.
    bool is_endless() const noexcept;
    bool is_stream_socket() const;
    /// As the kernel names it, such as "TCP"; empty if this is no socket.
    std::string protocol() const;
    /// Is it without O_NONBLOCK?
    bool blocks() const;

    /// Our own descriptor for it. That is false if this is no socket, or if `pidfd_getfd` is refused.
    os::Descriptor duplicate_socket() const;

private:
    std::string path(std::string_view folder = "fd") const;

    Tid tid_;
    int fd_;
    struct stat status_ {};
};

}  // namespace trapline::trace
