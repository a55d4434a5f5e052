// What differs on arm64, end to end.
#include <sys/auxv.h>

#include <set>

#include "trapline/backtrace.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;

/// With signed return addresses, where the processor has them.
Words scene(const std::string& name) {
    return {build("arm64_accesses.c", {"-march=armv8.2-a+sve", "-mbranch-protection=standard"}), name};
}

WatchRun unharmed(WatchRun run) {
    EXPECT_EQ(run.status, 0) << run.err;
    return run;
}

#define NEEDS_FEATURE(feature) NEEDS_HARDWARE((getauxval(AT_HWCAP) & (feature)) != 0, #feature)

class Arm64 : public OnEachEngine {
protected:
    static WatchRun play(const Words& arguments, const std::string& name) {
        return unharmed(launch(arguments, scene(name)));
    }
};
ON_EACH_ENGINE(Arm64);

TEST_P(Arm64, AnInstructionIsAHitForEachWatchThatItTouches) {
    const WatchRun run = play({"block.first", "block.second"}, "pairs");
    EXPECT_EQ(run.changes(), "[[0,1], [0,2], [1,1], [2,2], [1,0], [2,0]]"_json);
    EXPECT_THAT(functions_of(run.hits.at(0)), IsSupersetOf({"store_pair", "pairs", "main"}));
    EXPECT_FALSE(run.hits.at(0).value("stack_truncated", false));
}

TEST_P(Arm64, WatchesThatOverlapEachGetOneHit) {
    EXPECT_EQ(play({"block.first", "block+4/8"}, "pairs").hits.size(), 6);
}

// The perf engine reads no variables.
class Arm64Conditions : public Arm64 {};
INSTANTIATE_TEST_SUITE_P(, Arm64Conditions, ::testing::Values("bpf", "ptrace"),
                         [](const auto& each) { return each.param; });

TEST_P(Arm64Conditions, SeeTheMemoryAfterTheStore) {
    EXPECT_EQ(play({"block.first", "--if", "block.second == 2"}, "pairs").changes(), "[[0,1], [1,1]]"_json);
}

TEST_P(Arm64, AtomicInstructionsGiveTheirValues) {
    NEEDS_FEATURE(HWCAP_ATOMICS);
    const WatchRun run = play({"block.first"}, "atomics");
    EXPECT_EQ(run.column("new"), "[5, 13, 13, 2, -7, 0]"_json);
    // perf reads no memory at the trap, so it cannot rule out a system call's write before a computed value.
    if (engine() == "perf") return;
    EXPECT_EQ(run.column("old"), "[0, 5, 13, 13, 2, -7]"_json);
    EXPECT_THAT(run.column("approximate"), Each(nullptr));
}

TEST_P(Arm64, AnExclusiveLoopEndsAndIsExactOrSaidNotToBe) {
    const WatchRun run = play({"block.first"}, "exclusives");
    if (engine() == "ptrace") {
        EXPECT_EQ(run.changes(), "[[0,1], [1,2], [2,9]]"_json);
        // An interrupt can make it load again.
        const auto loaded = play({"block.first:r"}, "exclusives").column("new").get<std::set<int>>();
        EXPECT_EQ(loaded, (std::set{0, 1, 2}));
    } else {
        EXPECT_EQ(run.culprits().at(0), "add_exclusively");
        EXPECT_THAT(run.column("approximate"), Each(true));
        EXPECT_THAT(run.summary().dump(), HasSubstr("--engine ptrace"));
    }
    EXPECT_EQ(run.summary()["exact"], engine() == "ptrace");
}

TEST_P(Arm64, AScalableStoreIsAHitWithNoWrongValue) {
    NEEDS_FEATURE(HWCAP_SVE);
    const WatchRun run = play({"block.second"}, "scalable");
    ASSERT_EQ(run.culprits(), Words{"store_scalable"});
    EXPECT_TRUE(engine() == "ptrace" ? run.hits[0]["new"] == 2 : may_have_stored(run.hits[0], 2));
}

TEST_P(Arm64, CodeIsWatchedBesideFourWords) {
    const WatchRun run = play({"block+0/32", "store_pair:x", "pairs:x"}, "pairs");
    EXPECT_EQ(run.start()["watches"][0]["cover"], "registers");
    EXPECT_EQ(run.column("access"), R"(["execute", "execute", "write", "execute", "write", "write"])"_json);
}

TEST(Arm64Steps, AThreadThatWaitsForALockLetsItsOwnerRun) {
    const WatchRun run =
        unharmed(watch_launched({"block.first:rw", "--changes", "--engine", "ptrace"}, scene("spin-lock")));
    EXPECT_EQ(run.changes(), "[[0,1], [1,0], [0,7]]"_json);
}

TEST(Arm64Steps, ABreakpointOnALoadExclusiveIsPassed) {
    const WatchRun run =
        unharmed(watch_launched({"add_exclusively:x", "--engine", "ptrace"}, scene("exclusives")));
    EXPECT_GE(run.hits.size(), 2);
}

// The thread spends nearly all its time between a trap and the kernel's step past it.
TEST(Arm64Steps, StoppingAThreadDoesNotTurnItsWatchOff) {
    NEEDS_ENGINE("perf");
    Process target(scene("spin"));
    target.answer();
    const WatchRun run = watch_attached({"turns", "--if", "new == 3", "--engine", "perf"}, target.pid(), [&] {
        Backtracer backtracer(target.pid());
        for (int i = 0; i < 10; ++i) backtracer.all();
        target.signal(SIGUSR1);
        target.finish();
    });
    EXPECT_THAT(run.all("unseen"), ::testing::IsEmpty());
    EXPECT_TRUE(run.hits.size() == 1 || run.summary()["lost"] != 0) << run.err;
}

TEST(Arm64Pages, AnExclusiveLoopEnds) {
    EXPECT_EQ(unharmed(watch_launched({"large"}, scene("large-exclusives"))).changes(),
              "[[0,1], [1,2], [2,9]]"_json);
}

TEST(Arm64Pages, OurSystemCallsSpareTheScalableRegisters) {
    NEEDS_FEATURE(HWCAP_SVE);
    EXPECT_EQ(unharmed(watch_launched({"large"}, scene("scalable"))).culprits().at(0), "store_scalable");
}

TEST(Arm64Pages, ASignalStillCutsACallShort) {
    EXPECT_EQ(unharmed(watch_launched({"large", "-n", "1"}, scene("interrupted"))).column("new"),
              Json({SIGALRM}));
}

}  // namespace
}  // namespace trapline::testing
