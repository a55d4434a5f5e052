#include "patch/stack_trees.hpp"

namespace trapline::patch {

const std::optional<debuginfo::PlainRule>& StackTrees::rule_of(const debuginfo::RawFrame& frame,
                                                               debuginfo::AddressSpace& space) {
    const auto [rule, is_new] = rules_.try_emplace({frame.pc, frame.returns_here});
    if (is_new) rule->second = rule_for_trampoline(space, frame);
    return rule->second;
}

std::size_t StackTrees::reach(std::span<const debuginfo::RawFrame> frames, debuginfo::AddressSpace& space) {
    std::size_t count = 1;
    while (count < frames.size() && rule_of(frames[count - 1], space)) ++count;
    return count;
}

std::vector<arch::StackNode> StackTrees::steps_of(const KnownStack& stack, std::size_t first,
                                                  debuginfo::AddressSpace& space) {
    const std::vector<debuginfo::RawFrame> frames = frames_of(stack);
    std::vector<arch::StackNode> steps;
    for (std::size_t i = first; i + 1 < stack.deciding(); ++i) {
        const auto& rule = rule_of(frames[i], space);
        if (!rule) return {};
        steps.push_back({.return_address = frames[i].pc,
                         .cfa_offset = rule->cfa_offset,
                         .saved_frame_pointer = rule->saved_frame_pointer,
                         .from_frame_pointer = rule->from_frame_pointer});
    }
    steps.push_back({.return_address = frames[stack.deciding() - 1].pc});
    return steps;
}

bool StackTrees::add(Tree& tree, const KnownStack& stack, debuginfo::AddressSpace& space,
                     const std::function<std::uint32_t()>& make_label) {
    Node** link = &tree.root;
    Address* shared_link = tree.shared;
    std::size_t depth = 0;
    while (Node* node = *link) {
        const Address address = stack.addresses[depth];
        if (address != node->return_address) {
            link = address < node->return_address ? &node->less : &node->greater;
            shared_link = address < node->return_address ? &node->shared->less : &node->shared->greater;
            continue;
        }
        if (node->callers == nullptr) return true;
        if (++depth == stack.deciding()) return false;
        link = &node->callers;
        shared_link = &node->shared->callers;
    }

    const std::vector<arch::StackNode> steps = steps_of(stack, depth, space);
    if (steps.empty() || !shared_.has_room_for<arch::StackNode>(steps.size())) return true;
    Node* callers = nullptr;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
        arch::StackNode& shared = shared_.make<arch::StackNode>() = *step;
        if (callers != nullptr)
            shared.callers = shared_.remote(callers->shared);
        else
            shared.label = make_label();
        callers = &nodes_.emplace_back(
            Node{.return_address = step->return_address, .shared = &shared, .callers = callers});
    }
    *link = callers;
    publish(*shared_link, shared_.remote(callers->shared));
    return true;
}

}  // namespace trapline::patch
