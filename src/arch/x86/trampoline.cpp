#include "arch/trampoline.hpp"

#include <cpuid.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>

#include "arch/x86/assembler.hpp"
#include "arch/x86/plain_write.hpp"
#include "trapline/memory.hpp"

namespace trapline::arch {
namespace x86 {
namespace {

/// What a trampoline keeps on the stack.
struct TrampolineFrame {
    std::array<std::uint64_t, 16> saved;  ///< By the numbers of the registers.
    std::uint64_t flags;                  ///< As `lahf` and `seto al` leave them in ax.
    std::uint64_t output;                 ///< These two are from after the instruction.
    std::uint64_t output_flags;
    std::uint64_t attempts;
    std::uint64_t frame_pointer;  ///< Of the frame that the walk has come to.
    std::uint64_t below_copy;     ///< For the bytes of the word that come before the operand.
    std::uint64_t copy;
    std::array<std::byte, red_zone_size> red_zone;
};

std::uint64_t with_saved_flags(std::uint64_t flags, std::uint64_t saved) noexcept {
    constexpr std::uint64_t in_ah = 0xd5;
    constexpr int overflow_bit = 11;
    return (flags & ~(in_ah | 1 << overflow_bit)) | (saved >> 8 & in_ah) | (saved & 1) << overflow_bit;
}

bool has_rdpid() noexcept {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_RDPID) != 0;
}

/// The instruction has the operands that follow, in Intel's order.
#define EMIT(mnemonic, ...) code_.emit(ZYDIS_MNEMONIC_##mnemonic, {__VA_ARGS__})
#define JUMP(mnemonic, label) code_.jump(ZYDIS_MNEMONIC_##mnemonic, label)
/// The member of the object that `base` points to.
#define FIELD(base, Type, member) \
    Assembler::Operand(base, offsetof(Type, member), static_cast<std::uint16_t>(sizeof(Type::member)))
#define LOCAL(member) FIELD(ZYDIS_REGISTER_RSP, TrampolineFrame, member)

class TrampolineWriter {
public:
    TrampolineWriter(const TrampolinePlan& plan, const PlainWrite& write, Address address)
        : plan_(plan),
          write_(write),
          code_(address),
          result_{.site = {plan.site, write.decoded.end()},
                  .address = address,
                  .output = write.output,
                  .touches_flags = write.touches_flags} {
        std::vector spare{ZYDIS_REGISTER_RCX, ZYDIS_REGISTER_RSI, ZYDIS_REGISTER_RDI,
                          ZYDIS_REGISTER_R8,  ZYDIS_REGISTER_R9,  ZYDIS_REGISTER_R10};
        std::erase_if(spare, [&](ZydisRegister name) { return (write.uses & bit_of(name)) != 0; });
        scratch_ = spare.at(0);
        target_ = spare.at(1);
        log_ = spare.at(2);
        entry_ = spare.at(3);
    }

    std::optional<Trampoline> write() && {
        find_target();
        const Step at_miss = step_;
        run_original();
        set_step(at_miss);
        find_entry();
        const Step at_work = step_;
        run_on_copy();
        test_filter();
        recognise_stack();
        store();
        finish();
        set_step(at_work);
        make_page_private();
        give_up(at_miss.saved);
        auto code = std::move(code_).finish();
        if (!code) return {};
        result_.code = std::move(*code);
        return std::move(result_);
    }

private:
    using Step = Trampoline::Step;
    using Phase = Step::Phase;
    using Label = Assembler::Label;
    using Operand = Assembler::Operand;

    static constexpr ZydisRegister rax = ZYDIS_REGISTER_RAX, eax = ZYDIS_REGISTER_EAX, al = ZYDIS_REGISTER_AL;
    static constexpr ZydisRegister rdx = ZYDIS_REGISTER_RDX, edx = ZYDIS_REGISTER_EDX;
    static constexpr ZydisRegister rsp = ZYDIS_REGISTER_RSP;
    static constexpr std::int64_t zero = 0;
    static constexpr std::int64_t frame_size = sizeof(TrampolineFrame);

    static RegisterSet bit_of(ZydisRegister name) noexcept { return register_bit(number_of(name)); }
    static Operand number(std::uint64_t value) noexcept { return static_cast<std::int64_t>(value); }
    static Operand slot_of(ZydisRegister name) noexcept { return {rsp, 8 * number_of(name)}; }

    template <typename Visit>
    static void for_each_register(RegisterSet set, Visit visit) {
        for (int name = ZYDIS_REGISTER_RAX; name <= ZYDIS_REGISTER_R15; ++name)
            if ((set & bit_of(static_cast<ZydisRegister>(name))) != 0)
                visit(static_cast<ZydisRegister>(name));
    }

    RegisterSet output() const noexcept { return write_.output ? register_bit(*write_.output) : 0; }

    /// For the code from here on.
    void set_step(Step step) {
        step.offset = code_.size();
        result_.steps.push_back(step_ = step);
    }

    void set_phase(Phase phase) {
        step_.phase = phase;
        set_step(step_);
    }

    void save(RegisterSet set) {
        for_each_register(set & ~step_.saved, [&](ZydisRegister name) { EMIT(MOV, slot_of(name), name); });
        step_.saved |= set;
        set_step(step_);
    }

    void restore(RegisterSet set) {
        for_each_register(set, [&](ZydisRegister name) { EMIT(MOV, name, slot_of(name)); });
    }

    /// These two change rax.
    void save_flags(const Operand& into) {
        EMIT(LAHF);
        EMIT(SETO, al);
        EMIT(MOV, into, rax);
    }

    void restore_flags(const Operand& from) {
        EMIT(MOV, rax, from);
        EMIT(ADD, al, number(INT8_MAX));  // Overflows if al is 1.
        EMIT(SAHF);
    }

    /// For the next instruction. A process with one thread jumps over the prefix, which is dear.
    void lock_if_threads(ZydisRegister temporary, bool always) {
        const Label unlocked = code_.new_label();
        if (!always) {
            EMIT(MOV, temporary, number(plan_.control));
            EMIT(CMP, FIELD(temporary, PatchControl, has_threads), zero);
            JUMP(JZ, unlocked);
        }
        code_.append(std::array{std::byte{0xf0}});
        code_.bind(unlocked);
    }

    /// Goes on at `found_` with the target in rax, or falls through. Most runs of some instructions write
    /// elsewhere, so this part saves as little as it can.
    void find_target() {
        set_step({});
        EMIT(LEA, rsp, {rsp, -frame_size});
        set_step({.has_frame = true});
        save(bit_of(rax) | bit_of(scratch_));
        const auto& operand = write_.memory.mem;
        if (const auto fixed = write_.fixed_operand())
            EMIT(MOV, scratch_, number(*fixed));
        else
            EMIT(LEA, scratch_, {operand.base, operand.disp.value, 8, operand.index, operand.scale});
        save_flags(LOCAL(flags));
        step_.has_saved_flags = true;
        set_step(step_);

        const Label next = code_.new_label();
        static_assert(offsetof(PatchTarget, next) == 0);
        EMIT(MOV, rax, number(plan_.targets));
        EMIT(MOV, rax, FIELD(rax, PatchTarget, next));
        code_.bind(next);
        EMIT(CMP, scratch_, FIELD(rax, PatchTarget, operand));
        JUMP(JZ, found_);
        EMIT(MOV, rax, FIELD(rax, PatchTarget, next));
        EMIT(TEST, rax, rax);
        JUMP(JNZ, next);
    }

    void run_original() {
        code_.bind(original_);
        restore_flags(LOCAL(flags));
        restore(step_.saved);
        EMIT(LEA, rsp, {rsp, frame_size});
        set_step({});
        if (const auto fixed = write_.fixed_operand())
            code_.append_relative(write_.bytes, write_.decoded.info.raw.disp.offset, *fixed);
        else
            code_.append(write_.bytes);
        set_step({.phase = Phase::after});
        result_.trap_address = code_.here();
        code_.jump_to(result_.site.end);
    }

    /// Turns the count in `entry_` into the address of that entry in the ring.
    void point_at_entry() {
        EMIT(AND, entry_, FIELD(log_, ThreadLog, index_mask));
        EMIT(IMUL, entry_, entry_, number(sizeof(LogEntry)));
        EMIT(ADD, entry_, FIELD(log_, ThreadLog, entries));
    }

    void find_entry() {
        code_.bind(found_);
        save(bit_of(rdx) | bit_of(target_) | bit_of(log_) | bit_of(entry_) | output());
        EMIT(MOV, target_, rax);
        EMIT(MOV, rax, number(plan_.owner));
        EMIT(TEST, {rax, 0, 4}, number(FUTEX_OWNER_DIED));
        JUMP(JNZ, orphaned_);
        EMIT(MOV, scratch_, number(plan_.control));
        EMIT(CMP, FIELD(scratch_, PatchControl, is_off), zero);
        JUMP(JNZ, give_up_);

        // The ABI has the thread pointer point to itself.
        code_.emit(ZYDIS_MNEMONIC_MOV, {rdx, {ZYDIS_REGISTER_NONE, 0}}, ZYDIS_ATTRIB_HAS_SEGMENT_FS);
        EMIT(MOV, rax, number(PatchControl::hash_factor));
        EMIT(IMUL, rax, rdx);
        EMIT(SHR, rax, number(64 - PatchControl::log_bits));
        const Label next = code_.new_label();
        code_.bind(next);
        EMIT(IMUL, log_, rax, number(sizeof(ThreadLog)));
        EMIT(LEA, log_, {scratch_, offsetof(PatchControl, logs), 8, log_});
        EMIT(CMP, FIELD(log_, ThreadLog, thread_pointer), zero);
        JUMP(JZ, give_up_);
        EMIT(INC, eax);
        EMIT(AND, eax, number((1 << PatchControl::log_bits) - 1));
        EMIT(CMP, rdx, FIELD(log_, ThreadLog, thread_pointer));
        JUMP(JNZ, next);

        EMIT(MOV, entry_, FIELD(log_, ThreadLog, head));
        EMIT(CMP, entry_, FIELD(log_, ThreadLog, limit));
        JUMP(JNB, give_up_);
        point_at_entry();
        constexpr std::int64_t prefetch_distance = 1024;
        EMIT(PREFETCHW, {entry_, prefetch_distance, 1});

        // This changes nothing, but faults if the program has taken away its right to write the page.
        EMIT(MOV, rax, FIELD(target_, PatchTarget, probe));
        lock_if_threads(scratch_, false);
        EMIT(OR, {rax, 0, 1}, zero);
        constexpr std::int64_t most_attempts = 64;
        EMIT(MOV, LOCAL(attempts), most_attempts);
    }

    /// Fills in the entry but for its label, and leaves the new word in rdx.
    void run_on_copy() {
        const Operand word_copy(rsp, offsetof(TrampolineFrame, copy), 8, scratch_);
        code_.bind(attempt_);
        EMIT(MOV, scratch_, FIELD(target_, PatchTarget, start));
        EMIT(MOV, rax, FIELD(target_, PatchTarget, word));
        EMIT(MOV, rax, {rax, 0});
        EMIT(MOV, FIELD(entry_, LogEntry, before), rax);
        EMIT(MOV, word_copy, rax);
        EMIT(RDTSC);
        EMIT(MOV, {entry_, offsetof(LogEntry, ticks), 4}, eax);
        EMIT(MOV, {entry_, offsetof(LogEntry, ticks) + 4, 4}, edx);

        if (write_.touches_flags) restore_flags(LOCAL(flags));
        restore(write_.uses & step_.saved);
        code_.append(write_.on_stack(offsetof(TrampolineFrame, copy)));
        for_each_register(output(), [&](ZydisRegister name) { EMIT(MOV, LOCAL(output), name); });
        if (write_.touches_flags) save_flags(LOCAL(output_flags));
        EMIT(MOV, rdx, word_copy);
        EMIT(MOV, FIELD(entry_, LogEntry, after), rdx);
    }

    /// Falls through to `labelled_` for a write that is rejected, or else goes on at `wanted_`.
    void test_filter() {
        if (!plan_.tests_changes && !plan_.tests_intervals) return;
        const Label rejected = code_.new_label();
        if (plan_.tests_changes) {
            EMIT(MOV, rax, FIELD(entry_, LogEntry, before));
            EMIT(XOR, rax, rdx);
            EMIT(TEST, FIELD(target_, PatchTarget, changes), rax);
            JUMP(JZ, rejected);
        }
        if (!plan_.tests_intervals) JUMP(JMP, wanted_);
        if (plan_.tests_intervals) EMIT(AND, rdx, FIELD(target_, PatchTarget, tested));
        for (std::size_t i = 0; plan_.tests_intervals && i < PatchTarget::interval_count; ++i) {
            EMIT(MOV, rax, rdx);
            EMIT(SUB, rax, {target_, static_cast<std::int64_t>(offsetof(PatchTarget, low) + 8 * i)});
            EMIT(CMP, rax, {target_, static_cast<std::int64_t>(offsetof(PatchTarget, span) + 8 * i)});
            JUMP(JBE, wanted_);
        }
        code_.bind(rejected);
        EMIT(MOV, edx, FIELD(target_, PatchTarget, rejected_label));
        JUMP(JMP, labelled_);
    }

    void log_cpu() {
        static const bool tells_cpu = has_rdpid();
        if (!tells_cpu) return EMIT(MOV, FIELD(entry_, LogEntry, cpu), std::int64_t{-1});
        constexpr std::int64_t without_node = 0xfff;
        EMIT(RDPID, rax);
        EMIT(AND, eax, without_node);
        EMIT(MOV, FIELD(entry_, LogEntry, cpu), eax);
    }

    /// Each return address that is recognised gives the rule for the next frame, so nothing is guessed.
    /// Leaves the label in edx.
    void recognise_stack() {
        const ZydisRegister node = scratch_;
        const Label frame = code_.new_label(), has_frame_pointer = code_.new_label();
        const Label search = code_.new_label(), less = code_.new_label();
        code_.bind(wanted_);
        log_cpu();
        EMIT(MOV, node, FIELD(target_, PatchTarget, stacks));
        EMIT(TEST, node, node);
        JUMP(JZ, give_up_);
        EMIT(LEA, rax, {rsp, frame_size});
        EMIT(MOV, LOCAL(frame_pointer), ZYDIS_REGISTER_RBP);

        code_.bind(frame);
        EMIT(MOV, edx, FIELD(node, StackNode, label));
        EMIT(TEST, edx, edx);
        JUMP(JNZ, labelled_);
        EMIT(CMP, FIELD(node, StackNode, from_frame_pointer), zero);
        EMIT(CMOVNZ, rax, LOCAL(frame_pointer));
        EMIT(ADD, rax, FIELD(node, StackNode, cfa_offset));
        EMIT(MOV, rdx, FIELD(node, StackNode, saved_frame_pointer));
        EMIT(TEST, rdx, rdx);
        JUMP(JZ, has_frame_pointer);
        EMIT(MOV, rdx, {rax, 0, 8, rdx});
        EMIT(MOV, LOCAL(frame_pointer), rdx);
        code_.bind(has_frame_pointer);
        EMIT(MOV, rdx, {rax, -8});
        EMIT(MOV, node, FIELD(node, StackNode, callers));

        code_.bind(search);
        EMIT(TEST, node, node);
        JUMP(JZ, give_up_);
        EMIT(CMP, rdx, FIELD(node, StackNode, return_address));
        JUMP(JZ, frame);
        JUMP(JB, less);
        EMIT(MOV, node, FIELD(node, StackNode, greater));
        JUMP(JMP, search);
        code_.bind(less);
        EMIT(MOV, node, FIELD(node, StackNode, less));
        JUMP(JMP, search);
    }

    /// The word is replaced only if it still holds what the instruction was run on.
    void store() {
        code_.bind(labelled_);
        EMIT(MOV, FIELD(entry_, LogEntry, label), edx);
        const Label failed = code_.new_label(), compare = code_.new_label();
        EMIT(MOV, rax, FIELD(entry_, LogEntry, before));
        EMIT(MOV, rdx, FIELD(entry_, LogEntry, after));
        EMIT(MOV, scratch_, FIELD(target_, PatchTarget, alias));
        lock_if_threads(entry_, write_.is_atomic);
        EMIT(CMPXCHG, {scratch_, 0}, rdx);
        set_phase(Phase::compared);
        JUMP(JNZ, failed);

        // The program may have mapped other memory in the page's place. Then the two words differ for good,
        // and the write is yet to be made. Another thread's writes make them differ only for a moment.
        set_phase(Phase::stored);
        constexpr std::int64_t most_comparisons = 4096;
        EMIT(MOV, rax, FIELD(target_, PatchTarget, word));
        EMIT(MOV, entry_, most_comparisons);
        code_.bind(compare);
        EMIT(CMP, rdx, {rax, 0});
        JUMP(JZ, stored_);
        EMIT(MOV, rdx, {scratch_, 0});
        EMIT(DEC, entry_);
        JUMP(JNZ, compare);
        JUMP(JMP, give_up_);

        set_phase(Phase::before);
        code_.bind(failed);
        EMIT(DEC, LOCAL(attempts));
        JUMP(JZ, give_up_);
        EMIT(MOV, entry_, FIELD(log_, ThreadLog, head));
        point_at_entry();
        JUMP(JMP, attempt_);
    }

    void finish() {
        set_phase(Phase::stored);
        code_.bind(stored_);
        EMIT(INC, FIELD(log_, ThreadLog, head));
        set_phase(Phase::logged);
        restore_flags(write_.touches_flags ? LOCAL(output_flags) : LOCAL(flags));
        restore(step_.saved & ~output());
        for_each_register(output(), [&](ZydisRegister name) { EMIT(MOV, name, LOCAL(output)); });
        EMIT(LEA, rsp, {rsp, frame_size});
        set_step({.phase = Phase::after});
        code_.jump_to(result_.site.end);
    }

    /// Trapline has died, and nobody would give a forked child a page of its own. So the first thread to come
    /// here moves a private mapping over the page, unless the program has replaced the page already.
    void make_page_private() {
        constexpr std::int64_t page_size = 4096;
        const Label compare = code_.new_label();
        code_.bind(orphaned_);
        EMIT(MOV, target_, FIELD(target_, PatchTarget, page));
        EMIT(CMP, FIELD(target_, PageAlias, spare), zero);
        JUMP(JZ, give_up_);
        EMIT(MOV, log_, FIELD(target_, PageAlias, page));
        EMIT(MOV, entry_, FIELD(target_, PageAlias, alias));
        EMIT(MOV, eax, page_size);
        code_.bind(compare);
        EMIT(MOV, rdx, {log_, -8, 8, rax});
        EMIT(CMP, rdx, {entry_, -8, 8, rax});
        JUMP(JNZ, give_up_);
        EMIT(SUB, eax, number(8));
        JUMP(JNZ, compare);
        EMIT(XCHG, FIELD(target_, PageAlias, spare), rax);
        EMIT(TEST, rax, rax);
        JUMP(JZ, give_up_);

        constexpr std::array clobbered{ZYDIS_REGISTER_RDI, ZYDIS_REGISTER_RSI, ZYDIS_REGISTER_R10,
                                       ZYDIS_REGISTER_R8,  ZYDIS_REGISTER_RCX, ZYDIS_REGISTER_R11};
        for (const ZydisRegister name : clobbered) EMIT(PUSH, name);
        EMIT(MOV, ZYDIS_REGISTER_R8, log_);
        EMIT(MOV, ZYDIS_REGISTER_RDI, rax);
        EMIT(MOV, ZYDIS_REGISTER_RSI, page_size);
        EMIT(MOV, rdx, page_size);
        EMIT(MOV, ZYDIS_REGISTER_R10, number(MREMAP_MAYMOVE | MREMAP_FIXED));
        EMIT(MOV, eax, number(SYS_mremap));
        EMIT(SYSCALL);
        for (auto name = clobbered.rbegin(); name != clobbered.rend(); ++name) EMIT(POP, *name);
    }

    void give_up(RegisterSet restored_later) {
        code_.bind(give_up_);
        restore(step_.saved & ~restored_later);
        JUMP(JMP, original_);
    }

    const TrampolinePlan& plan_;
    const PlainWrite& write_;
    Assembler code_;
    Trampoline result_;
    Step step_;
    // Four registers that the instruction uses at most for its address.
    ZydisRegister scratch_, target_, log_, entry_;
    const Label found_ = code_.new_label(), attempt_ = code_.new_label(), wanted_ = code_.new_label();
    const Label labelled_ = code_.new_label(), stored_ = code_.new_label(), orphaned_ = code_.new_label();
    const Label give_up_ = code_.new_label(), original_ = code_.new_label();
};

#undef EMIT
#undef JUMP
#undef FIELD
#undef LOCAL

}  // namespace
}  // namespace x86

std::string_view trampoline_obstacle() noexcept {
    return {};
}

std::uint64_t read_ticks() noexcept {
    __builtin_ia32_lfence();
    return __builtin_ia32_rdtsc();
}

std::optional<Trampoline> make_trampoline(const TrampolinePlan& plan, Address address) {
    const auto write = x86::PlainWrite::at(plan.site, plan.code);
    return write ? x86::TrampolineWriter(plan, *write, address).write() : std::nullopt;
}

std::optional<TrampolineExit> exit_from(const Trampoline& trampoline, const Registers& registers,
                                        Memory& stack, const std::function<bool()>& is_aliased) {
    using Phase = Trampoline::Step::Phase;
    constexpr std::uint64_t zero_flag = 0x40;
    const Trampoline::Step& step = *std::prev(std::ranges::upper_bound(
        trampoline.steps, registers.ip() - trampoline.address, {}, &Trampoline::Step::offset));
    TrampolineExit exit{registers};
    exit.owes_entry = (step.phase == Phase::stored ||
                       (step.phase == Phase::compared && (registers.flags & zero_flag) != 0)) &&
                      is_aliased();
    exit.has_written = exit.owes_entry || step.phase >= Phase::logged;
    exit.registers.set_ip(exit.has_written ? trampoline.site.end : trampoline.site.begin);
    if (!step.has_frame) return exit;

    exit.registers.set_sp(registers.sp() + sizeof(x86::TrampolineFrame));
    // The first store to the frame may have overflowed the stack.
    if (step.saved == 0) return exit;
    const auto frame = stack.try_read<x86::TrampolineFrame>(registers.sp());
    if (!frame) return {};
    for (int number = 0; number < std::ssize(frame->saved); ++number)
        if ((step.saved & register_bit(number)) != 0) exit.registers.general[number] = frame->saved[number];
    if (exit.has_written && trampoline.output) exit.registers.general[*trampoline.output] = frame->output;
    const bool has_new_flags = exit.has_written && trampoline.touches_flags;
    if (step.has_saved_flags)
        exit.registers.flags =
            x86::with_saved_flags(registers.flags, has_new_flags ? frame->output_flags : frame->flags);
    return exit;
}

}  // namespace trapline::arch
