// The kernel's own writes to pages that a userfaultfd protects.
#pragma once

#include <map>

#include "capture/pages/buffers.hpp"

namespace trapline::capture {

/// A system call runs on the program's own buffers, and waits at each protected page. We copy the page and
/// open it while the other threads are held, and work out what was written once the thread has stopped.
class KernelWrites {
public:
    explicit KernelWrites(ProtectedSpace& space) : space_(space) {}

    /// With the threads held: handles `first` and the waiting stops of such writes, until each system call
    /// has returned or sleeps for another reason. Returns whether there was any.
    bool finish(std::optional<trace::Stop> first = {});

    /// The addresses at which the kernel has written outside any system call or signal frame, since this was
    /// last asked. It does so for the instruction under a uprobe, among others.
    std::vector<Address> take_unexplained() noexcept { return std::exchange(unexplained_, {}); }

    /// Keeps another thread's write from being taken for the work of a system call that sleeps.
    void discount(const TouchedRanges& other);
    /// Has such a system call written to some of `range`?
    bool has_opened(Range range) const;
    void forget(Tid tid) { writers_.erase(tid); }
    void forget_all() noexcept { writers_.clear(); }

private:
    struct Writer {
        std::map<Address, std::vector<std::byte>>
            before;    ///< By page; empty beyond `TouchList::largest_copy`.
        Range latest;  ///< What was last opened for it.
    };

    Range pages_to_open(Writer& writer, Address address);
    void let_write(std::span<const Tid> tids, std::span<const Range> ranges);
    void conclude(const trace::Stop& stop);
    void add_known(const Writer& writer, Range range, TouchList& touches) const;
    void add_compared(const Writer& writer, const RunMap<bool>& suspected, TouchList& touches) const;

    ProtectedSpace& space_;
    std::map<Tid, Writer> writers_;
    std::vector<Address> unexplained_;
};

}  // namespace trapline::capture
