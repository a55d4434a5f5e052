// The trampoline that stands in for a breakpoint. It first decides, with no effect that lasts, and only then
// logs. A thread that is moved back to the instruction therefore does no harm by coming again.
#include <algorithm>
#include <bit>

#include "arch/x86/trampoline_writer.hpp"

namespace trapline::arch::x86 {
namespace {

bool has_odd_size(const arch::Operand& operand) {
    return std::ranges::any_of(operand.loads,
                               [](const auto& load) { return !std::has_single_bit(load.size); });
}

ZydisMnemonic jump_for(const Comparison& comparison) {
    constexpr std::array if_signed{ZYDIS_MNEMONIC_JL,  ZYDIS_MNEMONIC_JLE, ZYDIS_MNEMONIC_JNLE,
                                   ZYDIS_MNEMONIC_JNL, ZYDIS_MNEMONIC_JZ,  ZYDIS_MNEMONIC_JNZ};
    constexpr std::array if_not{ZYDIS_MNEMONIC_JB,  ZYDIS_MNEMONIC_JBE, ZYDIS_MNEMONIC_JNBE,
                                ZYDIS_MNEMONIC_JNB, ZYDIS_MNEMONIC_JZ,  ZYDIS_MNEMONIC_JNZ};
    return (comparison.is_signed ? if_signed : if_not).at(static_cast<std::size_t>(comparison.relation));
}

class HookWriter : TrampolineWriter {
public:
    HookWriter(const TrampolinePlan& plan, const HookPlan& job, const Decoded& decoded, Address address)
        : TrampolineWriter(Trampoline::Kind::hook, plan, decoded, address), job_(job) {
        for (const Hook& hook : job.hooks) {
            if (hook.is_return) returns_.push_back(&hook);
            if (hook.needs_stack()) entries_.push_back(&hook);
        }
    }

    std::optional<Trampoline> write() && {
        const auto logs = [](const Hook* hook) { return hook->allocator.has_value(); };
        if ((!returns_.empty() && !entries_.empty()) || std::ranges::count_if(returns_, logs) > 1) return {};
        const auto uses_list = [](const Hook& hook) { return hook.wanted.pointer.has_value(); };
        const bool has_log = !returns_.empty() || !entries_.empty();
        enter(bit_of(rax) | bit_of(rdx) | (has_log ? bit_of(log) : 0) |
              (has_log || std::ranges::any_of(job_.hooks, uses_list) ? bit_of(work) : 0));
        // No flag has a meaning where an allocator is entered, or has returned.
        if (!std::ranges::all_of(job_.hooks, [](const Hook& hook) { return hook.allocator.has_value(); }))
            save_flags();
        wanted_ = out_of_line([this] { go_to_stop_code(); });

        for (const Hook& hook : job_.hooks)
            if (!hook.is_return) stop_if_wanted(hook);
        if (!entries_.empty()) begin_call();
        if (!returns_.empty()) end_call();
        code_.bind(go_on_);
        go_on_address_ = code_.here();
        run_original();
        return finish();
    }

private:
    using Event = CallTag::Event;

    static constexpr ZydisRegister log = ZYDIS_REGISTER_R10, work = ZYDIS_REGISTER_R11;
    static constexpr std::size_t calls = offsetof(ThreadLog, calls);

    static std::size_t open_call(const Hook& hook) noexcept {
        return offsetof(ThreadLog, open) + hook.call_index() * sizeof(OpenCall);
    }

    void go_to_stop_code() {
        jump_if_orphaned(rax, go_on_);
        EMIT(MOV, rax, number(go_on_address_));
        EMIT(MOV, rdx, number(job_.stop_code));
        EMIT(JMP, rdx);
    }

    /// What the program has in that register.
    void load(ZydisRegister into, int index) {
        if (index == Registers::instruction_pointer_number) return EMIT(MOV, into, number(plan_.site));
        if (index == Registers::stack_pointer_number) return EMIT(LEA, into, {rsp, frame_size});
        const ZydisRegister name = registers_in(register_bit(index)).at(0);
        EMIT(MOV, into, (step_.saved & bit_of(name)) != 0 ? slot_of(name) : Operand(name));
    }

    /// At a return: the address of the block that the call was about.
    void load_block(ZydisRegister into, const Hook& hook) {
        hook.allocator->measures ? EMIT(MOV, into, FIELD_AT(log, open_call(hook), OpenCall, size))
                                 : load(into, *hook.wanted.pointer);
    }

    void load_size_of_block(ZydisRegister into, const Hook& hook) {
        hook.allocator->measures ? load(into, *hook.wanted.pointer)
                                 : EMIT(MOV, into, FIELD_AT(log, open_call(hook), OpenCall, size));
    }

    /// `value` as an operand. It may be put in rdx.
    Operand constant(std::uint64_t value) {
        if (static_cast<std::int64_t>(value) == static_cast<std::int32_t>(value)) return number(value);
        EMIT(MOV, rdx, number(value));
        return rdx;
    }

    // Deciding

    /// Into rax. Changes rdx.
    void load_operand(const arch::Operand& operand, bool extends_sign, Label unknown) {
        // Nobody would be there to take a fault away.
        if (!operand.loads.empty()) jump_if_orphaned(rax, go_on_);
        operand.base ? load(rax, *operand.base) : EMIT(XOR, eax, eax);
        for (bool is_pointer = operand.base.has_value(); const auto& [offset, size] : operand.loads) {
            if (std::exchange(is_pointer, true)) {
                EMIT(TEST, rax, rax);
                JUMP(JZ, unknown);
            }
            if (offset != 0) EMIT(ADD, rax, constant(offset));
            const Operand memory(rax, 0, static_cast<std::uint16_t>(size));
            size < 4 ? EMIT(MOVZX, eax, memory) : EMIT(MOV, size == 4 ? eax : rax, memory);
        }
        if (operand.bits == 64) return;
        EMIT(SHL, rax, number(64 - operand.shift - operand.bits));
        code_.emit(extends_sign ? ZYDIS_MNEMONIC_SAR : ZYDIS_MNEMONIC_SHR, {rax, number(64 - operand.bits)});
    }

    /// Falls through if the test fails.
    void jump_unless_it_fails(const OperandTest& test, Label label) {
        if (test.any_operand(has_odd_size)) return JUMP(JMP, label);
        for (const OperandTest& other : test.or_else) jump_unless_it_fails(other, label);
        if (const auto& comparison = test.comparison) {
            load_operand(comparison->other, comparison->extends_sign_of_other, label);
            EMIT(MOV, LOCAL(spare), rax);
            load_operand(test.operand, comparison->extends_sign, label);
            EMIT(CMP, rax, LOCAL(spare));
            return code_.jump(jump_for(*comparison), label);
        }
        load_operand(test.operand, false, label);
        for (std::uint64_t taken = 0; const auto& [low, high] : test.intervals) {
            EMIT(SUB, rax, constant(low - std::exchange(taken, low)));
            EMIT(CMP, rax, constant(high - low));
            JUMP(JBE, label);
        }
    }

    /// Falls through if any of them fails, and goes on at `declined` if that is not the first.
    void stop_unless_one_fails(std::span<const OperandTest> tests, Label declined) {
        if (tests.empty()) return JUMP(JMP, wanted_);
        jump_unless_it_fails(tests.front(), out_of_line([=, this] {
                                 stop_unless_one_fails(tests.subspan(1), declined);
                                 JUMP(JMP, declined);
                             }));
    }

    void stop_if_wanted(const Hook& hook) {
        if (hook.wanted.precondition) {
            const Label declined = code_.new_label();
            stop_unless_one_fails(*hook.wanted.precondition, declined);
            code_.bind(declined);
        }
        if (!hook.wanted.pointer) return;
        const bool has_block = hook.is_return && hook.allocator;
        has_block ? load_block(rax, hook) : load(rax, *hook.wanted.pointer);
        find_range(work, job_.ranges.at(static_cast<std::size_t>(hook.owner)));
        if (has_block) {
            // The block's last byte. One of no bytes has an address all the same.
            load_size_of_block(rdx, hook);
            EMIT(CMP, rdx, number(1));
            EMIT(ADC, rax, std::int64_t{-1});
            EMIT(ADD, rax, rdx);
        }
        EMIT(CMP, rax, FIELD(work, ListedRange, first));
        JUMP(JNB, wanted_);
    }

    void stop_if_ring_is_full() {
        EMIT(MOV, rax, FIELD_AT(log, calls, Ring, head));
        EMIT(CMP, rax, FIELD_AT(log, calls, Ring, limit));
        JUMP(JNB, wanted_);
    }

    void stop_if_in_a_call(const Hook& hook) {
        const std::size_t open = open_call(hook);
        EMIT(CMP, FIELD_AT(log, open, OpenCall, frame), zero);
        if (entries_.size() != 1 || !hook.allocator || hook.wanted.pointer) return JUMP(JNZ, wanted_);
        // One allocator may jump to another. `realloc` does so to `malloc` when it is given no block, which
        // is still the same call. In another layer, as from `new[]` to `new`, it is the second that counts.
        const Label is_new_call = code_.new_label();
        JUMP(JNZ, out_of_line([this, open, is_new_call, layer = hook.allocator->layer] {
                 EMIT(LEA, rax, {rsp, frame_size + call_stack_size});
                 EMIT(CMP, rax, FIELD_AT(log, open, OpenCall, frame));
                 JUMP(JNZ, wanted_);
                 if (layer != 0)
                     EMIT(CMP, FIELD_AT(log, open, OpenCall, tag.layer), number(layer));
                 else
                     EMIT(CMP, FIELD_AT(log, open, OpenCall, tag.event),
                          static_cast<std::int64_t>(Event::allocated_by_realloc));
                 JUMP(JZ, layer != 0 ? is_new_call : go_on_);
                 JUMP(JMP, wanted_);
             }));
        code_.bind(is_new_call);
    }

    // Logging

    /// Leaves the address of the next entry in `work`, and fills in its time. Changes rax and rdx.
    void begin_entry() {
        constexpr std::int64_t prefetch_distance = 1024;
        const Label has_ticks = code_.new_label();
        EMIT(MOV, work, FIELD_AT(log, calls, Ring, head));
        point_at_entry(work, log, calls);
        EMIT(PREFETCHW, {work, prefetch_distance, 1});
        EMIT(MOV, rax, FIELD(log, ThreadLog, recent_ticks));
        EMIT(TEST, rax, rax);
        JUMP(JZ, out_of_line([=, this] {
                 // A block's allocation must not seem earlier than another thread's release of it.
                 EMIT(LFENCE);
                 EMIT(RDTSC);
                 EMIT(SHL, rdx, number(32));
                 EMIT(OR, rax, rdx);
                 JUMP(JMP, has_ticks);
             }));
        code_.bind(has_ticks);
        EMIT(MOV, FIELD(work, CallEntry, ticks), rax);
    }

    /// The label is in rdx, and stays there.
    void store_tag(const Operand& into, const Hook& hook, Event event) {
        const CallTag tag{.layer = hook.allocator ? hook.allocator->layer : std::uint16_t{0}, .event = event};
        EMIT(MOV, rax, number(std::bit_cast<std::uint64_t>(tag)));
        EMIT(OR, rax, rdx);
        EMIT(MOV, into, rax);
    }

    /// All of the open call but its frame, without which the rest counts for nothing.
    void prepare_open_call(const Hook& hook) {
        const std::size_t open = open_call(hook);
        const bool reallocates = hook.allocator && hook.wanted.pointer;
        const bool measures = hook.allocator && hook.allocator->measures;
        store_tag(FIELD_AT(log, open, OpenCall, tag), hook,
                  reallocates ? Event::allocated_by_realloc
                  : measures  ? Event::measured
                              : Event::allocated);
        if (!hook.allocator) return;
        const Hook::Allocator& allocator = *hook.allocator;
        allocator.size ? load(rax, *allocator.size) : EMIT(MOV, rax, number(allocator.fixed_size));
        if (allocator.count) {
            load(work, *allocator.count);
            EMIT(IMUL, rax, work);
        }
        EMIT(MOV, FIELD_AT(log, open, OpenCall, size), rax);
    }

    void log_given_block(const Hook& hook) {
        const Label done = code_.new_label();
        if (hook.at_return || entries_.size() != 1) jump_if_given_null(hook, done);
        store_tag(LOCAL(spare), hook, hook.at_return ? Event::reallocating : Event::released);
        begin_entry();
        EMIT(MOV, rax, LOCAL(spare));
        EMIT(MOV, FIELD(work, CallEntry, tag), rax);
        load(rax, *hook.wanted.pointer);
        EMIT(MOV, FIELD(work, CallEntry, pointer), rax);
        if (hook.allocator->has_header) EMIT(MOV, rax, {rax, -8});
        EMIT(MOV, FIELD(work, CallEntry, size), rax);
        EMIT(INC, FIELD_AT(log, calls, Ring, head));
        if (hook.at_return)
            EMIT(MOV, FIELD_AT(log, open_call(hook), OpenCall, tag.event),
                 static_cast<std::int64_t>(Event::reallocated));
        code_.bind(done);
    }

    void jump_if_given_null(const Hook& hook, Label label) {
        load(rax, *hook.wanted.pointer);
        EMIT(TEST, rax, rax);
        JUMP(JZ, label);
    }

    void begin_call() {
        const auto is_given_block = [](const Hook* hook) { return hook->allocator && hook->wanted.pointer; };
        if (entries_.size() == 1 && !entries_.front()->at_return)
            jump_if_given_null(*entries_.front(), go_on_);
        find_log(log, wanted_);
        for (const Hook* hook : entries_) stop_if_in_a_call(*hook);
        if (std::ranges::any_of(entries_, is_given_block)) stop_if_ring_is_full();
        EMIT(MOV, work, number(job_.stacks));
        EMIT(MOV, work, {work, 0});
        recognise_stack(work, true, wanted_);

        for (const Hook* hook : entries_)
            if (hook->at_return) prepare_open_call(*hook);
        for (const Hook* hook : entries_)
            if (is_given_block(hook)) log_given_block(*hook);
        for (const Hook* hook : entries_) {
            if (!hook->at_return) continue;
            EMIT(LEA, rax, {rsp, frame_size + call_stack_size});
            EMIT(MOV, FIELD_AT(log, open_call(*hook), OpenCall, frame), rax);
        }
    }

    void end_call() {
        find_log(log, wanted_);
        // Other ways than a return may lead here.
        EMIT(XOR, eax, eax);
        for (const Hook* hook : returns_) EMIT(OR, rax, FIELD_AT(log, open_call(*hook), OpenCall, frame));
        JUMP(JZ, go_on_);
        for (const Hook* hook : returns_) {
            EMIT(LEA, rax, {rsp, frame_size});
            EMIT(CMP, rax, FIELD_AT(log, open_call(*hook), OpenCall, frame));
            JUMP(JNZ, wanted_);
            stop_if_wanted(*hook);
            if (hook->allocator) stop_if_ring_is_full();
        }
        for (const Hook* hook : returns_)
            hook->allocator ? log_block(*hook)
                            : EMIT(MOV, FIELD_AT(log, open_call(*hook), OpenCall, frame), zero);
    }

    void log_block(const Hook& hook) {
        const std::size_t open = open_call(hook);
        begin_entry();
        load_block(rax, hook);
        EMIT(MOV, FIELD(work, CallEntry, pointer), rax);
        load_size_of_block(rax, hook);
        EMIT(MOV, FIELD(work, CallEntry, size), rax);
        EMIT(MOV, rax, FIELD_AT(log, open, OpenCall, tag));
        EMIT(MOV, FIELD(work, CallEntry, tag), rax);
        EMIT(MOV, FIELD_AT(log, open, OpenCall, frame), zero);
        set_phase(Phase::owing);
        EMIT(INC, FIELD_AT(log, calls, Ring, head));
        set_phase(Phase::before);
    }

    const HookPlan& job_;
    std::vector<const Hook*> entries_;  ///< Those that open a call, or log one.
    std::vector<const Hook*> returns_;
    const Label go_on_ = code_.new_label();
    Label wanted_{};
    Address go_on_address_ = 0;
};

}  // namespace

std::optional<Trampoline> make_trampoline(const TrampolinePlan& plan, const HookPlan& job, Address address) {
    const auto decoded = decode(plan.site, plan.code);
    if (!decoded || !can_run_elsewhere(*decoded)) return {};
    return HookWriter(plan, job, *decoded, address).write();
}

}  // namespace trapline::arch::x86
