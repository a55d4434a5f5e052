// The target's memory through /proc/PID/mem, which ignores protections and stays with one address space.
#pragma once

#include <vector>

#include "os/descriptor.hpp"
#include "trapline/memory.hpp"

namespace trapline::capture {

/// Once the address space has gone, as after an exec, every read is empty and every write fails.
class PageMemory final : public Memory {
public:
    /// Throws `Error` if the file cannot be opened for writing.
    explicit PageMemory(Pid pid);

    std::size_t read_some(Address address, std::span<std::byte> into) override;

    /// Empty unless all of `range` is mapped.
    std::vector<std::byte> copy(Range range);

    /// The kernel refuses this for shared memory that is protected.
    [[nodiscard]] bool write(Address address, std::span<const std::byte> bytes);

    /// Has the page at `address` never been touched? Even to read it would keep a userfaultfd that the
    /// program registers later from being asked for it.
    bool is_absent(Address address) const;

    /// Is it certain that no userfaultfd protects that page?
    bool lacks_write_protection(Address address) const;

    /// Has every process that used it ended, or run another program?
    bool is_gone() const;

private:
    /// In the page's entry of /proc/PID/pagemap. False if that cannot be read.
    bool lacks_flags(Address address, std::uint64_t flags) const;

    os::Descriptor file_;
    os::Descriptor page_map_;
};

/// Large transfers go in pieces of this size, so that they take little memory of ours.
constexpr std::uint64_t transfer_size = 1 << 20;

}  // namespace trapline::capture
