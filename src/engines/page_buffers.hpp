// Two ways to let a system call at its buffers, and to find out what it did to them.
#pragma once

#include "arch/footprint.hpp"
#include "engines/page_space.hpp"
#include "engines/page_touches.hpp"

namespace trapline::engines {

/// Could our protection make the call fail, now or once every opening has ended?
bool is_obstructed(const PagePlan& plan, const arch::CallBuffer& buffer);

/// The kernel gets copies. The pages stay protected, so the call may sleep while other threads run.
class CopiedBuffers {
public:
    /// Points `arguments` to the copies. Nothing if a copy will not do.
    static std::optional<CopiedBuffers> make(GuardedSpace& space, Tid tid,
                                             std::span<const arch::CallBuffer> buffers,
                                             arch::CallArguments& arguments);

    /// Writes into the program's buffers what the kernel has written into the copies.
    void copy_back(GuardedSpace& space, Tid tid, std::int64_t result, TouchList& touches);

    Range room() const noexcept { return room_; }

private:
    struct Copy {
        arch::CallBuffer buffer;
        Address place = 0;
        std::vector<std::byte> given;  ///< What it held at first, if only a comparison may tell.
    };

    bool fill(GuardedSpace& space, arch::CallArguments& arguments);
    Address relocated(Address address) const;

    Range room_;
    std::map<std::size_t, Copy> copies_;  ///< By the index of the buffer.
};

/// The pages have the program's own protection until `close`. No other thread should run meanwhile.
class OpenedBuffers {
public:
    OpenedBuffers(GuardedSpace& space, Tid tid, std::span<const arch::CallBuffer> buffers);

    /// Without a result, only a comparison tells what was written.
    void close(GuardedSpace& space, Tid tid, std::optional<std::int64_t> result, TouchList& touches) const;

private:
    /// A part of a buffer that lies on covered pages.
    struct Part {
        arch::CallBuffer buffer;
        Range range;
        std::vector<std::byte> before;
    };

    std::vector<Range> opened_;
    std::vector<Part> parts_;
};

}  // namespace trapline::engines
