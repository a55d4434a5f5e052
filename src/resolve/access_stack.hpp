// The stack of an access, starting from the instruction that made it and not from where the trap came.
#pragma once

#include <vector>

#include "resolve/access.hpp"
#include "select/stack_cache.hpp"
#include "stacks/stack_service.hpp"

namespace trapline::resolve {

class AccessStack {
public:
    enum class Life : std::uint8_t { in_scope, out_of_scope, over };

    explicit AccessStack(stacks::StackService& stacks) noexcept : stacks_(stacks) {}

    /// The other functions are about the access that was last given to this one.
    void unwind(const AccessInProcess& access, bool with_registers);

    /// For an access by the thread that owns the local `watched`: puts the callers that were saved when its
    /// call began in place of those on the stack, which an overflow may have destroyed. Returns what the
    /// stack shows of the local.
    Life restore_callers(const AccessInProcess& access, const WatchedRange& watched);

    /// Valid until the next use of the stack service.
    const Stack& name(const AccessInProcess& access);
    bool is_truncated() const noexcept { return walk_.truncated && !walk_.frames.empty(); }

    /// The frames in user code as the registers have them, for finding variables.
    const debuginfo::RawStack& walk() const noexcept { return walk_; }

private:
    stacks::StackService& stacks_;
    debuginfo::RawStack walk_;
    std::vector<debuginfo::RawFrame>
        steps_;  ///< What is shown: from the instruction, with the kernel's frames.
    select::StackCache<Stack> without_address_;
};

}  // namespace trapline::resolve
