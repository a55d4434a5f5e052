// One address space under guard: carrying out its plan, and the memory that we keep in it.
#pragma once

#include <set>

#include "engines/pages/guard.hpp"
#include "engines/pages/memory.hpp"
#include "engines/pages/plan.hpp"

namespace trapline::engines {

/// What we have added to an address space.
struct Annex {
    Range bench;               ///< A page of code and a page of data.
    std::vector<Range> rooms;  ///< For copies of system calls' buffers.
    Address next_hint = 0;
    bool has_keys = false;
    bool out_of_reach = false;  ///< A seccomp filter might kill the program for any further call of ours.
};

/// Wherever it takes a thread, it works through that one if it can, and otherwise borrows another.
class GuardedSpace {
public:
    /// Places in the page of data.
    struct Bench {
        Address code = 0;
        Address operand = 0;
        Address answer = 0;  ///< For what a system call of ours has to tell.
    };

    GuardedSpace(trace::Tracer& its_tracer, const PageGuard::Client& its_client, Pid its_pid)
        : tracer(its_tracer),
          client(its_client),
          pid(its_pid),
          memory(its_pid),
          traced_(tracer.space_of(pid)) {}

    trace::Tracer& tracer;
    const PageGuard::Client& client;
    Pid pid;  ///< Any living process that uses it.
    PageMemory memory;
    PagePlan plan;

    /// Gives the pages under review the protection that the plan wants. Leaves the threads held if any
    /// has changed.
    void settle(Tid tid = {});
    /// Adds or ends an opening of each range, and settles.
    void open(Tid tid, std::span<const Range> ranges);
    void close(Tid tid, std::span<const Range> ranges);
    /// Learns from the kernel what is mapped.
    void reconcile();
    /// Learns it from a call that has returned.
    void follow(const trace::SystemCall& call);

    /// Writes where the program could, whatever we have done to the pages.
    bool put(Tid tid, Address address, std::span<const std::byte> bytes);
    /// Is no other thread using this memory?
    bool is_alone() const;

    void gap(const std::string& reason);
    /// Ends the cover for good, because it would harm the program.
    void give_up(Tid tid, const std::string& reason);

    // Protection keys (keys.cpp)

    /// Guards by keys from now on, if that is safe. Every thread must be stopped, and no page guarded yet.
    void take_keys();
    /// Goes over to plain protection, and frees the keys.
    void drop_keys(Tid tid);
    bool has_keys() const noexcept { return annex_.has_keys; }

    /// Nothing if it cannot be mapped.
    std::optional<Bench> bench(Tid tid);
    /// Memory of at least `size` bytes, until it is vacated; empty if it cannot be mapped.
    Range rent(Tid tid, std::uint64_t size);
    void vacate(Tid tid, Range room);
    const Annex& annex() const noexcept { return annex_; }
    void inherit(const Annex& annex);
    void remove_annex();
    /// Leaves it where it is, and makes no more calls. Give up first.
    void abandon_annex() noexcept { annex_.out_of_reach = true; }

private:
    bool is_user(Tid tid) const;
    void keep_to_users();
    std::optional<std::int64_t> call(Tid tid, long number, const arch::CallArguments& arguments);
    std::int64_t apply(Tid tid, const PagePlan::Change& change);
    void keep_mergeable(Range range);
    void replace(Range range, const PageState& state);
    void follow_break(Address end);
    void follow_remap(const trace::SystemCall& call);
    Range map(Tid tid, std::uint64_t size);

    std::shared_ptr<const trace::Space> traced_;
    Annex annex_;
    std::set<Range> rented_;
    bool bench_refused_ = false;
    Address heap_end_ = 0;
    std::set<std::string> gaps_;
};

}  // namespace trapline::engines
