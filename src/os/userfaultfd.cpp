#include "os/userfaultfd.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string_view>

namespace trapline::os {

Userfaultfd::Userfaultfd(Descriptor file)
    : file_(std::move(file)),
      info_(Descriptor::open(fmt::format("/proc/self/fdinfo/{}", file_.get()), O_RDONLY)) {}

std::optional<Userfaultfd> Userfaultfd::set_up(Descriptor file) {
    // Older headers lack UFFD_FEATURE_EXACT_ADDRESS, _WP_HUGETLBFS_SHMEM and _WP_UNPOPULATED.
    constexpr std::uint64_t newer_features = 1 << 11 | 1 << 12 | 1 << 13;
    uffdio_api request{.api = UFFD_API,
                       .features = UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_THREAD_ID |
                                   UFFD_FEATURE_EVENT_FORK | UFFD_FEATURE_EVENT_REMAP |
                                   UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_UNMAP | newer_features};
    const std::uint64_t wanted = request.features;
    if (ioctl(file.get(), UFFDIO_API, &request) != 0 || (request.features & wanted) != wanted) return {};
    Userfaultfd made(std::move(file));
    return made.info_ ? std::optional(std::move(made)) : std::nullopt;
}

int Userfaultfd::register_range(Range range) const noexcept {
    uffdio_register request{.range = {range.begin, range.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
    return ioctl(fd(), UFFDIO_REGISTER, &request) == 0 ? 0 : errno;
}

int Userfaultfd::set_protected(Range range, bool is_protected) const noexcept {
    uffdio_writeprotect request{
        {range.begin, range.size()},
        is_protected ? UFFDIO_WRITEPROTECT_MODE_WP : UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
    return ioctl(fd(), UFFDIO_WRITEPROTECT, &request) == 0 ? 0 : errno;
}

void Userfaultfd::wake(Range range) const noexcept {
    uffdio_range request{range.begin, range.size()};
    ioctl(fd(), UFFDIO_WAKE, &request);
}

bool Userfaultfd::is_event_next() const noexcept {
    // Faults are read before events, and fdinfo counts only the faults.
    std::array<char, 256> text{};
    pollfd request{.fd = fd(), .events = POLLIN};
    return poll(&request, 1, 0) == 1 && pread(info_.get(), text.data(), text.size() - 1, 0) > 0 &&
           std::string_view(text.data()).find("pending:\t0\n") != std::string_view::npos;
}

std::optional<uffd_msg> Userfaultfd::read() const noexcept {
    uffd_msg message{};
    return ::read(fd(), &message, sizeof message) == sizeof message ? std::optional(message) : std::nullopt;
}

}  // namespace trapline::os
