// What both ring engines capture, and whom they cover.
#include <sys/mman.h>

#include "engines/rig.hpp"
#include "os/clock.hpp"
#include "support/processor.hpp"
#include "trapline/error.hpp"

namespace trapline::testing {
namespace {

using engines::Reach;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Capture : public ::testing::TestWithParam<std::string> {
protected:
    void SetUp() override { OPEN_OR_SKIP(rig, GetParam()); }

    Rig rig;
};

INSTANTIATE_TEST_SUITE_P(Engines, Capture, ring_engines(), engine_name);

TEST_P(Capture, ATrapHasItsThreadRegistersAndStack) {
    const Address store = rig.ask("store-address");
    rig.cover({rig.slot(1)});
    rig.ask("store 0 6");
    rig.ask("store 1 7");

    const Harvest harvest = rig.harvest();
    ASSERT_THAT(harvest.stored(), ElementsAre(7));
    const KeptTrap& kept = harvest.traps[0];
    EXPECT_EQ(kept.pid, rig.puppet.pid());
    EXPECT_EQ(kept.tid, rig.thread);
    EXPECT_EQ(kept.trap.slot, rig.word(1));
    EXPECT_FALSE(kept.trap.kernel);
    EXPECT_LT(kept.trap.registers.ip() - store, 32);
    EXPECT_LT(kept.stack_word(kept.trap.registers.sp()) - (store - 0x10000), 0x20000) << "a return address";
    EXPECT_EQ(rig.engine->trap_count(), 1);
}

TEST_P(Capture, TheMainStackIsCopiedOnlyUpToItsStart) {
    rig.cover({rig.slot(0)});
    rig.ask("store 0 1");
    const auto start = os::stat_field(rig.thread, 28);
    EXPECT_EQ(rig.harvest().traps.at(0).stack.end - 8, start);
}

TEST_P(Capture, AFibresStackIsCopiedUpToTheUnmappedPage) {
    rig.cover({rig.slot(0)});
    const Address end = rig.ask("fibre");
    const Harvest harvest = rig.harvest();
    EXPECT_THAT(harvest.stored(), ElementsAre(1, 2, 3));
    for (const KeptTrap& kept : harvest.traps) {
        EXPECT_EQ(kept.stack.end, end);
        EXPECT_LE(kept.stack.begin, kept.trap.registers.sp());
    }
}

TEST_P(Capture, DescendantsAreCoveredAndReportedInOrder) {
    rig.cover({rig.slot(0)});
    const Tid thread(static_cast<int>(rig.ask("thread 1")));
    const Pid child(static_cast<int>(rig.ask("fork 9")));
    wait_for([&] { return !os::process_of(thread); }, "the thread to end");

    std::map<int, std::string> stories;
    rig.drain([&](const engines::Event& event) {
        std::string& story = stories[event.tid.value];
        if (const auto* born = std::get_if<engines::Born>(&event.what)) {
            EXPECT_EQ(born->parent, rig.puppet.pid());
            EXPECT_EQ(born->creator, rig.thread);
            story += event.pid == rig.puppet.pid() ? "thread" : "process";
        }
        if (std::holds_alternative<engines::Trap>(event.what)) story += " trap";
        if (std::holds_alternative<engines::Ended>(event.what)) story += " end";
    });
    EXPECT_EQ(stories[thread.value], "thread trap end");
    EXPECT_EQ(stories[child.value], "process trap end");
}

TEST_P(Capture, AThreadCanBeCoveredAlone) {
    rig.cover({rig.slot(0)}, Reach::thread);
    rig.ask("thread 1");
    rig.ask("fork 2");
    rig.ask("store 0 3");
    EXPECT_THAT(rig.harvest().stored(), ElementsAre(3));
}

TEST_P(Capture, SlotsMoveInPlaceAndTheRestAreTurnedOff) {
    const auto touched = [&] {
        for (int i = 0; i < 8; ++i) rig.ask("store " + std::to_string(i));
        return rig.harvest().slots();
    };
    rig.cover({rig.slot(0), rig.slot(1), rig.slot(2), rig.slot(3)});
    EXPECT_THAT(touched(), ElementsAre(rig.word(0), rig.word(1), rig.word(2), rig.word(3)));
    rig.cover({rig.slot(7), rig.slot(2), rig.slot(4), rig.slot(0)});
    EXPECT_THAT(touched(), ElementsAre(rig.word(0), rig.word(2), rig.word(4), rig.word(7)));
    rig.cover({rig.slot(5)});
    EXPECT_THAT(touched(), ElementsAre(rig.word(5)));
    rig.cover({});
    EXPECT_THAT(touched(), IsEmpty());
    rig.cover({rig.slot(5), rig.slot(6)});
    EXPECT_THAT(touched(), ElementsAre(rig.word(5), rig.word(6)));
}

TEST_P(Capture, ASlotCanChangeItsAccess) {
    const Address store = rig.ask("store-address");
    rig.cover({rig.slot(0)});
    rig.ask("load 0");
    EXPECT_THAT(rig.harvest().traps, IsEmpty());
    rig.cover({rig.slot(0, Access::read_write)});
    rig.ask("load 0");
    EXPECT_THAT(rig.harvest().slots(), ElementsAre(rig.word(0)));
    rig.cover({{{store, store + 1}, Access::execute}});
    rig.ask("store 0 1");
    const Harvest harvest = rig.harvest();
    ASSERT_THAT(harvest.slots(), ElementsAre(store));
    EXPECT_EQ(harvest.traps[0].trap.registers.ip(), store);
}

TEST_P(Capture, ReadingAWatchedWordForTheRecordIsNeitherATrapNorALoss) {
    const Address local = rig.ask("local-address");
    rig.cover({{{local, local + 8}, Access::read_write}, rig.slot(0)});
    rig.ask("local 1");
    rig.ask("store 0 1");
    rig.engine->finish();
    const Harvest harvest = rig.harvest();
    EXPECT_THAT(harvest.slots(), ElementsAre(local, rig.word(0)));
    EXPECT_EQ(harvest.dropped.traps, 0);
}

TEST_P(Capture, PausingAlsoHoldsLaterSlots) {
    rig.cover({rig.slot(0), rig.slot(1)});
    rig.engine->set_paused(true);
    rig.cover({rig.slot(0), rig.slot(2), rig.slot(3)});
    for (int i = 0; i < 4; ++i) rig.ask("store " + std::to_string(i) + " 1");
    rig.engine->set_paused(false);
    for (int i = 0; i < 4; ++i) rig.ask("store " + std::to_string(i) + " 2");
    EXPECT_THAT(rig.harvest().stored(), ElementsAre(2, 2, 2));
}

TEST_P(Capture, ForgettingAndFinishingDisarm) {
    rig.cover({rig.slot(0)});
    rig.ask("store 0 1");
    rig.engine->forget(rig.thread);
    rig.ask("store 0 2");
    rig.cover({rig.slot(0)});
    rig.ask("store 0 3");
    rig.engine->finish();
    rig.ask("store 0 4");
    const Harvest harvest = rig.harvest();
    EXPECT_THAT(harvest.stored(), ElementsAre(1, 3));
    EXPECT_EQ(harvest.dropped.traps, 0);
    EXPECT_EQ(rig.engine->trap_count(), 2);
}

TEST_P(Capture, ExecEndsTheSlotsButNotTheFollowing) {
    rig.cover({rig.slot(0)});
    ASSERT_EQ(rig.ask("exec"), rig.word(0));
    rig.ask("store 0 1");
    const Harvest harvest = rig.harvest();
    EXPECT_THAT(harvest.traps, IsEmpty());
    ASSERT_GE(harvest.others.size(), 2);
    EXPECT_EQ(std::get<engines::Execed>(harvest.others[0].what).comm, os::comm_of(rig.thread));
    EXPECT_TRUE(std::holds_alternative<engines::Mapped>(harvest.others.back().what));

    rig.engine->forget(rig.thread);
    rig.cover({rig.slot(0)});
    rig.ask("store 0 2");
    EXPECT_THAT(rig.harvest().stored(), ElementsAre(2));
}

TEST_P(Capture, MappingsAndNamesAreAsProcGivesThem) {
    rig.cover({});
    const Address address = rig.ask("map");
    rig.ask("rename");
    const Harvest harvest = rig.harvest();
    ASSERT_EQ(harvest.others.size(), 2);
    const os::Mapping& mapping = std::get<engines::Mapped>(harvest.others[0].what).mapping;
    EXPECT_EQ(mapping.range.begin, address);
    EXPECT_THAT(os::mappings_of(rig.puppet.pid()), ::testing::Contains(mapping));
    EXPECT_EQ(std::get<engines::Renamed>(harvest.others[1].what).comm, "renamed");
}

TEST_P(Capture, AWriteByTheKernelHasBothSides) {
    if (!rig.engine->abilities().sees_kernel) GTEST_SKIP() << "this user may not trap in the kernel";
    rig.cover({rig.slot(0)});
    rig.ask("kernel 5");
    const Harvest harvest = rig.harvest();
    ASSERT_THAT(harvest.traps, ::testing::Not(IsEmpty()));
    const KeptTrap& kept = harvest.traps.back();
    EXPECT_EQ(arch::register_named(kept.trap.registers, second_argument_register), rig.word(0))
        << "the argument of read";
    EXPECT_TRUE(kept.stack.contains(kept.trap.registers.sp()));
    ASSERT_GE(kept.kernel_chain.size(), 3);
    EXPECT_THAT(kept.kernel_chain, ::testing::Each(::testing::Truly(arch::is_kernel_address)));
    if (rig.engine->abilities().reads_memory) {
        const auto registers = kept.trap.kernel.value_or(engines::KernelState{}).registers;
        EXPECT_EQ(registers.value_or(arch::Registers{}).ip(), kept.kernel_chain[0]);
        EXPECT_EQ(kept.trap.word, 5);
        EXPECT_TRUE(kept.kernel_code.contains(kept.kernel_chain[0] - 1));
    }
}

TEST_P(Capture, TheKernelCanBeLeftOut) {
    OPEN_OR_SKIP(rig, GetParam(), {.kernel = false});
    EXPECT_FALSE(rig.engine->abilities().sees_kernel);
    rig.cover({rig.slot(0)});
    rig.ask("kernel 5");
    rig.ask("store 0 6");
    EXPECT_THAT(rig.harvest().stored(), ElementsAre(6));
}

TEST_P(Capture, UserCodeCanBeLeftOut) {
    OPEN_OR_SKIP(rig, GetParam(), {.user = false});
    rig.cover({rig.slot(0)});
    rig.ask("store 0 6");
    EXPECT_THAT(rig.harvest().traps, IsEmpty());
    rig.ask("kernel 5");
    const KeptTrap kept = rig.harvest().traps.at(0);
    const auto registers = kept.trap.kernel.value_or(engines::KernelState{}).registers;
    EXPECT_EQ(registers.value_or(arch::Registers{}).ip(), kept.kernel_chain.at(0));
}

TEST_P(Capture, OnlyTheChosenCpusTrap) {
    const std::vector<int> cpus = os::online_cpus();
    const auto pin = [&](int cpu) { return rig.ask("pin " + std::to_string(cpu)) == 0; };
    if (cpus.size() < 2 || !pin(cpus[1]) || !pin(cpus[0])) GTEST_SKIP() << "it takes two CPUs";
    OPEN_OR_SKIP(rig, GetParam(), {.cpus = {cpus[1]}});
    rig.cover({rig.slot(0)});
    rig.ask("store 0 1");
    pin(cpus[1]);
    rig.ask("store 0 2");
    const Harvest harvest = rig.harvest();
    ASSERT_THAT(harvest.stored(), ElementsAre(2));
    EXPECT_EQ(harvest.traps[0].trap.cpu, cpus[1]);
    EXPECT_THROW(rig.open(GetParam(), {.cpus = {cpus.back() + 1}}), Error);
}

TEST_P(Capture, TimeMovesOnWhileNothingHappens) {
    const std::uint64_t goal_ns = os::now_ns() + 10 * os::millisecond;
    for (std::uint64_t reached_ns = 0; reached_ns < goal_ns;) {
        rig.engine->wait(std::chrono::hours(1));
        const engines::Event* event = rig.engine->next();
        ASSERT_TRUE(event != nullptr && std::holds_alternative<engines::Tick>(event->what));
        reached_ns = event->time_ns;
        ASSERT_LE(reached_ns, os::now_ns());
        ASSERT_EQ(rig.engine->next(), nullptr);
    }
}

TEST_P(Capture, AThreadThatHasGoneIsNoError) {
    rig.puppet.finish();
    const arch::Slot slot = rig.slot(0);
    EXPECT_FALSE(rig.engine->follow(rig.thread));
    EXPECT_FALSE(rig.engine->cover(rig.thread, {&slot, 1}, Reach::descendants));
    EXPECT_FALSE(rig.engine->cover(rig.thread, {&slot, 1}, Reach::thread));
}

}  // namespace
}  // namespace trapline::testing
