// One address space with protected pages: carrying out its `PagePlan`, and the scratch memory that we map in
// it.
#pragma once

#include <set>
#include <utility>

#include "capture/pages/memory.hpp"
#include "capture/pages/plan.hpp"
#include "capture/source.hpp"
#include "ptrace/tracer.hpp"

namespace trapline::capture {

/// What we have added to an address space.
struct ScratchMappings {
    Range step_area;                    ///< A page of code and a page of data, for displaced stepping.
    std::vector<Range> bounce_buffers;  ///< For copies of system calls' buffers.
    /// The pages of files that anonymous copies stand in for: where they belong, and where they are kept. The
    /// first is empty once the program has unmapped the copy.
    std::vector<std::pair<Range, Range>> set_aside;
    Address next_hint = 0;
    bool has_keys = false;
    bool out_of_reach = false;  ///< A seccomp filter might kill the program for any further injected syscall.
};

/// Why a userfaultfd will not do, so that the program must stop at its system calls.
struct Obstacle {
    std::string cause;
    std::string remedy = "sample with --budget";
};

inline Obstacle no_spare_register() {
    return {"no debug register is left to stop a thread with", "watch fewer places"};
}

/// A method that takes a `tid` injects its system calls into that stopped thread if it can, and else into
/// another thread of this memory. To "open" pages is to give them the program's own protection for a while.
class ProtectedSpace {
public:
    /// Addresses in `ScratchMappings::step_area`.
    struct StepArea {
        Address code = 0;
        Address operand = 0;
        Address answer = 0;  ///< For the output of an injected system call.
    };

    ProtectedSpace(trace::Tracer& its_tracer, EventSink& its_sink, Pid its_pid)
        : tracer(its_tracer), sink(its_sink), pid(its_pid), memory(its_pid), traced_(tracer.space_of(pid)) {}

    trace::Tracer& tracer;
    EventSink& sink;
    Pid pid;  ///< Any living process that uses this memory.
    PageMemory memory;
    PagePlan plan;

    /// Gives the pages under review the protection that the plan wants. Leaves the threads held if any
    /// has changed.
    void settle(Tid tid = {});
    /// Adds or ends an opening of each range, and settles.
    void open(Tid tid, std::span<const Range> ranges);
    void close(Tid tid, std::span<const Range> ranges);
    /// Learns from /proc/PID/maps what is mapped.
    void reconcile();
    /// Learns the same from a syscall that has returned.
    void track_syscall(const trace::SystemCall& syscall);
    /// The covered ranges that syscalls have mapped or unmapped since this was last asked.
    std::vector<Range> take_replaced() noexcept { return std::exchange(replaced_, {}); }

    /// Writes where the program could, whatever we have done to the pages.
    [[nodiscard]] bool put(Tid tid, Address address, std::span<const std::byte> bytes);
    /// Could `put` write all of `range`? The kernel keeps us out of some memory, as of `memfd_secret`.
    bool is_reachable(Range range);
    /// Is no other thread using this memory?
    bool is_alone() const;

    void gap(Code code, const std::string& reason);
    /// From the next `settle` on, those pages are never protected, because that would harm the program.
    void leave_out(Range range, const std::string& reason);
    /// Ends the cover for good, because it would harm the program.
    void give_up(Tid tid, const std::string& reason);
    /// For a cover that comes after that.
    const std::string& why_given_up() const noexcept { return why_given_up_; }

    // Protection keys (keys.cpp)

    /// Is that safe, as far as can be told beforehand? Every thread must be stopped.
    bool may_take_keys();
    /// Protects by keys from now on, if that is safe. Every thread must be stopped, and no page protected
    /// yet.
    void take_keys();
    /// Goes over to plain protection, and frees the keys.
    void drop_keys(Tid tid);
    bool has_keys() const noexcept { return scratch_.has_keys; }

    // Write protection by a userfaultfd (write_protection.cpp). The mappings keep the program's protections,
    // which we do not follow: the plan takes every page for writable.

    /// Protects by a userfaultfd from now on, or notes an obstacle. Every thread must be stopped, and no page
    /// protected yet.
    void take_userfaultfd();
    /// The same for a child that `parent` has just forked.
    void inherit_userfaultfd(const ProtectedSpace& parent);
    /// Leaves every page unprotected, and under review.
    void drop_userfaultfd();
    bool has_userfaultfd() const noexcept { return userfaults_ != nullptr; }
    /// Lets the threads that wait for those pages try again.
    void wake(Range range) const;
    /// Only the first counts, until it is taken.
    void note_obstacle(Obstacle obstacle);
    std::optional<Obstacle> take_obstacle() noexcept { return std::exchange(obstacle_, {}); }

    /// The program has mapped or unmapped `range`.
    void replace(Range range, const PageState& state);

    /// Maps the area at first use. Nothing if that fails.
    std::optional<StepArea> step_area(Tid tid);
    /// Memory of at least `size` bytes, until it is freed; empty if it cannot be mapped.
    Range allocate_bounce_buffer(Tid tid, std::uint64_t size);
    void free_bounce_buffer(Tid tid, Range bounce_buffer);
    const ScratchMappings& scratch() const noexcept { return scratch_; }
    void inherit(const ScratchMappings& scratch);
    void remove_scratch();
    /// Leaves the scratch memory mapped, and injects no more syscalls. Call `give_up` first.
    void abandon_scratch() noexcept { scratch_.out_of_reach = true; }

private:
    bool is_user(Tid tid) const;
    void keep_to_users();
    std::optional<std::int64_t> inject(Tid tid, long number, const arch::SyscallArguments& arguments);
    std::int64_t apply(Tid tid, const PagePlan::Change& change);
    void keep_mergeable(Tid tid, Range range);
    void write_protect(Tid tid, const PagePlan::Change& change);
    bool register_mappings(Tid tid, Range range);
    bool set_aside(Tid tid, Range range);
    void put_back(Range place, Range kept);
    bool move_pages(Tid tid, Range from, Address to);
    bool copy_bytes(Range from, Address to);
    std::optional<std::int64_t> create_through_device(const os::Descriptor& process);
    void follow_break(Address end);
    void follow_remap(const trace::SystemCall& syscall);
    Range map(Tid tid, std::uint64_t size);

    std::shared_ptr<const trace::Space> traced_;
    std::shared_ptr<trace::UserfaultChannel> userfaults_;
    std::optional<Obstacle> obstacle_;
    ScratchMappings scratch_;
    std::set<Range> in_use_;
    bool step_area_refused_ = false;
    Address heap_end_ = 0;
    std::vector<Range> replaced_;
    std::set<std::string> gaps_;
    std::string why_given_up_ = "the program's pages can be protected no longer";
};

}  // namespace trapline::capture
