// The trampoline for a write to watched memory.
#include <cpuid.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>

#include "arch/x86/plain_write.hpp"
#include "arch/x86/trampoline_writer.hpp"

namespace trapline::arch::x86 {
namespace {

bool has_rdpid() noexcept {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_RDPID) != 0;
}

class WriteWriter : TrampolineWriter {
public:
    WriteWriter(const TrampolinePlan& plan, const WritePlan& job, const PlainWrite& write, Address address)
        : TrampolineWriter(Trampoline::Kind::write, plan, write.decoded, address), job_(job), write_(write) {
        result_.output = write.output;
        result_.touches_flags = write.touches_flags;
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
        code_.bind(original_);
        run_original();
        set_step(at_miss);
        find_entry();
        const Step at_work = step_;
        run_on_copy();
        test_filter();
        code_.bind(wanted_);
        log_cpu();
        EMIT(MOV, scratch_, FIELD(target_, PatchTarget, stacks));
        recognise_stack(scratch_, false, give_up_);
        store();
        count_and_leave();
        set_step(at_work);
        make_page_private();
        give_up(at_miss.saved);
        return finish();
    }

private:
    static constexpr std::size_t writes = offsetof(ThreadLog, writes);

    RegisterSet output() const noexcept { return write_.output ? register_bit(*write_.output) : 0; }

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
        enter(bit_of(rax) | bit_of(scratch_));
        load_address(scratch_, write_.memory);
        save_flags();

        const Label next = code_.new_label();
        static_assert(offsetof(PatchTarget, next) == 0);
        EMIT(MOV, rax, number(job_.targets));
        EMIT(MOV, rax, FIELD(rax, PatchTarget, next));
        code_.bind(next);
        EMIT(CMP, scratch_, FIELD(rax, PatchTarget, operand));
        JUMP(JZ, found_);
        EMIT(MOV, rax, FIELD(rax, PatchTarget, next));
        EMIT(TEST, rax, rax);
        JUMP(JNZ, next);
    }

    void find_entry() {
        code_.bind(found_);
        save(bit_of(rdx) | bit_of(target_) | bit_of(log_) | bit_of(entry_) | output());
        EMIT(MOV, target_, rax);
        jump_if_orphaned(rax, orphaned_);
        find_log(log_, give_up_);
        EMIT(MOV, entry_, FIELD(log_, ThreadLog, writes.head));
        EMIT(CMP, entry_, FIELD(log_, ThreadLog, writes.limit));
        JUMP(JNB, give_up_);
        point_at_entry(entry_, log_, writes);
        constexpr std::int64_t prefetch_distance = 1024;
        EMIT(PREFETCHW, {entry_, prefetch_distance, 1});

        // This changes nothing, but faults if the program has taken away its right to write the page.
        EMIT(MOV, rax, FIELD(target_, PatchTarget, probe));
        lock_if_threads(scratch_, false);
        EMIT(OR, {rax, 0, 1}, zero);
        constexpr std::int64_t most_attempts = 64;
        EMIT(MOV, LOCAL(spare), most_attempts);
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

        if (write_.touches_flags) load_flags(LOCAL(flags));
        restore(write_.uses & step_.saved);
        code_.append(write_.on_stack(offsetof(TrampolineFrame, copy)));
        for (const ZydisRegister name : registers_in(output())) EMIT(MOV, LOCAL(output), name);
        if (write_.touches_flags) store_flags(LOCAL(output_flags));
        EMIT(MOV, rdx, word_copy);
        EMIT(MOV, FIELD(entry_, LogEntry, after), rdx);
    }

    /// Falls through to `labelled_` for a write that is rejected, or else goes on at `wanted_`.
    void test_filter() {
        if (!job_.tests_changes && !job_.tests_intervals) return;
        const Label rejected = code_.new_label();
        if (job_.tests_changes) {
            EMIT(MOV, rax, FIELD(entry_, LogEntry, before));
            EMIT(XOR, rax, rdx);
            EMIT(TEST, FIELD(target_, PatchTarget, changes), rax);
            JUMP(JZ, rejected);
        }
        if (!job_.tests_intervals) JUMP(JMP, wanted_);
        if (job_.tests_intervals) EMIT(AND, rdx, FIELD(target_, PatchTarget, tested));
        for (std::size_t i = 0; job_.tests_intervals && i < PatchTarget::interval_count; ++i) {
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
        set_phase(Phase::owing);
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
        EMIT(DEC, LOCAL(spare));
        JUMP(JZ, give_up_);
        EMIT(MOV, entry_, FIELD(log_, ThreadLog, writes.head));
        point_at_entry(entry_, log_, writes);
        JUMP(JMP, attempt_);
    }

    void count_and_leave() {
        set_phase(Phase::owing);
        code_.bind(stored_);
        EMIT(INC, FIELD(log_, ThreadLog, writes.head));
        set_phase(Phase::done);
        load_flags(write_.touches_flags ? LOCAL(output_flags) : LOCAL(flags));
        restore(step_.saved & ~output());
        for (const ZydisRegister name : registers_in(output())) EMIT(MOV, name, LOCAL(output));
        leave();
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

    const WritePlan& job_;
    const PlainWrite& write_;
    // Four registers that the instruction uses at most for its address.
    ZydisRegister scratch_, target_, log_, entry_;
    const Label found_ = code_.new_label(), attempt_ = code_.new_label(), wanted_ = code_.new_label();
    const Label labelled_ = code_.new_label(), stored_ = code_.new_label(), orphaned_ = code_.new_label();
    const Label give_up_ = code_.new_label(), original_ = code_.new_label();
};

}  // namespace

std::optional<Trampoline> make_trampoline(const TrampolinePlan& plan, const WritePlan& job, Address address) {
    const auto write = PlainWrite::at(plan.site, plan.code);
    return write ? WriteWriter(plan, job, *write, address).write() : std::nullopt;
}

}  // namespace trapline::arch::x86
