// One row of an unwind table: how to get from a frame's registers to its caller's.
#pragma once

#include <elfutils/libdw.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "arch/calls.hpp"
#include "arch/frame_layout.hpp"
#include "debuginfo/elf/elf_file.hpp"
#include "debuginfo/unwind/unwinder.hpp"

namespace trapline::debuginfo {

class Module;

/// The word at `address`, if the copy has all of it.
inline std::optional<std::uint64_t> word_at(StackCopy stack, Address address, arch::Abi abi) {
    if (const auto word = word_in(stack.bytes, address - stack.address, abi)) return word;
    if (stack.beyond == nullptr || address < stack.address) return {};
    return arch::read_word(*stack.beyond, address, abi);
}

/// How far a call moves the stack pointer.
constexpr std::int64_t pushed_by_call(arch::Abi abi) noexcept {
    return std::min<std::int64_t>(arch::call_stack_size, static_cast<std::int64_t>(arch::word_size(abi)));
}

/// What a DWARF expression of an unwind table yields. Nothing if it is malformed, runs too long, or needs a
/// register that is not known or memory outside the copy.
std::optional<std::uint64_t> evaluate_unwind_expression(std::span<const Dwarf_Op> operations,
                                                        const FrameRegisters& frame, StackCopy stack,
                                                        Address cfa);

/// The simple form of rule that nearly all code has. It needs no register but the stack and frame pointers.
struct PlainRule {
    std::int32_t cfa_offset = 0;
    std::int16_t saved_frame_pointer = 0;   ///< Relative to the CFA; 0 if it is still in its register.
    std::int16_t saved_return_address = 0;  ///< Likewise.
    bool from_frame_pointer = false;        ///< What `cfa_offset` is added to; else the stack pointer.
};

class FrameRule {
public:
    /// The rule at an address in the file; nothing if the module has none for it.
    static std::optional<FrameRule> at(Module& module, Address address);

    /// For code that has no table.
    static FrameRule from_layout(const arch::FrameLayout& layout);

    /// For the code that signal handlers return to, given `arch::interrupted_registers`.
    static FrameRule for_signal_return(std::int64_t offset);

    /// Is this the kernel's signal frame? Its "caller" is then the code that the signal interrupted.
    bool is_signal_frame() const noexcept { return signal_frame_; }
    /// The table says that there is no caller.
    bool is_outermost() const noexcept { return outermost_; }

    std::optional<PlainRule> plain() const;

    std::optional<Address> cfa(const FrameRegisters& frame, StackCopy stack) const;
    FrameRegisters caller(const FrameRegisters& frame, StackCopy stack, Address cfa) const;

private:
    /// These name registers by their indexes in `Registers::general`.
    std::vector<Dwarf_Op> cfa_;
    /// Where each register of the caller is; empty where the table does not say.
    std::array<std::vector<Dwarf_Op>, arch::Registers::count> saved_;
    bool signal_frame_ = false;
    bool outermost_ = false;
    arch::Abi abi_ = arch::Abi::native;
};

}  // namespace trapline::debuginfo
