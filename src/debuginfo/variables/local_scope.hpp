// The code of a function in which a place in its frame holds one variable, and not another.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "debuginfo/variables/location.hpp"

namespace trapline::debuginfo {

/// Addresses are those in the process.
class LocalScope {
public:
    /// `variables` have one place in the frame of the real function `function`. Several are the copies of one
    /// variable in calls that were inlined there.
    LocalScope(const LoadedModule& loaded, Dwarf_Die function, std::span<const Dwarf_Die> variables);

    bool is_in_function(Address pc) const noexcept;
    /// While the function is at `pc`, is an access to that place one to the variable?
    bool includes(Address pc) const noexcept;

    /// Does another variable have the place at times?
    bool is_shared() const noexcept { return !anothers_.empty(); }
    bool is_anothers_at(Address pc) const noexcept;
    /// Has the compiler made the same instructions serve both? `includes` cannot tell them apart then.
    bool is_merged() const noexcept { return is_merged_; }
    /// If it is shared: the instructions at which the place passes to the variable, or to another one.
    const std::vector<Address>& handovers() const noexcept { return handovers_; }

private:
    std::vector<Range> function_;
    std::vector<Range> excluded_;  ///< This and the next are in order.
    std::vector<Range> anothers_;
    std::vector<Address> handovers_;
    bool is_merged_ = false;
};

/// Finds the variable that is at an address on the stack, and keeps its scope for the next time.
class LocalScopes {
public:
    /// Null unless a variable of that frame is there, and in scope.
    std::shared_ptr<const LocalScope> of_variable_at(Address address, const FrameView& frame);

private:
    /// By the variable's entry, and the module's bias.
    std::map<std::pair<const void*, Address>, std::shared_ptr<const LocalScope>> known_;
};

}  // namespace trapline::debuginfo
