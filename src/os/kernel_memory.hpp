#pragma once

#include <elf.h>

#include <optional>
#include <vector>

#include "os/descriptor.hpp"
#include "trapline/memory.hpp"

namespace trapline::os {

/// The kernel's memory, through /proc/kcore. It reads as nothing if the kernel has no such file, is locked
/// down, or keeps it from this user.
class KernelMemory final : public Memory {
public:
    std::size_t read_some(Address address, std::span<std::byte> into) override;

private:
    void open();

    std::optional<Descriptor> file_;
    std::vector<Elf64_Phdr> segments_;
};

}  // namespace trapline::os
