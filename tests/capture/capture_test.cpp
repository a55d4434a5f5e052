// What both ring engines capture, and whom they cover.
#include <sys/mman.h>

#include "capture/engine_harness.hpp"
#include "os/clock.hpp"
#include "support/processor.hpp"
#include "trapline/error.hpp"

namespace trapline::testing {
namespace {

using capture::Reach;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Capture : public ::testing::TestWithParam<std::string> {
protected:
    void SetUp() override {
        NEEDS_ENGINE(GetParam());
        harness.open(GetParam());
    }

    EngineHarness harness;
};

INSTANTIATE_TEST_SUITE_P(Engines, Capture, ring_engines(), engine_name);

TEST_P(Capture, ATrapHasItsThreadRegistersAndStack) {
    const Address store = harness.ask("store-address");
    harness.cover({harness.slot(1)});
    harness.ask("store 0 6");
    harness.ask("store 1 7");

    const Harvest harvest = harness.harvest();
    ASSERT_THAT(harvest.stored(), ElementsAre(7));
    const KeptTrap& kept = harvest.traps[0];
    EXPECT_EQ(kept.pid, harness.target.pid());
    EXPECT_EQ(kept.tid, harness.thread);
    EXPECT_EQ(kept.trap.slot().address, harness.word(1));
    EXPECT_FALSE(kept.trap.kernel);
    EXPECT_LT(kept.trap.registers.ip() - store, 32);
    EXPECT_LT(kept.stack_word(kept.trap.registers.sp()) - (store - 0x10000), 0x20000) << "a return address";
    EXPECT_EQ(harness.engine->trap_count(), 1);
}

TEST_P(Capture, TheMainStackIsCopiedOnlyUpToItsStart) {
    harness.cover({harness.slot(0)});
    harness.ask("store 0 1");
    const auto start = os::stat_field(harness.thread, 28);
    EXPECT_EQ(harness.harvest().traps.at(0).stack.end - 8, start);
}

TEST(PerfCapture, CopiesAsMuchOfTheStackAsTheEnvironmentSays) {
    NEEDS_ENGINE("perf");
    EngineHarness harness;
    setenv("TRAPLINE_PERF_STACK", "1M", 1);
    EXPECT_THROW(harness.open("perf"), Error);
    setenv("TRAPLINE_PERF_STACK", "260", 1);
    harness.open("perf");
    unsetenv("TRAPLINE_PERF_STACK");
    harness.cover({harness.slot(0)});
    harness.ask("store 0 1");
    EXPECT_EQ(harness.harvest().traps.at(0).stack.size(), 256);
}

TEST_P(Capture, AFibresStackIsCopiedUpToTheUnmappedPage) {
    harness.cover({harness.slot(0)});
    const Address end = harness.ask("fibre");
    const Harvest harvest = harness.harvest();
    EXPECT_THAT(harvest.stored(), ElementsAre(1, 2, 3));
    for (const KeptTrap& kept : harvest.traps) {
        EXPECT_EQ(kept.stack.end, end);
        EXPECT_LE(kept.stack.begin, kept.trap.registers.sp());
    }
}

TEST_P(Capture, DescendantsAreCoveredAndReportedInOrder) {
    harness.cover({harness.slot(0)});
    const Tid thread(static_cast<int>(harness.ask("thread 1")));
    const Pid child(static_cast<int>(harness.ask("fork 9")));
    wait_for([&] { return !os::process_of(thread); }, "the thread to end");

    std::map<int, std::string> stories;
    harness.drain([&](const capture::Event& event) {
        std::string& story = stories[event.tid.value];
        if (const auto* born = std::get_if<capture::Born>(&event.what)) {
            EXPECT_EQ(born->parent, harness.target.pid());
            EXPECT_EQ(born->creator, harness.thread);
            story += event.pid == harness.target.pid() ? "thread" : "process";
        }
        if (std::holds_alternative<capture::MemoryAccess>(event.what)) story += " trap";
        if (std::holds_alternative<capture::Ended>(event.what)) story += " end";
    });
    EXPECT_EQ(stories[thread.value], "thread trap end");
    EXPECT_EQ(stories[child.value], "process trap end");
}

TEST_P(Capture, AThreadCanBeCoveredAlone) {
    harness.cover({harness.slot(0)}, Reach::thread);
    harness.ask("thread 1");
    harness.ask("fork 2");
    harness.ask("store 0 3");
    EXPECT_THAT(harness.harvest().stored(), ElementsAre(3));
}

TEST_P(Capture, SlotsMoveInPlaceAndTheRestAreTurnedOff) {
    const auto touched = [&] {
        for (int i = 0; i < 8; ++i) harness.ask("store " + std::to_string(i));
        return harness.harvest().slots();
    };
    harness.cover({harness.slot(0), harness.slot(1), harness.slot(2), harness.slot(3)});
    EXPECT_THAT(touched(), ElementsAre(harness.word(0), harness.word(1), harness.word(2), harness.word(3)));
    harness.cover({harness.slot(7), harness.slot(2), harness.slot(4), harness.slot(0)});
    EXPECT_THAT(touched(), ElementsAre(harness.word(0), harness.word(2), harness.word(4), harness.word(7)));
    harness.cover({harness.slot(5)});
    EXPECT_THAT(touched(), ElementsAre(harness.word(5)));
    harness.cover({});
    EXPECT_THAT(touched(), IsEmpty());
    harness.cover({harness.slot(5), harness.slot(6)});
    EXPECT_THAT(touched(), ElementsAre(harness.word(5), harness.word(6)));
}

TEST_P(Capture, ASlotCanChangeItsAccess) {
    const Address store = harness.ask("store-address");
    harness.cover({harness.slot(0)});
    harness.ask("load 0");
    EXPECT_THAT(harness.harvest().traps, IsEmpty());
    harness.cover({harness.slot(0, Access::read_write)});
    harness.ask("load 0");
    EXPECT_THAT(harness.harvest().slots(), ElementsAre(harness.word(0)));
    harness.cover({{{store, store + 1}, Access::execute}});
    harness.ask("store 0 1");
    const Harvest harvest = harness.harvest();
    ASSERT_THAT(harvest.slots(), ElementsAre(store));
    EXPECT_EQ(harvest.traps[0].trap.registers.ip(), store);
}

TEST_P(Capture, ReadingAWatchedWordForTheRecordIsNeitherATrapNorALoss) {
    const Address local = harness.ask("local-address");
    harness.cover({{{local, local + 8}, Access::read_write}, harness.slot(0)});
    harness.ask("local 1");
    harness.ask("store 0 1");
    harness.engine->finish();
    const Harvest harvest = harness.harvest();
    EXPECT_THAT(harvest.slots(), ElementsAre(local, harness.word(0)));
    EXPECT_EQ(harvest.dropped.traps, 0);
}

TEST_P(Capture, PausingAlsoHoldsLaterSlots) {
    harness.cover({harness.slot(0), harness.slot(1)});
    harness.engine->set_slots_off(true);
    harness.cover({harness.slot(0), harness.slot(2), harness.slot(3)});
    for (int i = 0; i < 4; ++i) harness.ask("store " + std::to_string(i) + " 1");
    harness.engine->set_slots_off(false);
    for (int i = 0; i < 4; ++i) harness.ask("store " + std::to_string(i) + " 2");
    EXPECT_THAT(harness.harvest().stored(), ElementsAre(2, 2, 2));
}

TEST_P(Capture, ForgettingAndFinishingDisarm) {
    harness.cover({harness.slot(0)});
    harness.ask("store 0 1");
    harness.engine->forget(harness.thread);
    harness.ask("store 0 2");
    harness.cover({harness.slot(0)});
    harness.ask("store 0 3");
    harness.engine->finish();
    harness.ask("store 0 4");
    const Harvest harvest = harness.harvest();
    EXPECT_THAT(harvest.stored(), ElementsAre(1, 3));
    EXPECT_EQ(harvest.dropped.traps, 0);
    EXPECT_EQ(harness.engine->trap_count(), 2);
}

TEST_P(Capture, ExecEndsTheSlotsButNotTheFollowing) {
    harness.cover({harness.slot(0)});
    ASSERT_EQ(harness.ask("exec"), harness.word(0));
    harness.ask("store 0 1");
    const Harvest harvest = harness.harvest();
    EXPECT_THAT(harvest.traps, IsEmpty());
    ASSERT_GE(harvest.others.size(), 2);
    EXPECT_EQ(std::get<capture::Execed>(harvest.others[0].what).comm, os::comm_of(harness.thread));
    EXPECT_TRUE(std::holds_alternative<capture::Mapped>(harvest.others.back().what));

    harness.engine->forget(harness.thread);
    harness.cover({harness.slot(0)});
    harness.ask("store 0 2");
    EXPECT_THAT(harness.harvest().stored(), ElementsAre(2));
}

TEST_P(Capture, MappingsAndNamesAreAsProcGivesThem) {
    harness.cover({});
    const Address address = harness.ask("map");
    harness.ask("rename");
    const Harvest harvest = harness.harvest();
    ASSERT_EQ(harvest.others.size(), 2);
    const os::Mapping& mapping = std::get<capture::Mapped>(harvest.others[0].what).mapping;
    EXPECT_EQ(mapping.range.begin, address);
    EXPECT_THAT(os::mappings_of(harness.target.pid()), ::testing::Contains(mapping));
    EXPECT_EQ(std::get<capture::Renamed>(harvest.others[1].what).comm, "renamed");
}

TEST_P(Capture, AWriteByTheKernelHasBothSides) {
    NEEDS(may_observe_kernel(), "permission to trap in the kernel");
    EXPECT_TRUE(harness.engine->abilities().sees_kernel);
    harness.cover({harness.slot(0)});
    harness.ask("kernel 5");
    const Harvest harvest = harness.harvest();
    ASSERT_THAT(harvest.traps, ::testing::Not(IsEmpty()));
    const KeptTrap& kept = harvest.traps.back();
    EXPECT_EQ(arch::register_named(kept.trap.registers, second_argument_register), harness.word(0))
        << "the argument of read";
    EXPECT_TRUE(kept.stack.contains(kept.trap.registers.sp()));
    ASSERT_GE(kept.kernel_chain.size(), 3);
    EXPECT_THAT(kept.kernel_chain, ::testing::Each(::testing::Truly(arch::is_kernel_address)));
    if (harness.engine->abilities().reads_memory) {
        const auto registers = kept.trap.kernel.value_or(capture::KernelState{}).registers;
        EXPECT_EQ(registers.value_or(arch::Registers{}).ip(), kept.kernel_chain[0]);
        EXPECT_EQ(kept.trap.slot().word, 5);
        EXPECT_TRUE(kept.kernel_code.contains(kept.kernel_chain[0] - 1));
    }
}

TEST_P(Capture, TheKernelCanBeLeftOut) {
    harness.open(GetParam(), {.kernel = false});
    EXPECT_FALSE(harness.engine->abilities().sees_kernel);
    harness.cover({harness.slot(0)});
    harness.ask("kernel 5");
    harness.ask("store 0 6");
    EXPECT_THAT(harness.harvest().stored(), ElementsAre(6));
}

TEST_P(Capture, UserCodeCanBeLeftOut) {
    NEEDS(may_observe_kernel(), "permission to trap in the kernel");
    harness.open(GetParam(), {.user = false});
    harness.cover({harness.slot(0)});
    harness.ask("store 0 6");
    EXPECT_THAT(harness.harvest().traps, IsEmpty());
    harness.ask("kernel 5");
    const KeptTrap kept = harness.harvest().traps.at(0);
    const auto registers = kept.trap.kernel.value_or(capture::KernelState{}).registers;
    EXPECT_EQ(registers.value_or(arch::Registers{}).ip(), kept.kernel_chain.at(0));
}

TEST_P(Capture, OnlyTheChosenCpusTrap) {
    NEEDS_TWO_CPUS();
    const std::vector<int> cpus = allowed_cpus();
    const auto pin = [&](int cpu) { EXPECT_EQ(harness.ask("pin " + std::to_string(cpu)), 0); };
    pin(cpus[0]);
    harness.open(GetParam(), {.cpus = {cpus[1]}});
    harness.cover({harness.slot(0)});
    harness.ask("store 0 1");
    pin(cpus[1]);
    harness.ask("store 0 2");
    const Harvest harvest = harness.harvest();
    ASSERT_THAT(harvest.stored(), ElementsAre(2));
    EXPECT_EQ(harvest.traps[0].trap.cpu, cpus[1]);
    EXPECT_THROW(harness.open(GetParam(), {.cpus = {os::online_cpus().back() + 1}}), Error);
}

TEST_P(Capture, TimeMovesOnWhileNothingHappens) {
    const std::uint64_t goal_ns = os::now_ns() + 10 * os::millisecond;
    std::uint64_t reached_ns = 0;
    harness.sink.take = [&](const capture::Event& event) {
        EXPECT_TRUE(std::holds_alternative<capture::Tick>(event.what));
        reached_ns = event.time_ns;
    };
    while (reached_ns < goal_ns) {
        harness.engine->wait(std::chrono::hours(1));
        ASSERT_TRUE(harness.engine->deliver_next());
        ASSERT_LE(reached_ns, os::now_ns());
        ASSERT_FALSE(harness.engine->deliver_next());
    }
}

TEST_P(Capture, AThreadThatHasGoneIsNoError) {
    harness.target.finish();
    const arch::Slot slot = harness.slot(0);
    EXPECT_FALSE(harness.engine->report_events_of(harness.thread));
    EXPECT_FALSE(harness.engine->cover(harness.thread, {&slot, 1}, Reach::descendants));
    EXPECT_FALSE(harness.engine->cover(harness.thread, {&slot, 1}, Reach::thread));
}

}  // namespace
}  // namespace trapline::testing
