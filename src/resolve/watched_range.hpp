#pragma once

#include <memory>
#include <string>
#include <vector>

#include "debuginfo/unwind/unwinder.hpp"
#include "expr/evaluate.hpp"
#include "resolve/tracked_value.hpp"
#include "trapline/records.hpp"

namespace trapline::resolve {

using Cover = WatchInfo::Cover;

/// The call of a function whose frame holds a watched local.
struct FunctionCall {
    std::string function;
    Address frame = 0;  ///< The canonical frame address.
    /// The callers as they were when the call began: an overflow may destroy the return address later.
    std::vector<debuginfo::RawFrame> callers;
    bool callers_truncated = false;
    /// Does the watched memory keep its meaning after a tail call, as the return address does?
    bool survives_tail_call = false;
    std::shared_ptr<const debuginfo::LocalScope> scope = nullptr;  ///< Null unless the memory is a variable.
};

/// One stretch of one process's memory that is covered for one watch.
struct WatchedRange {
    enum class Role {
        data,     ///< Its accesses are hits.
        pointer,  ///< It holds a pointer on the way to the data; a write moves the watch.
    };
    using Id = std::uint64_t;

    std::size_t watch = 0;  ///< The index of its SPEC.
    Role role = Role::data;
    expr::Place place;
    Access access = Access::write;
    Tid owner;                                 ///< The thread whose local or thread-local it is, if any.
    bool owner_only = false;                   ///< Are the other threads' accesses left out?
    std::shared_ptr<const FunctionCall> call;  ///< For a local.
    Stack origin;                              ///< Where `--at` made the watch.
    Address through = 0;  ///< The value of the last pointer that led to it; 0 if none did.

    // Whoever allocates the debug registers sets these three.
    Id id = 0;
    Cover cover = Cover::pending;
    std::vector<arch::Slot> slots;  ///< While it is in the registers.

    TrackedValue value;
    bool filtered = false;  ///< The engine skips some writes that change it, so `value` may be behind.
    /// Set by `HitBuilder`, on finding that an exception or a `longjmp` has left `call`. No hit follows.
    bool outlived = false;
    /// Another variable has the local's slot for now. This is kept only for judging other threads' accesses.
    bool displaced = false;

    /// If so, all processes share this one object.
    bool is_in_kernel() const noexcept { return arch::is_kernel_address(place.range.begin); }
    bool applies_to(Tid thread) const noexcept { return !owner_only || owner == thread; }
    /// Is an access of that kind a hit? A read-modify-write is both a read and a write.
    bool reports(Access made) const noexcept {
        return access == made || (reads(access) && reads(made)) || (writes(access) && writes(made));
    }
};

}  // namespace trapline::resolve
