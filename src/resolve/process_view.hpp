// What the caller of src/resolve supplies with each access.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "arch/decoder.hpp"
#include "debuginfo/modules/address_space.hpp"
#include "expr/evaluate.hpp"
#include "resolve/range_set.hpp"

namespace trapline::resolve {

/// `--if` and `--show`, with their names looked up in one program.
struct HitExpressions {
    std::optional<expr::Bound> condition;
    std::vector<expr::Bound> show;
};

/// The process in which an access was made, and the thread that made it. Nothing keeps it beyond one call.
struct ProcessView {
    Pid pid;
    debuginfo::AddressSpace& space;
    arch::Decoder& decoder;
    Memory& memory;  ///< As it is now, which may be long after the access.
    const RangeSet& ranges;
    const HitExpressions* expressions = nullptr;  ///< Null while a name in them has not been found.

    /// For an access that comes without a name. The ptrace engine sends no `Renamed`, so for `TouchedRanges`
    /// the name must be read afresh.
    std::string_view thread_name;
    bool thread_is_watched = true;
    bool has_other_threads = false;
    bool has_unwatched_threads = false;       ///< `-t` leaves some out, and their writes go unseen.
    bool sees_kernel = true;                  ///< As in `capture::Abilities`.
    bool is_compared_after_syscalls = false;  ///< Each system call's changes are noticed at its exit.
    bool knows_of_vfork = true;               ///< Would we know if it had its parent's memory?
};

}  // namespace trapline::resolve
