#include "capture/pages/memory.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "os/proc.hpp"
#include "trapline/error.hpp"

namespace trapline::capture {

PageMemory::PageMemory(Pid pid) {
    const auto thread = os::live_thread_of(pid);
    if (!thread) return;
    page_map_ = os::Descriptor::open(os::proc_path(thread->value, "pagemap"), O_RDONLY);
    file_ = os::Descriptor::open(os::proc_path(thread->value, "mem"), O_RDWR);
    if (const int error_number = errno; !file_ && os::is_alive(*thread))
        throw Error::from_errno(error_number,
                                fmt::format("cannot open the memory of process {} to protect it", pid.value),
                                "watch no more than the debug registers cover, or sample with --budget");
}

std::size_t PageMemory::read_some(Address address, std::span<std::byte> into) {
    return std::max<ssize_t>(0, pread(file_.get(), into.data(), into.size(), static_cast<off_t>(address)));
}

std::vector<std::byte> PageMemory::copy(Range range) {
    std::vector<std::byte> bytes(range.size());
    if (read_some(range.begin, bytes) != bytes.size()) return {};
    return bytes;
}

bool PageMemory::lacks_flags(Address address, std::uint64_t flags) const {
    std::uint64_t entry = 0;
    const auto offset = static_cast<off_t>(address / os::page_size() * sizeof entry);
    return pread(page_map_.get(), &entry, sizeof entry, offset) > 0 && (entry & flags) == 0;
}

bool PageMemory::is_absent(Address address) const {
    constexpr std::uint64_t present_or_swapped = std::uint64_t{3} << 62;
    return lacks_flags(address, present_or_swapped);
}

bool PageMemory::lacks_write_protection(Address address) const {
    constexpr std::uint64_t protected_by_userfaultfd = std::uint64_t{1} << 57;
    return lacks_flags(address, protected_by_userfaultfd);
}

bool PageMemory::is_gone() const {
    char byte = 0;
    return pread(file_.get(), &byte, 1, 0) == 0;
}

bool PageMemory::write(Address address, std::span<const std::byte> bytes) {
    return pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) == std::ssize(bytes);
}

}  // namespace trapline::capture
