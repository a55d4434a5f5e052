#include "arch/x86/trampoline_writer.hpp"

#include <linux/futex.h>

#include <algorithm>
#include <bit>

namespace trapline::arch::x86 {

/// A call would leave the trampoline's address on the stack, and the x87 unit remembers it.
bool can_run_elsewhere(const Decoded& decoded) {
    constexpr std::array categories{ZYDIS_CATEGORY_CALL,     ZYDIS_CATEGORY_SYSCALL, ZYDIS_CATEGORY_INTERRUPT,
                                    ZYDIS_CATEGORY_STRINGOP, ZYDIS_CATEGORY_SYSTEM,  ZYDIS_CATEGORY_X87_ALU};
    constexpr std::array mnemonics{ZYDIS_MNEMONIC_JRCXZ, ZYDIS_MNEMONIC_LOOP, ZYDIS_MNEMONIC_LOOPE,
                                   ZYDIS_MNEMONIC_LOOPNE, ZYDIS_MNEMONIC_XBEGIN};
    return std::ranges::count(categories, decoded.info.meta.category) == 0 &&
           std::ranges::count(mnemonics, decoded.info.mnemonic) == 0 && decoded.info.address_width == 64;
}

TrampolineWriter::TrampolineWriter(Trampoline::Kind kind, const TrampolinePlan& plan, const Decoded& decoded,
                                   Address address)
    : plan_(plan),
      decoded_(decoded),
      code_(address),
      result_{.kind = kind, .site = {plan.site, decoded.end()}, .address = address} {}

std::vector<ZydisRegister> TrampolineWriter::registers_in(RegisterSet set) {
    std::vector<ZydisRegister> names;
    for (int each = ZYDIS_REGISTER_RAX; each <= ZYDIS_REGISTER_R15; ++each)
        if (const auto name = static_cast<ZydisRegister>(each); (set & bit_of(name)) != 0)
            names.push_back(name);
    return names;
}

void TrampolineWriter::set_step(Step step) {
    step.offset = code_.size();
    result_.steps.push_back(step_ = step);
}

void TrampolineWriter::set_phase(Phase phase) {
    step_.phase = phase;
    set_step(step_);
}

Assembler::Label TrampolineWriter::out_of_line(std::function<void()> write) {
    const Label label = code_.new_label();
    out_of_line_.emplace_back([this, label, step = step_, write = std::move(write)] {
        set_step(step);
        code_.bind(label);
        write();
    });
    return label;
}

std::optional<Trampoline> TrampolineWriter::finish() {
    while (!out_of_line_.empty())
        for (const auto& write : std::exchange(out_of_line_, {})) write();
    auto code = std::move(code_).finish();
    if (!code) return {};
    result_.code = std::move(*code);
    return std::move(result_);
}

// The frame

void TrampolineWriter::enter(RegisterSet set) {
    set_step({});
    EMIT(LEA, rsp, {rsp, -frame_size});
    set_step({.has_frame = true});
    save(set);
}

void TrampolineWriter::save(RegisterSet set) {
    for (const ZydisRegister name : registers_in(set & ~step_.saved)) EMIT(MOV, slot_of(name), name);
    step_.saved |= set;
    set_step(step_);
}

void TrampolineWriter::restore(RegisterSet set) {
    for (const ZydisRegister name : registers_in(set)) EMIT(MOV, name, slot_of(name));
}

void TrampolineWriter::save_flags() {
    store_flags(LOCAL(flags));
    step_.has_saved_flags = true;
    set_step(step_);
}

void TrampolineWriter::store_flags(const Operand& into) {
    EMIT(LAHF);
    EMIT(SETO, al);
    EMIT(MOV, into, rax);
}

void TrampolineWriter::load_flags(const Operand& from) {
    EMIT(MOV, rax, from);
    EMIT(ADD, al, number(INT8_MAX));  // Overflows if al is 1.
    EMIT(SAHF);
}

// The instruction

void TrampolineWriter::load_address(ZydisRegister into, const ZydisDecodedOperand& memory) {
    const auto& operand = memory.mem;
    if (operand.base == ZYDIS_REGISTER_RIP)
        EMIT(MOV, into, number(decoded_.end() + operand.disp.value));
    else
        EMIT(LEA, into, {operand.base, operand.disp.value, 8, operand.index, operand.scale});
}

Trampoline::Copy TrampolineWriter::copy_instruction(const Decoded& decoded) {
    const auto bytes = plan_.code.subspan(decoded.address - plan_.site, decoded.info.length);
    const auto& displacement = decoded.info.raw.disp;
    const Address begin = code_.here();
    if (const auto target = target_of(decoded))
        code_.jump_to(*target, decoded.info.mnemonic);
    else if ((decoded.info.attributes & ZYDIS_ATTRIB_IS_RELATIVE) != 0)
        code_.append_relative(bytes, displacement.offset, decoded.end() + displacement.value);
    else
        code_.append(bytes);
    return {{decoded.address, decoded.end()}, {begin, code_.here()}};
}

void TrampolineWriter::go_on() {
    const auto goes_straight_on = [](const Decoded& decoded) {
        return decoded.info.meta.category != ZYDIS_CATEGORY_UNCOND_BR &&
               decoded.info.meta.category != ZYDIS_CATEGORY_RET;
    };
    Address next = result_.site.end;
    set_step({.phase = Phase::done});
    for (bool is_reached = goes_straight_on(decoded_); is_reached && next < plan_.jump_end;) {
        const auto decoded = decode(next, plan_.code.subspan(next - plan_.site));
        if (!decoded || !can_run_elsewhere(*decoded)) break;
        result_.copies.push_back(copy_instruction(*decoded));
        next = decoded->end();
        is_reached = goes_straight_on(*decoded);
        set_step({.phase = Phase::done, .next = next});
    }
    code_.jump_to(next);
}

void TrampolineWriter::leave() {
    EMIT(LEA, rsp, {rsp, frame_size});
    go_on();
}

void TrampolineWriter::run_original() {
    if (step_.has_saved_flags) load_flags(LOCAL(flags));
    restore(step_.saved);
    if (step_.has_frame) EMIT(LEA, rsp, {rsp, frame_size});
    set_step({});
    result_.copies.insert(result_.copies.begin(), copy_instruction(decoded_));
    go_on();
}

// The shared data

void TrampolineWriter::jump_if_orphaned(ZydisRegister temporary, Label label) {
    EMIT(MOV, temporary, number(plan_.owner));
    EMIT(TEST, {temporary, 0, 4}, number(FUTEX_OWNER_DIED));
    JUMP(JNZ, label);
}

void TrampolineWriter::find_log(ZydisRegister log, Label give_up) {
    constexpr int size_bits = std::countr_zero(sizeof(ThreadLog));
    constexpr std::uint64_t offset_mask = ((1 << PatchControl::log_bits) - 1) << size_bits;
    static_assert(std::has_single_bit(sizeof(ThreadLog)) && offsetof(ThreadLog, thread_pointer) == 0);
    const Operand candidate(log, offsetof(PatchControl, logs), 8, rax);
    EMIT(MOV, log, number(plan_.control));
    EMIT(CMP, FIELD(log, PatchControl, is_off), zero);
    JUMP(JNZ, give_up);

    // The ABI has the thread pointer point to itself.
    code_.emit(ZYDIS_MNEMONIC_MOV, {rdx, {ZYDIS_REGISTER_NONE, 0}}, ZYDIS_ATTRIB_HAS_SEGMENT_FS);
    EMIT(IMUL, eax, edx, number(PatchControl::hash_factor));
    EMIT(SHR, eax, number(32 - PatchControl::log_bits - size_bits));
    const Label again = code_.new_label();
    code_.bind(again);
    EMIT(AND, eax, number(offset_mask));
    EMIT(CMP, rdx, candidate);
    JUMP(JNZ, out_of_line([=, this] {
             EMIT(CMP, candidate, zero);
             JUMP(JZ, give_up);
             EMIT(ADD, eax, number(sizeof(ThreadLog)));
             JUMP(JMP, again);
         }));
    EMIT(LEA, log, candidate);
}

void TrampolineWriter::point_at_entry(ZydisRegister entry, ZydisRegister log, std::size_t ring) {
    EMIT(AND, entry, FIELD_AT(log, ring, Ring, index_mask));
    EMIT(SHL, entry, number(std::countr_zero(ring_entry_size)));
    EMIT(ADD, entry, FIELD_AT(log, ring, Ring, entries));
}

void TrampolineWriter::find_range(ZydisRegister range, Address list) {
    const Label next = code_.new_label();
    EMIT(MOV, range, number(list - sizeof(ListedRange)));
    code_.bind(next);
    EMIT(ADD, range, number(sizeof(ListedRange)));
    EMIT(CMP, rax, FIELD(range, ListedRange, last));
    JUMP(JNBE, next);
}

/// Each return address that is recognised gives the rule for the next frame, so nothing is guessed.
void TrampolineWriter::recognise_stack(ZydisRegister node, bool is_at_entry, Label give_up) {
    const Label frame = code_.new_label(), caller = code_.new_label();
    const Label search = code_.new_label(), found = code_.new_label();
    EMIT(TEST, node, node);
    JUMP(JZ, give_up);
    EMIT(LEA, rax, {rsp, frame_size + (is_at_entry ? call_stack_size : 0)});
    EMIT(MOV, LOCAL(frame_pointer), ZYDIS_REGISTER_RBP);
    JUMP(JMP, is_at_entry ? caller : found);

    code_.bind(frame);
    EMIT(CMP, FIELD(node, StackNode, from_frame_pointer), zero);
    EMIT(CMOVNZ, rax, LOCAL(frame_pointer));
    EMIT(ADD, rax, FIELD(node, StackNode, cfa_offset));
    EMIT(MOV, rdx, FIELD(node, StackNode, saved_frame_pointer));
    EMIT(TEST, rdx, rdx);
    JUMP(JZ, caller);
    EMIT(MOV, rdx, {rax, 0, 8, rdx});
    EMIT(MOV, LOCAL(frame_pointer), rdx);
    code_.bind(caller);
    EMIT(MOV, rdx, {rax, -call_stack_size});
    EMIT(MOV, node, FIELD(node, StackNode, callers));

    code_.bind(search);
    EMIT(CMP, rdx, FIELD(node, StackNode, return_address));
    JUMP(JNZ, out_of_line([=, this] {
             const Label less = code_.new_label(), go_on = code_.new_label();
             JUMP(JB, less);
             EMIT(MOV, node, FIELD(node, StackNode, greater));
             JUMP(JMP, go_on);
             code_.bind(less);
             EMIT(MOV, node, FIELD(node, StackNode, less));
             code_.bind(go_on);
             EMIT(TEST, node, node);
             JUMP(JNZ, search);
             JUMP(JMP, give_up);
         }));
    code_.bind(found);
    EMIT(MOV, edx, FIELD(node, StackNode, label));
    EMIT(TEST, edx, edx);
    JUMP(JZ, frame);
}

}  // namespace trapline::arch::x86
