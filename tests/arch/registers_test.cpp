#include "arch/registers.hpp"

#include <asm/perf_regs.h>
#include <asm/ptrace.h>
#include <gmock/gmock.h>

#include <bit>
#include <numeric>

#include "arch/machine.hpp"

namespace trapline::testing {
namespace {

TEST(Registers, ComeFromAPerfSampleInTheOrderOfTheMask) {
    std::vector<std::uint64_t> values;
    for (unsigned bit = 0; bit < 64; ++bit) {
        if (arch::perf_register_mask() >> bit & 1) values.push_back(bit);
    }
    const arch::Registers registers = arch::from_perf_sample(values);
    EXPECT_THAT(registers.general,
                ::testing::ElementsAre(PERF_REG_X86_AX, PERF_REG_X86_DX, PERF_REG_X86_CX, PERF_REG_X86_BX,
                                       PERF_REG_X86_SI, PERF_REG_X86_DI, PERF_REG_X86_BP, PERF_REG_X86_SP,
                                       PERF_REG_X86_R8, PERF_REG_X86_R9, PERF_REG_X86_R10, PERF_REG_X86_R11,
                                       PERF_REG_X86_R12, PERF_REG_X86_R13, PERF_REG_X86_R14, PERF_REG_X86_R15,
                                       PERF_REG_X86_IP));
    EXPECT_EQ(registers.flags, PERF_REG_X86_FLAGS);
    EXPECT_EQ(registers.code_segment, PERF_REG_X86_CS);
    EXPECT_EQ(registers.stack_segment, PERF_REG_X86_SS);
}

TEST(Registers, ComeFromPtRegsByTheKernelsLayout) {
    std::array<std::uint64_t, sizeof(pt_regs) / 8> words;
    std::iota(words.begin(), words.end(), 100);
    const auto r = std::bit_cast<pt_regs>(words);
    const arch::Registers expected{{r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10,
                                    r.r11, r.r12, r.r13, r.r14, r.r15, r.rip},
                                   r.eflags,
                                   static_cast<std::uint16_t>(r.cs),
                                   static_cast<std::uint16_t>(r.ss)};
    EXPECT_EQ(arch::from_pt_regs(words), expected);
}

TEST(Registers, AnswerToEachOfTheirNames) {
    arch::Registers registers;
    std::iota(registers.general.begin(), registers.general.end(), 0x1122334455667700);
    for (const auto& [name, value] : arch::named_registers(registers)) {
        EXPECT_EQ(arch::register_named(registers, name), value) << name;
    }
    EXPECT_EQ(arch::register_named(registers, "rdi"), arch::first_argument(registers));
    EXPECT_EQ(arch::register_named(registers, "edi"), 0x55667705);
    EXPECT_EQ(arch::register_named(registers, "r9b"), 0x09);
    EXPECT_EQ(arch::register_named(registers, "ch"), 0x77);
    EXPECT_EQ(arch::register_named(registers, "sp"), registers.sp());
    EXPECT_EQ(arch::register_named(registers, "r16"), std::nullopt);
    EXPECT_EQ(arch::register_named(registers, ""), std::nullopt);
}

TEST(Slots, AreAsFewAsAlignmentAllows) {
    EXPECT_THAT(
        arch::slots_for({3, 16}, Access::write),
        ::testing::ElementsAre(slot_at(3, Access::write, 1), slot_at(4, Access::write, 4), slot_at(8)));
    EXPECT_THAT(arch::slots_for({3, 16}, Access::execute),
                ::testing::ElementsAre(slot_at(3, Access::execute, 1)));
}

}  // namespace
}  // namespace trapline::testing
