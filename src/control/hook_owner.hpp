// What `--patch` asks of one whose breakpoints have an `arch::Hook`.
#pragma once

#include <vector>

#include "arch/trampoline_data.hpp"
#include "control/process.hpp"
#include "debuginfo/unwind/unwinder.hpp"

namespace trapline::control {

/// A call of an allocator that has not stopped.
struct LoggedCall {
    arch::CallTag::Event event;
    Tid tid;
    std::uint64_t time_ns = 0;
    Address entry = 0;
    const Stack& stack;
    Address pointer = 0;  ///< These two are as in `arch::CallEntry`.
    std::uint64_t size = 0;
    /// So many blocks before this one are not told of, since they were freed and handed out again.
    std::uint64_t blocks_left_out = 0;
};

/// The calls that a thread has made without a stop are passed on before any later stop of that thread.
class HookOwner {
public:
    /// The controller knows of it for as long as it lives.
    HookOwner(Controller& controller, arch::Hook::Owner name) noexcept;
    HookOwner(const HookOwner&) = delete;
    virtual ~HookOwner() { registered_ = nullptr; }

    /// See `arch::Hook::Wanted::pointer`. Asked before the threads are resumed. They may overlap, and more
    /// than `arch::RangeList::capacity` count as all of memory.
    virtual std::vector<Range> wanted_ranges(Process& process) = 0;

    /// Does it wait for a call of that thread to return?
    virtual bool has_open_call(Process& process, Tid thread) = 0;
    /// A call has begun without a stop, and the owner must wait for its return after all. `stack` is as at
    /// the entry, and `size` that which an allocator was asked for.
    virtual void adopt_call(Process& process, Tid thread, const debuginfo::RawStack& stack,
                            std::uint64_t size) = 0;

    /// The patches are about to be undone, and each breakpoint that it keeps will have to be set again.
    virtual void drop_spare_breakpoints(Process& /*process*/) {}

    virtual void on_logged_call(Process& /*process*/, const LoggedCall& /*call*/) {}

private:
    HookOwner*& registered_;
};

}  // namespace trapline::control
