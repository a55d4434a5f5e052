// The trees of stacks that trampolines recognise. They may be added to while the program runs.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "patch/shared_memory.hpp"
#include "patch/stack_rules.hpp"

namespace trapline::patch {

class StackTrees {
    /// Our own copy of the links of an `arch::StackNode`.
    struct Node {
        Address return_address = 0;
        arch::StackNode* shared = nullptr;
        Node* less = nullptr;
        Node* greater = nullptr;
        Node* callers = nullptr;  ///< Null where a stack is recognised.
    };

public:
    /// The stacks of one instruction.
    struct Tree {
        Address* shared = nullptr;  ///< Where its trampoline finds the first node.
        Node* root = nullptr;

        /// Is the instruction's own frame all that counts?
        bool takes_every_stack() const noexcept { return root != nullptr && root->callers == nullptr; }
    };

    explicit StackTrees(SharedMemory& shared) noexcept : shared_(shared) {}

    /// `make_label` is not called if the stack is there already, if a trampoline cannot follow it, or if the
    /// tables are full. Returns false if the stack is only the inner part of one that is there.
    bool add(Tree& tree, const KnownStack& stack, debuginfo::AddressSpace& space,
             const std::function<std::uint32_t()>& make_label);

    /// How many of those frames a trampoline can come to.
    std::size_t reach(std::span<const debuginfo::RawFrame> frames, debuginfo::AddressSpace& space);

private:
    const std::optional<debuginfo::PlainRule>& rule_of(const debuginfo::RawFrame& frame,
                                                       debuginfo::AddressSpace& space);
    /// For the frames from `first` outwards. Empty if a trampoline cannot follow those.
    std::vector<arch::StackNode> steps_of(const KnownStack& stack, std::size_t first,
                                          debuginfo::AddressSpace& space);

    SharedMemory& shared_;
    std::deque<Node> nodes_;
    std::map<std::pair<Address, bool>, std::optional<debuginfo::PlainRule>> rules_;
};

}  // namespace trapline::patch
