// The ways through the code of one function. Addresses are those in the file.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "arch/instructions.hpp"
#include "debuginfo/modules/module.hpp"

namespace trapline::debuginfo {

class ControlFlow {
public:
    using Instruction = arch::InstructionOutline;

    /// `function` is one that is not inlined.
    ControlFlow(const Module& module, Dwarf_Die function);

    /// In order of address.
    std::span<const Instruction> instructions() const noexcept { return instructions_; }
    /// Those that start in `range`.
    std::span<const Instruction> within(Range range) const;

    /// The instructions that always run just before the one at `address`, back to a jump, a call or a label.
    std::span<const Instruction> leading_to(Address address) const;

    /// The addresses in `range` after its first, for as long as only registers are being set on the way.
    std::vector<Address> before_first_effect(Range range) const;

    /// The instructions that a call can get to without running any of `stops`, which may be among them.
    std::set<Address> reached_before(const std::set<Address>& stops) const;

private:
    Address entry_;
    std::vector<Instruction> instructions_;
    std::set<Address> labels_;  ///< Where direct jumps lead.
    /// What neither those nor the instruction before lead to, and so an indirect jump may.
    std::vector<Address> cases_;
};

}  // namespace trapline::debuginfo
