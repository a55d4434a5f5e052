// What all kinds of trampoline have in common.
#pragma once

#include <functional>

#include "arch/trampoline.hpp"
#include "arch/x86/assembler.hpp"
#include "arch/x86/zydis.hpp"

/// For a `TrampolineWriter`. The instruction has the operands that follow, in Intel's order.
#define EMIT(mnemonic, ...) code_.emit(ZYDIS_MNEMONIC_##mnemonic, {__VA_ARGS__})
#define JUMP(mnemonic, label) code_.jump(ZYDIS_MNEMONIC_##mnemonic, label)
/// The member of the object that lies `offset` bytes past where `base` points.
#define FIELD_AT(base, offset, Type, member)                                               \
    Assembler::Operand(base, static_cast<std::int64_t>((offset) + offsetof(Type, member)), \
                       static_cast<std::uint16_t>(sizeof(Type::member)))
#define FIELD(base, Type, member) FIELD_AT(base, 0, Type, member)
#define LOCAL(member) FIELD(ZYDIS_REGISTER_RSP, TrampolineFrame, member)

namespace trapline::arch::x86 {

/// What a trampoline keeps on the stack.
struct TrampolineFrame {
    std::array<std::uint64_t, 16> saved;  ///< By the numbers of the registers.
    std::uint64_t flags;                  ///< As `lahf` and `seto al` leave them in ax.
    std::uint64_t output;                 ///< These two are from after a write.
    std::uint64_t output_flags;
    std::uint64_t spare;          ///< For each kind's own use.
    std::uint64_t frame_pointer;  ///< Of the frame that the walk has come to.
    std::uint64_t below_copy;     ///< For the bytes of the word that come before the operand.
    std::uint64_t copy;
    std::array<std::byte, red_zone_size> red_zone;
};

/// Would a copy of it have the same effect, and be over before the thread can stop or sleep?
bool can_run_elsewhere(const Decoded& decoded);

class TrampolineWriter {
protected:
    using Step = Trampoline::Step;
    using Phase = Step::Phase;
    using Label = Assembler::Label;
    using Operand = Assembler::Operand;

    static constexpr ZydisRegister rax = ZYDIS_REGISTER_RAX, eax = ZYDIS_REGISTER_EAX, al = ZYDIS_REGISTER_AL;
    static constexpr ZydisRegister rdx = ZYDIS_REGISTER_RDX, edx = ZYDIS_REGISTER_EDX;
    static constexpr ZydisRegister rsp = ZYDIS_REGISTER_RSP;
    static constexpr std::int64_t zero = 0;
    static constexpr std::int64_t frame_size = sizeof(TrampolineFrame);

    TrampolineWriter(Trampoline::Kind kind, const TrampolinePlan& plan, const Decoded& decoded,
                     Address address);

    static RegisterSet bit_of(ZydisRegister name) noexcept { return register_bit(number_of(name)); }
    static Operand number(std::uint64_t value) noexcept { return static_cast<std::int64_t>(value); }
    static Operand slot_of(ZydisRegister name) noexcept { return {rsp, 8 * number_of(name)}; }
    static std::vector<ZydisRegister> registers_in(RegisterSet set);

    /// For the code from here on.
    void set_step(Step step);
    void set_phase(Phase phase);

    /// Returns a label for code that is seldom run. `write` is called later, with the step as it is now.
    Label out_of_line(std::function<void()> write);

    /// Makes the frame, and saves those registers in it.
    void enter(RegisterSet set);
    void save(RegisterSet set);
    void restore(RegisterSet set);
    /// These three change rax.
    void save_flags();
    void store_flags(const Operand& into);
    void load_flags(const Operand& from);

    /// The address of the instruction's `memory` operand. The registers that make it must be unchanged.
    void load_address(ZydisRegister into, const ZydisDecodedOperand& memory);
    /// With the same effect as in its own place.
    Trampoline::Copy copy_instruction(const Decoded& decoded);
    /// Drops the frame, and goes on with the program's next instruction.
    void leave();
    /// Puts back what has been saved, runs the instruction, and goes on after its place.
    void run_original();

    /// Changes `temporary`.
    void jump_if_orphaned(ZydisRegister temporary, Label label);
    /// Leaves the address of the thread's `ThreadLog` in `log`. Changes rax and rdx.
    void find_log(ZydisRegister log, Label give_up);
    /// Turns the count in `entry` into the address of that entry, in the `Ring` at that offset of `log`.
    void point_at_entry(ZydisRegister entry, ZydisRegister log, std::size_t ring);
    /// Leaves in `range` the address of the first in the `RangeList` that does not end before rax.
    void find_range(ZydisRegister range, Address list);
    /// From the `StackNode` in `node`, which may be null, to the label in edx. Changes rax.
    void recognise_stack(ZydisRegister node, bool is_at_entry, Label give_up);

    /// Writes the code that is out of line. Nothing if any instruction cannot be encoded.
    std::optional<Trampoline> finish();

    const TrampolinePlan& plan_;
    const Decoded& decoded_;
    Assembler code_;
    Trampoline result_;
    Step step_;

private:
    void go_on();

    std::vector<std::function<void()>> out_of_line_;
};

std::optional<Trampoline> make_trampoline(const TrampolinePlan& plan, const WritePlan& job, Address address);
std::optional<Trampoline> make_trampoline(const TrampolinePlan& plan, const HookPlan& job, Address address);
std::optional<Trampoline> make_trampoline(const TrampolinePlan& plan, const NeighbourPlan& job,
                                          Address address);
std::optional<Trampoline> make_trampoline(const TrampolinePlan& plan, const MovePlan& job, Address address);

}  // namespace trapline::arch::x86
