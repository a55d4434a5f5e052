// The stops of an address space whose pages a userfaultfd protects.
#pragma once

#include <set>

#include "arch/decoder.hpp"
#include "capture/pages/contents.hpp"
#include "capture/pages/kernel_writes.hpp"
#include "capture/pages/syscalls.hpp"

namespace trapline::capture {

/// Where the userfaultfd would harm the program or miss a write, this notes an obstacle in the space.
class UserfaultHandler {
public:
    UserfaultHandler(ProtectedSpace& space, KnownContents& contents, ThreadAreas& areas,
                     SyscallInterposer& interposer)
        : space_(space), contents_(contents), areas_(areas), interposer_(interposer) {}

    /// Keeps count of the watched bytes, as the plan does of their pages.
    void count_cover(Range range, int count);
    void inherit(const UserfaultHandler& parent) { watched_ = parent.watched_; }

    /// With the threads held: protects the covered pages of `range`, whatever they had.
    void enforce(Range range);

    void on_stop(arch::Decoder& decoder, const trace::Stop& stop);

    /// The page at `address` has changed with no fault.
    void note_unseen_change(Address address) {
        changed_pages_.insert(pages_of(range_of_byte(address)).begin);
    }
    /// Protects those of such pages again that have lost their protection, with a gap.
    void check_changed_pages();

    KernelWrites& kernel_writes() noexcept { return kernel_writes_; }

private:
    void hold(std::optional<trace::Stop> first = {});
    bool has_futex_waiter() const;
    void on_instruction(arch::Decoder& decoder, const trace::Stop& stop);
    void pass_possible_lock(arch::Decoder& decoder, const trace::Stop& stop, Address word);
    void on_thread_exit(Tid tid);
    void on_replaced(Range range);
    void on_discarded(Range range);
    void on_let_through(Range range);
    void on_unexplained(Address address);

    ProtectedSpace& space_;
    KnownContents& contents_;
    ThreadAreas& areas_;
    SyscallInterposer& interposer_;
    KernelWrites kernel_writes_{space_};
    RunMap<int> watched_;
    std::set<Address> changed_pages_;
    int unexplained_ = 0;
};

}  // namespace trapline::capture
