#pragma once

#include <cstddef>
#include <map>

#include "ptrace/tracee.hpp"

namespace trapline::trace {

/// The breakpoint instructions that we have put into one address space. Each change is made through a
/// stopped thread of that space.
class Breakpoints {
public:
    using Instruction = std::remove_const_t<decltype(arch::breakpoint_instruction)>;

    /// Returns false if there is no code there to change.
    bool insert(const Tracee& through, Address address);
    void remove(const Tracee& through, Address address);
    void remove_all(const Tracee& through);

    /// The code in `range` has been unmapped.
    void forget(Range range);

    /// For a forked child, whose memory may have been copied before the latest changes: makes its code agree
    /// with this list.
    void reconcile(const Tracee& through);

    /// Puts the program's own bytes in place of ours, in a copy of its `code` at `address`.
    void hide(Address address, std::span<std::byte> code) const noexcept;

    bool is_set(Address address) const noexcept;
    bool any_is_set() const noexcept;

    /// A thread may report a breakpoint that we have removed since the thread ran into it.
    bool was_ever_set(Address address) const noexcept;

private:
    struct Site {
        Instruction original{};
        bool set = false;
    };

    std::map<Address, Site> sites_;
};

/// Changes nothing, and returns false, if the program has other code there by now.
bool replace_instruction(const Tracee& through, Address address, const Breakpoints::Instruction& expected,
                         const Breakpoints::Instruction& wanted);

}  // namespace trapline::trace
