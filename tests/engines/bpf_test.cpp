// What only the bpf engine can do: reading memory at the trap, and filtering in the kernel.
#include "engines/rig.hpp"

namespace trapline::testing {
namespace {

using ::testing::ElementsAre;

class Bpf : public ::testing::Test {
protected:
    void SetUp() override {
        OPEN_OR_SKIP(rig, "bpf");
        rig.cover({rig.slot(0)});
    }

    /// Sets the filter on word 0, and stores `rejected` there until the kernel trusts the thread to be alone.
    void settle(engines::Filter filter, int rejected) {
        filter.slot = rig.word(0);
        rig.engine->filter({&filter, 1});
        wait_for([&] { return delivered({rejected}).empty(); }, "a trap to be skipped");
    }

    std::vector<std::uint64_t> delivered(const std::vector<int>& values) {
        for (const int value : values) rig.ask("store 0 " + std::to_string(value));
        return rig.harvest().stored();
    }

    Rig rig;
};

TEST_F(Bpf, ReadsTheWholeWordAndTheThreadsName) {
    rig.cover({{{rig.word(0) + 2, rig.word(0) + 4}, Access::write}});
    rig.ask("rename");
    rig.ask("store 0 81985529216486895");
    const KeptTrap kept = rig.harvest().traps.at(0);
    EXPECT_EQ(kept.trap.slot, rig.word(0) + 2);
    EXPECT_EQ(kept.trap.word, 0x0123456789abcdef);
    EXPECT_EQ(kept.trap.previous_word, std::nullopt);
    EXPECT_EQ(kept.comm, "renamed");
    EXPECT_EQ(kept.stack.begin, kept.trap.registers.sp() - arch::red_zone_size);
}

TEST_F(Bpf, AThreadsStackIsCopiedUpToItsControlBlock) {
    const Address thread_pointer = rig.ask("thread-pointer");
    const KeptTrap kept = rig.harvest().traps.at(0);
    EXPECT_EQ(kept.trap.registers.thread_pointer, thread_pointer);
    EXPECT_EQ(kept.stack.end, thread_pointer);
}

TEST_F(Bpf, TheCopyGoesOnAboveUntouchedPages) {
    const Address mark = rig.ask("deep 60000");
    EXPECT_EQ(rig.harvest().traps.at(0).stack_word(mark), 0x5ca1ab1e);
    rig.ask("deep 100000");
    EXPECT_LE(rig.harvest().traps.at(0).stack.size(), 64 << 10);
}

TEST_F(Bpf, CapturesTheExtrasThatAreReadable) {
    const std::vector<Range> extras{{rig.word(1), rig.word(1) + 3}, {8, 16}, {rig.word(2), rig.word(2) + 1}};
    ASSERT_TRUE(rig.engine->capture(extras));
    rig.ask("store 1 197121");
    rig.ask("store 2 4");
    rig.ask("store 0 1");
    rig.ask("store 2 5");
    using ::testing::Pair;
    EXPECT_THAT(rig.harvest().traps.at(0).extras,
                ElementsAre(Pair(rig.word(1), ElementsAre(std::byte{1}, std::byte{2}, std::byte{3})),
                            Pair(rig.word(2), ElementsAre(std::byte{4}))));
    EXPECT_FALSE(rig.engine->capture(std::vector<Range>(17, extras[0])));
    EXPECT_FALSE(rig.engine->capture(std::vector<Range>{{0, 257}}));
}

TEST_F(Bpf, SkipsStoresThatLeaveTheFieldUnchanged) {
    settle({.shift = 4, .mask = 0xf, .changes_only = true}, 0x10);
    EXPECT_THAT(delivered({0x11, 0x21, 0x122, 0x32, 0x32}), ElementsAre(0x21, 0x32));
}

TEST_F(Bpf, SkipsValuesOutsideTheIntervalsAndStillKnowsThem) {
    settle({.mask = UINT64_MAX, .intervals = {{10, 12}, {UINT64_MAX - 1, 1}}}, 5);
    EXPECT_THAT(delivered({9, 10, 12, 13, -3, -2, 0, 1, 2}), ElementsAre(10, 12, UINT64_MAX - 1, 0, 1));
    EXPECT_EQ(rig.engine->last_word(rig.puppet.pid(), rig.word(0)), 2);
    rig.ask("store 0 11");
    EXPECT_EQ(rig.harvest().traps.at(0).trap.previous_word, 2);
    EXPECT_EQ(rig.engine->doubtful_skips(), 0);

    rig.engine->finish();
    EXPECT_EQ(rig.harvest().dropped.traps, 0);
}

TEST_F(Bpf, DeliversWhatAFilterCannotJudge) {
    settle({.mask = UINT64_MAX, .intervals = {{99, 99}}}, 5);
    rig.ask("fork 6");
    EXPECT_THAT(rig.harvest().stored(), ElementsAre(6)) << "a process's first trap";

    rig.ask("kernel 7");
    EXPECT_EQ(rig.harvest().traps.empty(), !rig.engine->abilities().sees_kernel);

    rig.ask("thread 1");
    EXPECT_THAT(delivered({8}), ElementsAre(1, 8)) << "each follows another thread's";

    settle({.mask = UINT64_MAX, .intervals = {{99, 99}}}, 5);
    rig.engine->set_paused(true);
    rig.engine->set_paused(false);
    EXPECT_THAT(delivered({1, 2}), ElementsAre(1)) << "the first after a gap";

    rig.engine->filter({});
    EXPECT_THAT(delivered({3, 4}), ElementsAre(3, 4));
}

TEST_F(Bpf, NeverSplitsTheTrapsOfAStringInstruction) {
    settle({.mask = UINT64_MAX, .intervals = {{0x0101, 0x0101}}}, 0);
    const std::uint64_t before = rig.engine->trap_count();
    rig.ask("string 1");
    const std::uint64_t traps = rig.engine->trap_count() - before;
    // Processors differ: one trap after the instruction is a trap like any other.
    EXPECT_EQ(rig.harvest().traps.size(), traps > 1 ? traps : 0);
}

TEST_F(Bpf, DoubtsASkipWhenAnotherThreadFindsTheSameValueSoonAfter) {
    wait_for(
        [&] {
            settle({.mask = UINT64_MAX, .intervals = {{99, 99}}}, 1);
            rig.ask("thread 1");
            return rig.engine->doubtful_skips() > 0;
        },
        "a doubtful skip");
    EXPECT_THAT(rig.harvest().stored(), ElementsAre(1));
}

}  // namespace
}  // namespace trapline::testing
