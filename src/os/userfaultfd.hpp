// userfaultfd(2), for write protection.
#pragma once

#include <linux/userfaultfd.h>

#include <optional>

#include "os/descriptor.hpp"

namespace trapline::os {

/// It belongs to the address space of the process that made it, whoever holds it. Closing it ends all
/// protection, and wakes every thread that waits.
class Userfaultfd {
public:
    /// For one that the kernel has made at a fork, and that is set up like its parent's.
    explicit Userfaultfd(Descriptor file);

    /// For a new one, which must not block. Nothing unless the kernel can protect untouched pages and shared
    /// memory, and reports forks and changes to the mappings.
    static std::optional<Userfaultfd> set_up(Descriptor file);

    int fd() const noexcept { return file_.get(); }

    /// These two return 0 or the errno. `set_protected` needs a registered range, gives EAGAIN while an event
    /// is under way, and wakes nobody.
    int register_range(Range range) const noexcept;
    int set_protected(Range range, bool is_protected) const noexcept;
    void wake(Range range) const noexcept;

    /// Will `read` give an event rather than a fault? To read an event lets its thread run on.
    bool is_event_next() const noexcept;
    std::optional<uffd_msg> read() const noexcept;

private:
    Descriptor file_;
    Descriptor info_;
};

}  // namespace trapline::os
