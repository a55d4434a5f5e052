// The values that the decoder finds, against those that the processor stored.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "arch/machine.hpp"
#include "support/needs.hpp"

namespace trapline::testing {
namespace {

/// What the decoder must know in every trial. Whatever else it says must be true as well.
enum Known : unsigned { nothing = 0, old_value = 1, new_value = 2, both_values = 3, formula = 4 };

class Values : public ::testing::Test {
protected:
    /// Runs each of `cases`, whose last instruction accesses memory near rdi, with random registers and data.
    void expect(Known known, Access access, const std::vector<std::string>& cases) {
        std::string source;
        for (std::size_t i = 0; i < cases.size(); ++i) {
            std::string text = "; " + cases[i];
            text.insert(text.rfind(';') + 1, fmt::format("last{}:", i));
            source += fmt::format("f_{}: {}; int3\n", i, text);
        }
        const Program program = assemble(source);
        machine_.load(program.bytes);
        Snapshot code(program);
        arch::Decoder decoder(code);
        for (std::size_t i = 0; i < cases.size(); ++i) {
            SCOPED_TRACE(cases[i]);
            int trapped = 0;
            for (int trial = 0; trial < 24 && !HasFailure(); ++trial) {
                Moment start = machine_.random(generator_);
                start.registers.set_ip(program.labels.at(fmt::format("f_{}", i)));
                trapped += check(decoder, start, program.labels.at(fmt::format("last{}", i)), known, access);
            }
            ASSERT_GT(trapped, 0);
        }
    }

    bool with_vectors = true;
    bool with_thread_pointer = true;

private:
    bool check(arch::Decoder& decoder, Moment& start, Address instruction, Known known, Access access) {
        const arch::Slot slot = slot_at(word_address, Access::read_write);
        Execution execution = machine_.run(start, slot);
        EXPECT_TRUE(execution.end) << "it crashed";
        if (execution.traps.empty()) return false;

        Moment& trap = execution.traps.back();
        if (!with_thread_pointer) trap.registers.thread_pointer = 0;
        if (!with_vectors) trap.vectors.clear();
        EXPECT_TRUE(decoder.explain(trap.registers, slot, trap.data, trap.vectors, effect_));
        EXPECT_EQ(effect_.instruction, instruction);
        EXPECT_EQ(effect_.access, access);
        EXPECT_EQ(falsehood_in(effect_, slot, start.data, trap.data), "");
        if (effect_.spurious) return false;
        if (known & old_value) expect_whole(effect_.before);
        if (known & new_value) expect_whole(effect_.after);
        EXPECT_EQ(static_cast<bool>(effect_.update), known == formula);
        return true;
    }

    void expect_whole(const arch::Patch& patch) const {
        const Range touched = effect_.touched.value_or(Range{});
        EXPECT_EQ(patch.address, touched.begin);
        EXPECT_EQ(std::bit_width(patch.known), touched.size());
        EXPECT_EQ(patch.known != arch::x86::low_bits(touched.size()), effect_.sparse);
    }

    Machine machine_;
    std::mt19937_64 generator_{1};
    arch::Effect effect_;
};

std::vector<std::string> in_each_width(const std::vector<std::string>& patterns) {
    std::vector<std::string> cases;
    for (const std::string& pattern : patterns) {
        for (const auto& [width, name] :
             {std::pair{"byte", "bl"}, {"word", "bx"}, {"dword", "ebx"}, {"qword", "rbx"}}) {
            cases.push_back(fmt::format(fmt::runtime(pattern), fmt::format("{} ptr [rdi]", width), name));
        }
    }
    return cases;
}

TEST_F(Values, OfStores) {
    expect(new_value, Access::write, in_each_width({"mov {0}, {1}", "mov {0}, -2"}));
    expect(new_value, Access::write,
           {"mov [rdi+3], ah", "mov [rdi], dh", "mov [rdi], sil", "mov [rdi-3], r15", "mov [rdi+6], r9d",
            "mov [rdi], rdi", "mov [rdi], rsp", "mov [edi], eax", "movnti [rdi], r8", "movbe [rdi], ax",
            "movbe [rdi], rdx", "mov esi, 2; mov [rdi+rsi*8-16], rax", "movabs [cell], rax",
            "mov [rip+f_0+cell-0x10000000], ecx", "mov fs:[-64], rcx", "stosb", "stosq", "std; stosd"});
}

TEST_F(Values, OfEveryCondition) {
    std::vector<std::string> cases;
    for (const char* condition : {"o", "b", "z", "be", "s", "p", "l", "le"}) {
        cases.push_back(fmt::format("set{} [rdi]", condition));
        cases.push_back(fmt::format("setn{} [rdi+7]", condition));
    }
    expect(new_value, Access::write, cases);
}

TEST_F(Values, OfLoads) {
    expect(old_value, Access::read, in_each_width({"mov {1}, {0}"}));
    expect(old_value, Access::read,
           {"mov ch, [rdi]", "movzx eax, byte ptr [rdi]", "movsx r9, word ptr [rdi+7]", "movsxd rax, [rdi]",
            "movbe ecx, [rdi]", "mov rsi, rdi; lodsw", "stc; cmovc rax, [rdi]", "movups xmm3, [rdi-5]",
            "movsd xmm9, [rdi]", "movhps xmm1, [rdi]", "movd xmm2, [rdi]"});
    expect(nothing, Access::read,
           {"cmovz rax, [rdi]", "cmp [rdi], eax", "add rax, [rdi]", "mov rdi, [rdi]", "bt dword ptr [rdi], 3",
            "mov rbx, rdi; xor eax, eax; xlatb", "mov rsi, rdi; add rdi, 64; cmpsq", "scasb",
            "paddd xmm0, [rdi]"});
}

TEST_F(Values, OfTheStack) {
    expect(new_value, Access::write,
           {"lea rsp, [rdi+8]; push rbx", "lea rsp, [rdi+8]; push -5", "lea rsp, [rdi+8]; push rsp",
            "lea rsp, [rdi+8]; push bx", "lea rsp, [rdi+8]; push [rsp]"});
    expect(
        old_value, Access::read,
        {"mov rsp, rdi; pop r12", "mov rbp, rdi; leave", "push [rdi]", "lea rsp, [rdi-16]; push [rsp+16]"});
    expect(nothing, Access::write,
           {"pop [rdi]", "lea rsp, [rdi-16]; pop [rsp+8]", "lea rsp, [rdi+8]; pushfq"});
    expect(nothing, Access::read_write, {"lea rsp, [rdi+8]; push [rsp-8]", "mov rsi, rdi; movsq"});
}

TEST_F(Values, OfExchanges) {
    expect(old_value, Access::read_write, in_each_width({"xchg {0}, {1}", "lock xadd {0}, {1}"}));
    expect(nothing, Access::read_write, {"xchg [rdi], rdi", "xadd [rdi], rdi"});
    expect(both_values, Access::read_write,
           in_each_width({"lock cmpxchg {0}, {1}", "mov rax, [rdi]; lock cmpxchg {0}, {1}"}));
    expect(both_values, Access::read_write,
           {"cmpxchg [rdi], rax", "cmpxchg8b [rdi]", "mov eax, [rdi]; mov edx, [rdi+4]; cmpxchg8b [rdi]",
            "cmpxchg16b [rdi]", "mov rax, [rdi]; mov rdx, [rdi+8]; cmpxchg16b [rdi]"});
}

TEST_F(Values, OfExchangesFromTheCodeBeforeThem) {
    expect(both_values, Access::read_write,
           in_each_width({"mov rbx, -1; lock xadd {0}, {1}", "mov rbx, rsi; xadd {0}, {1}",
                          "xor ebx, ebx; inc rax; xchg {0}, {1}", "movzx ebx, ah; xchg {0}, {1}"}));
    expect(old_value, Access::read_write,
           {"mov rbx, rsi; inc rsi; xadd [rdi], rbx", "mov ebx, 1; add ebx, ecx; xadd [rdi], rbx",
            "jc 1f; mov ebx, 1; 1: nop; xchg [rdi], rbx", "mov bl, 1; xchg [rdi], ebx",
            "mov rbx, rsi; lea rsi, [rdi+64]; cmpsb; dec rdi; xchg [rdi], rbx",
            "lea rax, [rip+1f]; jc 2f; mov ebx, 1; 1: jmp 3f; 2: jmp rax; 3: nop; xchg [rdi], rbx"});
}

TEST_F(Values, OfArithmetic) {
    for (const std::string name : {"add", "sub", "and", "or", "xor"}) {
        expect(formula, Access::read_write, in_each_width({name + " {0}, {1}", "lock " + name + " {0}, -1"}));
    }
    expect(formula, Access::read_write, in_each_width({"inc {0}", "dec {0}", "neg {0}", "not {0}"}));
    expect(nothing, Access::read_write, {"adc [rdi], eax", "sbb [rdi], rax", "rcl byte ptr [rdi], 1"});
}

TEST_F(Values, OfShiftsAndBits) {
    for (const std::string name : {"shl", "shr", "sar", "rol", "ror"}) {
        expect(formula, Access::read_write,
               in_each_width({name + " {0}, 1", "or cl, 8; " + name + " {0}, cl"}));
    }
    expect(formula, Access::read_write,
           {"bts dword ptr [rdi], 37", "lock btr qword ptr [rdi], 63", "and eax, 63; btc [rdi], ax",
            "or eax, -64; lock bts [rdi+8], eax", "and eax, 63; add eax, 128; btr [rdi-16], rax"});
}

TEST_F(Values, OfSseStores) {
    expect(new_value, Access::write,
           {"movups [rdi-9], xmm1", "movaps [rdi], xmm15", "movdqu [rdi], xmm7", "movntdq [rdi], xmm2",
            "movd [rdi], xmm3", "movq [rdi], xmm4", "movss [rdi+4], xmm5", "movsd [rdi], xmm6",
            "movlps [rdi], xmm1", "movhps [rdi], xmm1", "pextrb [rdi], xmm2, 29", "pextrw [rdi], xmm2, 5",
            "pextrd [rdi], xmm2, 3", "pextrq [rdi], xmm2, 1", "extractps [rdi], xmm8, 6"});
    expect(nothing, Access::write, {"movq [rdi], mm0", "fld1; fstp qword ptr [rdi]", "stmxcsr [rdi]"});
}

TEST_F(Values, OfAvxStores) {
    NEEDS_HARDWARE(__builtin_cpu_supports("avx2"), "AVX2");
    expect(new_value, Access::write,
           {"vmovdqu [rdi-20], ymm9", "vzeroupper; vmovups [rdi-16], ymm1", "vextracti128 [rdi], ymm3, 1",
            "vmovhpd [rdi], xmm2", "vmaskmovps [rdi-8], ymm1, ymm2", "vpmaskmovq [rdi-16], ymm4, ymm5"});
    expect(old_value, Access::read, {"vmovdqa ymm1, [rdi]", "vmaskmovpd ymm1, ymm2, [rdi]"});
    expect(nothing, Access::read, {"vmaskmovps ymm1, ymm1, [rdi]"});
}

TEST_F(Values, OfAvx512Stores) {
    NEEDS_HARDWARE(__builtin_cpu_supports("avx512bw"), "AVX-512");
    expect(new_value, Access::write,
           {"vmovdqu64 [rdi-50], zmm3", "vmovdqu64 [rdi], ymm16", "vmovups [rdi], zmm31", "kmovq [rdi], k3",
            "vmovdqu8 [rdi-30]{k1}, zmm17", "vmovdqu16 [rdi]{k7}, ymm2", "vmovapd [rdi]{k2}, zmm5",
            "vmovss [rdi]{k3}, xmm20", "vextracti32x4 [rdi]{k1}, zmm18, 2", "vextractf64x4 [rdi], zmm1, 1",
            "sub rdi, 128; vmovdqa64 [rdi+128], zmm0"});
    expect(old_value, Access::read, {"vmovdqu8 zmm1{k1}{z}, [rdi-8]", "vmovdqu32 ymm20{k2}, [rdi]"});
    expect(nothing, Access::write,
           {"vpcompressd [rdi]{k1}, zmm1", "vpmovdb [rdi]{k1}, zmm1",
            "vpxor xmm1, xmm1, xmm1; kxnorw k1, k1, k1; kshiftrw k1, k1, 15; vpscatterdd [rdi+zmm1*4]{k1}, "
            "zmm2"});
}

TEST_F(Values, OfVectorsFromTheCodeBeforeThem) {
    with_vectors = false;
    expect(new_value, Access::write,
           {"pxor xmm0, xmm0; movups [rdi], xmm0", "pcmpeqd xmm1, xmm1; movq [rdi], xmm1",
            "movq xmm0, rsi; movq xmm1, rdx; punpcklqdq xmm0, xmm1; movups [rdi], xmm0",
            "movd xmm0, esi; pshufd xmm2, xmm0, 0x10; movaps xmm3, xmm2; movups [rdi], xmm3",
            "movd xmm0, esi; punpcklbw xmm0, xmm0; punpcklwd xmm0, xmm0; movq [rdi], xmm0",
            "movq xmm0, rax; pinsrq xmm0, rbx, 1; movhps [rdi], xmm0",
            "mov eax, 7; movd xmm0, eax; inc eax; pinsrd xmm0, ecx, 6; pextrd [rdi], xmm0, 2"});
    expect(nothing, Access::write,
           {"movups [rdi], xmm0", "movq xmm0, rsi; inc rsi; movq [rdi], xmm0",
            "pxor xmm0, xmm1; movups [rdi], xmm0", "pxor xmm0, xmm0; paddd xmm0, xmm1; movups [rdi], xmm0",
            "movq xmm0, [rsp]; movq [rdi], xmm0",
            "fxsave [rsp]; pxor xmm0, xmm0; fxrstor [rsp]; movups [rdi], xmm0",
            "jz 1f; pxor xmm0, xmm0; 1: ; movups [rdi], xmm0"});
}

TEST_F(Values, OfBroadcastsFromTheCodeBeforeThem) {
    NEEDS_HARDWARE(__builtin_cpu_supports("avx2"), "AVX2");
    with_vectors = false;
    expect(new_value, Access::write,
           {"vpxor xmm0, xmm1, xmm1; vmovdqu [rdi], ymm0",
            "vmovd xmm0, esi; vpbroadcastb ymm0, xmm0; vmovdqu [rdi], ymm0",
            "vmovq xmm1, rsi; vpinsrq xmm0, xmm1, rdx, 1; vmovdqu [rdi], ymm0"});
    expect(
        nothing, Access::write,
        {"pxor xmm0, xmm0; vmovdqu [rdi], ymm0", "vpcmpeqd ymm0, ymm0, ymm0; vzeroupper; vmovdqu [rdi], ymm0",
         "vpxor xmm2, xmm2, xmm2; vmaskmovps [rdi], ymm1, ymm2"});
}

TEST_F(Values, OfThreadLocalsWithNoThreadPointer) {
    with_thread_pointer = false;
    expect(new_value, Access::write,
           {"mov fs:[-64], rax", "mov rax, -60; mov fs:[rax], edx", "mov fs:[-57], bl"});
    expect(nothing, Access::write, {"mov fs:[-68], rax", "movups fs:[-72], xmm0"});
}

TEST(Update, RefusesAnOldValueThatTheFlagsContradict) {
    const Program program = assemble("f_main: sub dword ptr [rdi], 1; int3");
    Machine machine;
    machine.load(program.bytes);
    Snapshot code(program);
    Moment trap = machine.run(machine.blank(), slot_at(word_address)).traps.at(0);
    arch::Effect effect;
    ASSERT_TRUE(arch::Decoder(code).explain(trap.registers, slot_at(word_address), trap.data, {}, effect));
    EXPECT_EQ(*effect.text, "sub dword ptr [rdi], 0x1");
    EXPECT_EQ(effect.update.apply(0, 4), 0xffffffff);
    EXPECT_EQ(effect.update.undo(0xffffffff, 4), 0);
    EXPECT_EQ(effect.update.undo(1, 4), std::nullopt);
    EXPECT_EQ(effect.update.apply(1, 4), std::nullopt);
    EXPECT_EQ(effect.update.apply(0x80000100, 4), std::nullopt);
}

}  // namespace
}  // namespace trapline::testing
