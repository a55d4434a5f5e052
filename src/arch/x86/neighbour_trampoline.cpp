// The trampoline for an instruction that faults on a protected page, beside the watched bytes.
#include <algorithm>

#include "arch/displace.hpp"
#include "arch/x86/key_rights.hpp"
#include "arch/x86/trampoline_writer.hpp"

namespace trapline::arch::x86 {
namespace {

/// Its one memory operand. Null unless the instruction can run with the trampoline's frame on the stack.
const ZydisDecodedOperand* operand_off_the_stack(const Decoded& decoded, std::span<const std::byte> code) {
    const auto uses_stack = [](const ZydisDecodedOperand& operand) {
        return operand.type == ZYDIS_OPERAND_TYPE_REGISTER &&
               number_of(operand.reg.value) == Registers::stack_pointer_number;
    };
    const auto operands = decoded.operands();
    const auto memory = std::ranges::find(operands, ZYDIS_OPERAND_TYPE_MEMORY, &ZydisDecodedOperand::type);
    if (displace(code, 0, 0).code.empty() || decoded.info.address_width != 64 ||
        std::ranges::any_of(operands, uses_stack))
        return nullptr;
    const bool is_plain = memory->mem.base != ZYDIS_REGISTER_RSP &&
                          memory->mem.segment != ZYDIS_REGISTER_FS &&
                          memory->mem.segment != ZYDIS_REGISTER_GS;
    return is_plain ? &*memory : nullptr;
}

class NeighbourWriter : TrampolineWriter {
public:
    NeighbourWriter(const TrampolinePlan& plan, const Decoded& decoded, Address address)
        : TrampolineWriter(Trampoline::Kind::neighbour, plan, decoded, address) {}

    std::optional<Trampoline> write(const NeighbourPlan& job, const ZydisDecodedOperand& memory) && {
        enter(used_);
        load_address(rdx, memory);
        save_flags();
        const Label usual_way = out_of_line([this] { run_original(); });
        EMIT(MOV, rax, rdx);
        find_range(rcx, job.ranges);
        EMIT(CMP, rax, FIELD(rcx, ListedRange, first));
        JUMP(JB, usual_way);
        EMIT(ADD, rax, number(memory.size / 8U - 1));
        EMIT(CMP, rax, FIELD(rcx, ListedRange, last));
        JUMP(JNBE, usual_way);

        open_keys(usual_way);
        load_flags(LOCAL(flags));
        restore(used_);
        set_step({.has_frame = true});
        copy_instruction(decoded_);
        set_step({.phase = Phase::done, .has_frame = true});
        close_keys();
        leave();
        return finish();
    }

private:
    static constexpr ZydisRegister rcx = ZYDIS_REGISTER_RCX, ecx = ZYDIS_REGISTER_ECX;

    /// Rights that the program has set itself are left alone.
    void open_keys(Label usual_way) {
        EMIT(XOR, ecx, ecx);
        EMIT(RDPKRU);
        EMIT(MOV, LOCAL(spare), rax);
        EMIT(XOR, eax, number(bits_of(KeyRights::restricted)));
        EMIT(TEST, al, number(our_key_bits));
        JUMP(JNZ, usual_way);
        static_assert(bits_of(KeyRights::open) == 0);
        EMIT(WRPKRU);
    }

    /// None of this changes a flag.
    void close_keys() {
        save(used_);
        EMIT(MOV, rax, LOCAL(spare));
        EMIT(MOV, ecx, zero);
        EMIT(MOV, edx, zero);
        EMIT(WRPKRU);
        restore(used_);
    }

    const RegisterSet used_ = bit_of(rax) | bit_of(rcx) | bit_of(rdx);
};

}  // namespace

std::optional<Trampoline> make_trampoline(const TrampolinePlan& plan, const NeighbourPlan& job,
                                          Address address) {
    const auto decoded = decode(plan.site, plan.code);
    const ZydisDecodedOperand* memory = decoded ? operand_off_the_stack(*decoded, plan.code) : nullptr;
    if (memory == nullptr) return {};
    return NeighbourWriter(plan, *decoded, address).write(job, *memory);
}

}  // namespace trapline::arch::x86
