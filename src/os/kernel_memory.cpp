#include "os/kernel_memory.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace trapline::os {

void KernelMemory::open() {
    const int fd = file_.emplace(Descriptor::open("/proc/kcore", O_RDONLY)).get();
    Elf64_Ehdr header{};
    if (pread(fd, &header, sizeof header, 0) != sizeof header) return;
    segments_.resize(header.e_phnum);
    const auto size = static_cast<ssize_t>(std::span(segments_).size_bytes());
    if (pread(fd, segments_.data(), size, static_cast<off_t>(header.e_phoff)) != size) segments_.clear();
}

std::size_t KernelMemory::read_some(Address address, std::span<std::byte> into) {
    if (!file_) open();
    for (const Elf64_Phdr& segment : segments_) {
        const std::uint64_t offset = address - segment.p_vaddr;
        if (segment.p_type != PT_LOAD || offset >= segment.p_filesz) continue;
        const std::size_t wanted = std::min(into.size(), segment.p_filesz - offset);
        const auto position = static_cast<off_t>(segment.p_offset + offset);
        return std::max<ssize_t>(pread(file_->get(), into.data(), wanted, position), 0);
    }
    return 0;
}

}  // namespace trapline::os
