// Which instruction the decoder blames for real traps.
#include <gmock/gmock.h>

#include "arch/machine.hpp"

namespace trapline::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;

class Blame : public ::testing::Test {
protected:
    /// Runs `source`, and returns for each trap the label of the instruction blamed, or "?" if none is.
    std::vector<std::string> culprits(const std::string& source,
                                      const arch::Slot& slot = slot_at(word_address)) {
        program = assemble(source);
        machine.load(program.bytes);
        code = Snapshot(program);
        execution = machine.run(machine.blank(), slot);
        EXPECT_TRUE(execution.end) << "it crashed";
        return explain_all(slot);
    }

    std::vector<std::string> explain_all(const arch::Slot& slot = slot_at(word_address)) {
        arch::Decoder decoder(code);
        std::vector<std::string> names;
        effects.clear();
        for (Moment& trap : execution.traps) {
            // The perf engine has only the stack.
            const auto stack = trap.data.bytes.begin() + (stack_address - data_address - 256);
            Snapshot only_stack(stack_address - 256, Image(stack, trap.data.bytes.end()));
            arch::Effect& effect = effects.emplace_back();
            const bool found =
                decoder.explain(trap.registers, slot, sees_word ? trap.data : only_stack, {}, effect);
            names.emplace_back(found ? "an unlabelled instruction" : "?");
            for (const auto& [name, address] : program.labels) {
                if (found && address == effect.instruction && !name.starts_with("f_")) names.back() = name;
            }
        }
        return names;
    }

    arch::Repeat repeat(std::size_t trap) const { return effects.at(trap).repeat.value_or(arch::Repeat{}); }

    const arch::Slot reading = slot_at(word_address, Access::read_write);
    const arch::Slot return_address = slot_at(stack_address - 8, Access::read_write);
    Machine machine;
    Program program;
    Snapshot code;
    Execution execution;
    std::vector<arch::Effect> effects;
    bool sees_word = false;
};

TEST_F(Blame, AStoreThatEndsItsFunction) {
    EXPECT_THAT(culprits("f_a: nop; store: mov [rdi], rax; f_b: int3"), ElementsAre("store"));
}

TEST_F(Blame, ALoadThatReplacesItsOwnAddress) {
    EXPECT_THAT(culprits("f_a: load: mov rdi, [rdi]; int3", reading), ElementsAre("load"));
    EXPECT_EQ(effects[0].touched, std::nullopt);
    EXPECT_EQ(effects[0].before.known, 0);
}

TEST_F(Blame, NothingIfTheOperandIsElsewhere) {
    culprits("f_a: mov [rdi], rax; int3");
    EXPECT_THAT(explain_all(slot_at(word_address + 8)), ElementsAre("?"));
}

TEST_F(Blame, ACallThroughMemoryAndNotWhatLiesBeforeItsTarget) {
    EXPECT_THAT(culprits(R"(f_a: lea rax, [rip+f_c]; store: mov [rdi], rax; dispatch: call [rdi]; int3
                            f_b: mov rax, [rax]
                            f_c: load: mov rax, [rdi]; ret)",
                         reading),
                ElementsAre("store", "dispatch", "load"));
    EXPECT_EQ(effects[1].sp_before_jump, stack_address);
    EXPECT_EQ(number_in(effects[1].before), program.labels["f_c"]);
    EXPECT_EQ(effects[2].sp_before_jump, std::nullopt);
}

TEST_F(Blame, TheCallAndTheReturnThatUseAReturnAddress) {
    for (const std::string call : {"call f_b", "call rax", "call [rdi]", "call [rsp+8]"}) {
        const auto names =
            culprits("f_a: lea rax, [rip+f_b]; mov [rdi], rax; mov [rsp+8], rax; enter: " + call +
                         "; back: int3\n f_b: change: or qword ptr [rsp], 0; jmp f_c\n f_c: exit: ret",
                     return_address);
        EXPECT_THAT(names, ElementsAre("enter", "change", call == "call f_b" ? "exit" : "?")) << call;
        EXPECT_EQ(effects[0].access, Access::write);
        EXPECT_EQ(number_in(effects[0].after), program.labels["back"]);
    }
}

TEST_F(Blame, NoReturnIfThereAreSeveral) {
    EXPECT_THAT(culprits("f_a: enter: call f_b; int3; f_b: jz 1f; ret; 1: ret", return_address),
                ElementsAre("enter", "?"));
}

TEST_F(Blame, AJumpThroughATable) {
    const std::string source = R"(f_a: lea rax, [rip+1f]; store: mov [rdi], rax; dispatch: jmp [rdi+rcx*8]
                                  mov rsi, [rsi]; 1: int3)";
    // Without the table's entry, the load before the target fits as well as the jump does.
    EXPECT_THAT(culprits(source, reading), ElementsAre("store", "?"));
    sees_word = true;
    EXPECT_THAT(culprits(source, reading), ElementsAre("store", "dispatch"));
    EXPECT_EQ(effects[1].sp_before_jump, stack_address);
}

TEST_F(Blame, ATailCallThroughMemory) {
    EXPECT_THAT(culprits(R"(f_a: lea rax, [rip+f_c]; store: mov [rdi], rax; call stub; int3
                            f_stubs: jmp [cell+8]; stub: jmp [cell]; jmp [cell+16]
                            f_c: ret)",
                         reading),
                ElementsAre("store", "stub"));
    EXPECT_EQ(effects[1].sp_before_jump, stack_address - 8);
}

TEST_F(Blame, NoJumpIfSeveralFit) {
    sees_word = true;
    EXPECT_THAT(
        culprits("f_a: lea rax, [rip+2f]; store: mov [rdi], rax; jz 1f; jmp [rdi]; 1: jmp [rdi]; 2: int3",
                 reading),
        ElementsAre("store", "?"));
}

TEST_F(Blame, ARepeatForEachOfItsTraps) {
    for (const int size : {8, 9, 200, 1500}) {
        const std::string count = std::to_string(size);
        EXPECT_THAT(culprits("f_a: mov al, 0x11; mov ecx, " + count + "; fill: rep stosb; int3"),
                    Each("fill"));
        ASSERT_THAT(effects, Not(IsEmpty()));
        for (std::size_t i = 0; i < effects.size(); ++i) {
            EXPECT_EQ(repeat(i).start, word_address);
            EXPECT_EQ(repeat(i).limit, word_address + size);
            EXPECT_EQ(repeat(i).position, execution.traps[i].registers.general[arch::x86::rdi]);
            EXPECT_EQ(repeat(i).finished, repeat(i).position == repeat(i).limit);
            EXPECT_EQ(repeat(i).fill, 0x11);
        }
    }
}

TEST_F(Blame, ARepeatThatRunsDownwards) {
    EXPECT_THAT(culprits("f_a: add rdi, 16; mov rdx, rdi; add ecx, 5; std; fill: rep stosq; int3"),
                ElementsAre("fill"));
    EXPECT_TRUE(repeat(0).downwards);
    EXPECT_EQ(repeat(0).start, word_address + 24);
    EXPECT_LE(repeat(0).position, word_address);
    EXPECT_EQ(repeat(0).limit, word_address - 16);
}

TEST_F(Blame, TheSideOfACopyThatTouchedTheSlot) {
    EXPECT_THAT(culprits("f_a: mov rsi, rdi; add rdi, 64; add ecx, 8; copy: rep movsq; int3", reading),
                ElementsAre("copy"));
    EXPECT_EQ(effects[0].access, Access::read);
    EXPECT_EQ(repeat(0).limit, word_address + 64);
    EXPECT_THAT(culprits("f_a: lea rsi, [rdi+64]; add ecx, 8; copy: rep movsq; int3", reading),
                ElementsAre("copy"));
    EXPECT_EQ(effects[0].access, Access::write);
    EXPECT_EQ(repeat(0).fill, std::nullopt);
}

TEST_F(Blame, ASearchThatEndsEarly) {
    EXPECT_THAT(culprits("f_a: dec rcx; search: repne scasb; int3", reading), ElementsAre("search"));
    EXPECT_TRUE(repeat(0).finished);
}

TEST_F(Blame, AStoreBeforeARepeatThatHasNotBegun) {
    EXPECT_THAT(culprits("f_a: add ecx, 4; store: mov [rdi], rax; fill: rep stosq; int3"),
                ElementsAre("store", "fill"));
}

TEST_F(Blame, AStoreOrTheRepeatAfterItByTheCount) {
    EXPECT_THAT(culprits("f_a: add rdi, 8; mov ecx, 4; store: mov [rdi-8], rax; rep stosq; int3"),
                ElementsAre("store"));
    EXPECT_THAT(culprits("f_a: mov ecx, 4; mov [rdi-8], rax; fill: rep stosq; int3"), ElementsAre("fill"));
}

TEST_F(Blame, NeitherAStoreNorTheRepeatAfterItIfBothFit) {
    EXPECT_THAT(culprits("f_a: add rdi, 8; add ecx, 4; mov [rdi-8], rax; rep stosq; int3"), ElementsAre("?"));
}

TEST_F(Blame, InCodeWithNoKnownFunctions) {
    // The store's last two bytes are `mov [rdi], eax`, which fits just as well.
    EXPECT_THAT(culprits("store: mov [rdi], rax; int3"), ElementsAre("store"));
    EXPECT_THAT(culprits(".rept 30; add rax, 0x48; .endr; store: mov [rdi], eax; int3"),
                ElementsAre("store"));
    EXPECT_EQ(effects[0].touched, (Range{word_address, word_address + 4}));
}

TEST_F(Blame, NothingIfTooFewBytesAreKnownToTellWhereItStarts) {
    culprits("nop; mov [rdi], rax; int3");
    code.bytes.erase(code.bytes.begin());
    ++code.address;
    EXPECT_THAT(explain_all(), ElementsAre("?"));
}

TEST_F(Blame, PastDataInAFunction) {
    EXPECT_THAT(
        culprits("f_a: jmp 1f; .byte 6, 6, 6; 1: .rept 20; inc rax; .endr; store: mov [rdi], rax; int3"),
        ElementsAre("store"));
}

TEST_F(Blame, TheKernelsCopyFromAFewBytesAroundIt) {
    program = assemble(
        "endbr64; push rbp; mov rbp, rsp; push rbx; xor ebx, ebx; mov rcx, rdx; mov rax, rdi;"
        "add rax, rdx; jc 1f; stac; copy: rep movsb; 1: clac; ret");
    constexpr Address moved = 0xffffffff81000005 - code_address;
    code = Snapshot(code_address + moved, program.bytes);
    Moment trap = machine.blank();
    trap.registers.general[arch::x86::rdi] = word_address + 8;
    trap.registers.general[arch::x86::rsi] = 0xffff888000001008;
    trap.registers.set_ip(program.labels["copy"] + 2 + moved);
    arch::Effect effect;
    ASSERT_TRUE(arch::Decoder(code).explain(trap.registers, reading, trap.data, {}, effect));
    EXPECT_EQ(*effect.text, "rep movsb");
    EXPECT_EQ(effect.access, Access::write);
}

TEST_F(Blame, NoAccessOnACacheFlush) {
    // Whether it traps at all depends on the processor, so the trap is made up from the end of the run.
    culprits("f_a: flush: clflush [rdi+16]; int3");
    execution.traps = {execution.end.value_or(Moment{})};
    EXPECT_THAT(explain_all(), ElementsAre("flush"));
    EXPECT_TRUE(effects[0].spurious);
}

TEST_F(Blame, CodeThatHasChanged) {
    culprits("nop; mov [rdi], rax; int3");
    code.changes = true;
    arch::Decoder decoder(code);
    Moment& trap = execution.traps.at(0);
    arch::Effect effect;
    ASSERT_TRUE(decoder.explain(trap.registers, reading, trap.data, {}, effect));
    EXPECT_EQ(*effect.text, "mov qword ptr [rdi], rax");
    code.bytes = assemble("nop; mov rbx, [rdi]; int3").bytes;
    ASSERT_TRUE(decoder.explain(trap.registers, reading, trap.data, {}, effect));
    EXPECT_EQ(*effect.text, "mov rbx, qword ptr [rdi]");
}

TEST_F(Blame, WithoutReadingTheCodeAgain) {
    culprits("f_a: mov [rdi], rax; int3");
    arch::Decoder decoder(code);
    Moment& trap = execution.traps.at(0);
    arch::Effect effect;
    ASSERT_TRUE(decoder.explain(trap.registers, reading, trap.data, {}, effect));
    code.read_count = 0;
    ASSERT_TRUE(decoder.explain(trap.registers, reading, trap.data, {}, effect));
    EXPECT_EQ(code.read_count, 0);
}

TEST_F(Blame, TheInstructionAtAnExecuteSlot) {
    code = Snapshot(assemble("f_a: push rbp"));
    Moment trap = machine.blank();
    arch::Decoder decoder(code);
    arch::Effect effect;
    ASSERT_TRUE(
        decoder.explain(trap.registers, slot_at(code_address, Access::execute, 1), trap.data, {}, effect));
    EXPECT_EQ(effect.access, Access::execute);
    EXPECT_EQ(*effect.text, "push rbp");
    EXPECT_EQ(decoder.text_at(code_address), effect.text);
    EXPECT_EQ(decoder.text_at(code_address + 1), nullptr);
}

}  // namespace
}  // namespace trapline::testing
