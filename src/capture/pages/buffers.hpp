// Two ways to give a system call access to buffers on protected pages, and to find out what it did to them.
#pragma once

#include "arch/footprint.hpp"
#include "capture/pages/space.hpp"
#include "capture/pages/touches.hpp"

namespace trapline::capture {

/// Could our protection make the syscall fail, now or once every opening has ended?
bool is_obstructed(const PagePlan& plan, const arch::SyscallBuffer& buffer);

/// The bytes that a syscall has transferred; nothing if only a comparison tells. `length_at` is where the
/// kernel has left a `measured` length.
std::optional<Range> transferred(const arch::SyscallBuffer& buffer, std::optional<std::int64_t> result,
                                 Memory& memory, Address length_at);

/// Puts what `touch` has written into `copy`, an earlier copy of the memory at `address`. Returns false
/// unless `touch` is known to have found there what the copy had.
bool take_in(const TouchedRange& touch, PageMemory& memory, Address address, std::span<std::byte> copy);

constexpr const char* not_comparable =
    "a system call may have changed protected memory that cannot be compared";

/// The kernel gets copies, in a bounce buffer. The pages stay protected, so the syscall may sleep while other
/// threads run.
class CopiedBuffers {
public:
    /// Points `arguments` to the copies. Nothing if a copy will not do.
    static std::optional<CopiedBuffers> make(ProtectedSpace& space, Tid tid,
                                             std::span<const arch::SyscallBuffer> buffers,
                                             arch::SyscallArguments& arguments);

    /// Writes into the program's buffers what the kernel has written into the copies. Returns false if some
    /// of that cannot be written.
    [[nodiscard]] bool copy_back(ProtectedSpace& space, Tid tid, std::int64_t result, TouchList& touches);

    Range bounce_buffer() const noexcept { return bounce_buffer_; }

private:
    struct Copy {
        arch::SyscallBuffer buffer;
        Address place = 0;
        std::vector<std::byte> given;  ///< Its contents before the syscall, if only a comparison may tell.
    };

    bool fill(ProtectedSpace& space, arch::SyscallArguments& arguments);
    Address relocated(Address address) const;

    Range bounce_buffer_;
    std::map<std::size_t, Copy> copies_;  ///< By the index of the buffer.
};

/// The kernel has access to the program's own buffers until `close`.
class OpenedBuffers {
public:
    enum class Way {
        pages,  ///< The pages have the program's own protection, so no other thread should run meanwhile.
        keys,   ///< This thread alone has the rights to our keys. Others may run: see `discount`.
    };

    OpenedBuffers(ProtectedSpace& space, Tid tid, std::span<const arch::SyscallBuffer> buffers, Way way);

    Way way() const noexcept { return way_; }
    bool overlaps(Range range) const;
    /// Switches to `Way::pages`, at the next `settle`.
    void open_to_all(ProtectedSpace& space);

    /// Keeps what another thread has just written from being taken for this syscall's work. Returns false if
    /// the two may have got mixed up.
    bool discount(PageMemory& memory, const TouchedRanges& other);

    /// Without a result, only a comparison tells what was written.
    void close(ProtectedSpace& space, Tid tid, std::optional<std::int64_t> result, TouchList& touches) const;

private:
    /// A part of a buffer that lies on covered pages.
    struct Part {
        arch::SyscallBuffer buffer;
        Range range;
        std::vector<std::byte> before;
    };

    Way way_;
    std::vector<Range> opened_;
    std::vector<Part> parts_;
};

}  // namespace trapline::capture
