#include "os/descriptor.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

namespace trapline::os {
namespace {

// Process-wide, as the limit is. 0 until it has been raised.
std::atomic<rlim_t> original_soft_limit = 0;

}  // namespace

Descriptor Descriptor::open(const std::string& path, int flags) noexcept {
    return Descriptor(::open(path.c_str(), flags | O_CLOEXEC));
}

Descriptor Descriptor::of_process(Pid pid) noexcept {
    return Descriptor(static_cast<int>(syscall(SYS_pidfd_open, pid.value, 0)));
}

Descriptor Descriptor::copy_of(int number) const noexcept {
    return Descriptor(static_cast<int>(syscall(SYS_pidfd_getfd, fd_, number, 0)));
}

void Descriptor::close() noexcept {
    if (fd_ < 0) return;
    const int saved = errno;
    ::close(std::exchange(fd_, -1));
    errno = saved;
}

std::optional<std::string> read_file(const std::string& path) {
    const auto file = Descriptor::open(path, O_RDONLY);
    if (!file) return {};
    std::string text;
    std::array<char, 16384> block;
    while (const ssize_t count = TEMP_FAILURE_RETRY(::read(file.get(), block.data(), block.size()))) {
        if (count < 0) return {};
        text.append(block.data(), count);
    }
    return text;
}

void raise_descriptor_limit() noexcept {
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur == limit.rlim_max) return;
    original_soft_limit = std::exchange(limit.rlim_cur, limit.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limit);
}

void restore_descriptor_limit() noexcept {
    rlimit limit{};
    if (original_soft_limit == 0 || getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    limit.rlim_cur = original_soft_limit;
    setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace trapline::os
