// File descriptors.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "trapline/types.hpp"

namespace trapline::os {

/// The one owner of a file descriptor.
class Descriptor {
public:
    Descriptor() noexcept = default;
    /// Takes over `fd`, which may be the -1 of a failed call.
    explicit Descriptor(int fd) noexcept : fd_(fd) {}
    Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor() { close(); }

    /// Opens `path`, close-on-exec. On failure the result is false, and errno says why.
    static Descriptor open(const std::string& path, int flags) noexcept;

    /// A pidfd, which fails in the same way.
    static Descriptor of_process(Pid pid) noexcept;

    /// Of a pidfd: our own descriptor for what that process has open as `number`. It fails in the same way.
    Descriptor copy_of(int number) const noexcept;

    int get() const noexcept { return fd_; }
    explicit operator bool() const noexcept { return fd_ >= 0; }
    void close() noexcept;

private:
    int fd_ = -1;
};

/// The whole of a file; on failure nothing, and errno says why.
std::optional<std::string> read_file(const std::string& path);

/// Raises the soft limit on open files to the hard one: each thread of a target needs its own events.
void raise_descriptor_limit() noexcept;

/// Undoes `raise_descriptor_limit`, for a child. Safe after fork.
void restore_descriptor_limit() noexcept;

}  // namespace trapline::os
