// Two ways to let a system call at its buffers, and to find out what it did to them.
#pragma once

#include "arch/footprint.hpp"
#include "engines/pages/space.hpp"
#include "engines/pages/touches.hpp"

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

/// The kernel gets at the program's own buffers until `close`.
class OpenedBuffers {
public:
    enum class Way {
        pages,  ///< They have the program's own protection, so no other thread should run meanwhile.
        keys,   ///< This thread alone has the rights to them. Others may run, if their writes are discounted.
    };

    OpenedBuffers(GuardedSpace& space, Tid tid, std::span<const arch::CallBuffer> buffers, Way way);

    Way way() const noexcept { return way_; }
    /// Goes over to the way of `pages`, at the next `settle`.
    void open_to_all(GuardedSpace& space);

    /// Keeps what another thread has just written from being taken for this call's work. Returns false if
    /// the two may have got mixed up.
    bool discount(PageMemory& memory, const Execution& other);

    /// Without a result, only a comparison tells what was written.
    void close(GuardedSpace& space, Tid tid, std::optional<std::int64_t> result, TouchList& touches) const;

private:
    /// A part of a buffer that lies on covered pages.
    struct Part {
        arch::CallBuffer buffer;
        Range range;
        std::vector<std::byte> before;
    };

    Way way_;
    std::vector<Range> opened_;
    std::vector<Part> parts_;
};

}  // namespace trapline::engines
