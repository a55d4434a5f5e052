// Watches too large for the debug registers, end to end. The target checks its own behaviour.
#include <linux/capability.h>
#include <sys/prctl.h>

#include <set>

#include "pages/fixture.hpp"
#include "support/processor.hpp"

namespace trapline::testing {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;

/// Without the stack, which grows as it likes.
std::vector<os::Mapping> layout_of(Pid pid) {
    auto mappings = os::mappings_of(pid);
    std::erase_if(mappings, [](const os::Mapping& mapping) { return mapping.path == "[stack]"; });
    return mappings;
}

class Pages : public EachWay {};
IN_THESE_WAYS(Pages, "keys", "mprotect", "userfaultfd");

class PagesOnEachEngine : public EachWay {
protected:
    void SetUp() override {
        NEEDS_ENGINE(engine());
        EachWay::SetUp();
    }

    static WatchRun launch(const Words& arguments, const Words& program) {
        return watch_launched(arguments + Words{"--engine", engine()}, program);
    }
};
IN_THESE_WAYS(PagesOnEachEngine, "keys_bpf", "keys_perf", "keys_ptrace", "mprotect_bpf", "mprotect_perf",
              "mprotect_ptrace", "userfaultfd_bpf", "userfaultfd_ptrace");

TEST_P(PagesOnEachEngine, EveryKindOfInstructionIsOneHitWithItsValues) {
    const WatchRun run = exactly(launch({"cells"}, {ledger(), "instructions"}));
    EXPECT_EQ(run.changes(), "[[0,5], [5,7], [7,20], [20,21], [21,1], [1,0], [0,2], [2,1]]"_json);
    EXPECT_THAT(run.column("path"), Each("cells[1]"));
    EXPECT_EQ(run.hits.at(0)["stack"][0]["line"], line_of("pages_ledger.c", "put"));
}

TEST_P(PagesOnEachEngine, ARegisterOnAGuardedPageReportsEachHitOnce) {
    const WatchRun run = exactly(launch({"cells[1]", "cells[8..400]"}, {ledger(), "instructions"}));
    EXPECT_EQ(run.column("new"), "[5, 7, 20, 21, 1, 0, 2, 1]"_json);
}

TEST_P(PagesOnEachEngine, NoThreadSlipsThrough) {
    const WatchRun run = exactly(launch({"cells"}, {ledger(), "threads"}));
    ASSERT_EQ(run.hits.size(), 800);
    int count = 0;
    for (const Json& hit : run.hits) {
        if (hit["path"] != "cells[0]") continue;
        ASSERT_EQ(hit["new"], ++count);
    }
}

TEST_P(PagesOnEachEngine, ChildrenAreCoveredUntilTheyExec) {
    const WatchRun run = exactly(launch({"cells"}, {ledger(), "family"}));
    EXPECT_EQ(run.changes(), "[[0,1], [1,2], [1,3], [3,4]]"_json);
}

TEST_P(Pages, OtherBytesOfThePageAreNotReported) {
    EXPECT_EQ(guard({"cells[2..300]"}, "instructions").hits.size(), 0);
}

TEST_P(Pages, AStoreAcrossTwoPagesIsOneHit) {
    EXPECT_EQ(guard({"cells"}, "straddle").hits.size(), 1);
}

TEST_P(Pages, AMaskedStoreDoesNotTouchWhatItSkips) {
    NEEDS_X86("such masks");
    const WatchRun run = guard({"cells[0..100]", "cells+801/14", "cells+815/1"}, "masked");
    EXPECT_EQ(run.column("watch"), R"(["cells+815/1"])"_json);
}

TEST_P(Pages, ARepeatedInstructionIsOneHitWithItsSpan) {
    NEEDS_X86("string instructions");
    EXPECT_EQ(guard({"cells"}, "repeats").column("size"), "[1048576, 1048576, 16000, 8000]"_json);
}

TEST_P(Pages, ReadsAreReportedAlsoFromTheKernel) {
    const WatchRun run = guard({"cells:r"}, "reads");
    EXPECT_EQ(run.column("new"), "[30, 30, 30]"_json);
    EXPECT_EQ(run.column("kernel"), "[false, true, false]"_json);
}

TEST_P(Pages, SystemCallsWorkAndTheirWritesAreReported) {
    const WatchRun run = guard({"cells"}, "calls");
    EXPECT_EQ(run.column("path"), R"(["cells[10]", "cells[5000]", "cells[20]"])"_json);
    EXPECT_EQ(run.changes(), "[[0,11], [0,12], [0,9]]"_json);
    EXPECT_THAT(run.column("kernel"), Each(true));
}

TEST_P(Pages, AnUnknownCallThatFaultsMayBeOurDoing) {
    const WatchRun run = watch_launched({"cells"}, {ledger(), "refused_call"});
    EXPECT_EQ(run.status, 0) << run.err;
    // Under a userfaultfd it would have waited instead.
    EXPECT_THAT(run.summary()["gaps"].dump(), HasSubstr(by_userfaultfd() ? "[]" : "EFAULT"));
}

TEST_P(Pages, APageStaysGuardedWhileACallSleepsOnIt) {
    EXPECT_EQ(guard({"cells"}, "sleeping_read").column("path"), R"(["cells[1]", "cells[2]"])"_json);
}

TEST_P(Pages, LocksAndConditionsWork) {
    for (const char* spec : {"meeting", "meeting:rw"})
        EXPECT_EQ(guard({spec, "--from", "put"}, "futexes").hits.size(), 20) << spec;
}

TEST_P(Pages, TheKernelCanMarkALockWhoseOwnerHasDied) {
    EXPECT_THAT(guard({"meeting"}, "robust").column("kernel"), Contains(true));
}

TEST_P(Pages, AnExecAmidFaultsLeavesTheNewProgramAlone) {
    EXPECT_GE(guard({"cells"}, "busy_exec").hits.size(), 20);
}

TEST_P(Pages, AsynchronousInputEndsTheCoverAndSaysSo) {
    const WatchRun run = watch_launched({"cells"}, {ledger(), "ring"});
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_EQ(run.summary()["exact"], false);
    EXPECT_THAT(Json(run.records).dump(), HasSubstr("io_uring"));
}

TEST_P(Pages, ASandboxDoesNotKillTheProgramForOurCalls) {
    const WatchRun run = watch_launched({"cells"}, {ledger(), "confined"});
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_EQ(run.summary()["exact"], run.hits.size() == 2);
}

TEST_P(Pages, LeavingAProgramThatHasConfinedItselfDoesNotKillIt) {
    // Neither has the privilege that lets a tracer bypass the filter.
    const auto without_privilege = [] { prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN); };
    Process server({ledger(), "serve_confined"}, without_privilege);
    ASSERT_EQ(server.answer(), "ready");
    RunningWatch watch({"cells", "-p", std::to_string(server.pid().value)}, without_privilege);
    watch.await("start");
    EXPECT_EQ(server.ask("a"), "1");
    EXPECT_THAT(watch.finish(SIGINT).summary().dump(), HasSubstr("confined itself"));
    EXPECT_EQ(server.ask("b"), "2");
}

TEST_P(Pages, TheProgramsOwnProtectionHolds) {
    EXPECT_EQ(guard({"cells"}, "own_protection").changes(), "[[0,1], [1,3]]"_json);
    EXPECT_EQ(guard({"cells:rw", "--from", "put"}, "own_protection").changes(), "[[0,1], [1,3]]"_json);
}

TEST_P(Pages, BlockedSignalsKeepTheirMaskAndHandler) {
    EXPECT_EQ(guard({"cells"}, "blocked").changes(), "[[0,1], [1,2]]"_json);
}

TEST_P(Pages, ARealFaultOnAGuardedPageIsACrash) {
    const WatchRun run = watch_launched({"cells"}, {ledger(), "crash"});
    EXPECT_EQ(run.status, 128 + SIGSEGV);
    ASSERT_EQ(run.hits.size(), 1);
    EXPECT_EQ(run.only("crash")["address"], run.hits[0]["address"]);
}

TEST_P(Pages, SignalsNeitherRepeatNorHideAHit) {
    const WatchRun run = guard({"cells", "--summary-only"}, "timer");
    EXPECT_EQ(run.summary()["hits"].dump(), run.out);
}

TEST_P(Pages, ASignalFrameIsTheKernelsWrite) {
    for (const char* spec : {"stack", "stack:rw"})
        EXPECT_THAT(guard({spec}, "signal_stack").column("kernel"), Contains(true)) << spec;
}

TEST_P(Pages, AThreadLivesAndEndsOnAGuardedStack) {
    for (const char* spec : {"stack", "stack:rw"})
        EXPECT_THAT(guard({spec}, "thread_stack").culprits(), Contains("put")) << spec;
}

TEST_P(Pages, TheMainStackCanBeGuarded) {
    EXPECT_EQ(guard({"main_stack::frame"}, "main_stack").column("new"), "[70, 71]"_json);
}

TEST_P(Pages, ThreadLocalsCanBeGuarded) {
    const Json values = guard({"own", "--from", "put"}, "thread_locals").column("new");
    EXPECT_EQ(std::multiset<int>(values.begin(), values.end()), std::multiset({1, 2, 3, 4, 5}));
}

TEST_P(Pages, TheCoverStaysWithTheAddressWhateverIsMappedThere) {
    EXPECT_EQ(guard({"cells"}, "remap").changes(), "[[0,1], [2,3], [0,4], [4,5]]"_json);
}

TEST_P(Pages, ABlockGuardedInPartCanBeReallocated) {
    const WatchRun run = guard({"$return[1000..3000]", "--at", "obtain:return", "--from", "put"}, "heap");
    EXPECT_EQ(run.changes(), "[[0,1]]"_json);
}

TEST_P(Pages, ComingAndGoingLeavesASleepingCallAndTheMappingsAsTheyWere) {
    for (const char* scenario : {"serve", "serve_by_poll"}) {
        SCOPED_TRACE(scenario);
        Process server({ledger(), scenario});
        ASSERT_EQ(server.answer(), "ready");
        const auto before = layout_of(server.pid());
        const WatchRun run = exactly(watch_attached({"cells", "--from", "put"}, server.pid(), [&] {
            EXPECT_EQ(server.ask("a"), "1");
            EXPECT_EQ(server.ask("b"), "2");
        }));
        EXPECT_EQ(run.changes(), "[[0,1], [1,2]]"_json);
        EXPECT_EQ(layout_of(server.pid()), before);
        EXPECT_EQ(server.ask("c"), "3");
        EXPECT_EQ(server.finish().status, 0);
    }
}

TEST_P(Pages, TheProgramRunsOnAfterTheLastHit) {
    for (const char* scenario : {"threads", "sleeping_read", "blocked", "family"}) {
        const WatchRun run = watch_launched({"cells", "-n", "1"}, {ledger(), scenario});
        EXPECT_EQ(run.status, 0) << scenario << run.err;
        EXPECT_EQ(run.hits.size(), 1) << scenario;
    }
}

TEST(PageLimits, AChoiceOfCpusIsRefused) {
    const WatchRun run = watch_launched({"cells", "-C", "0"}, {ledger(), "straddle"});
    EXPECT_NE(run.status, 0);
    EXPECT_THAT(run.err, HasSubstr("some CPUs"));
}

TEST(PageLimits, TooLargeARangeIsRefused) {
    const WatchRun run = watch_launched({"0x100000000/5000000000"}, {ledger(), "straddle"});
    EXPECT_NE(run.status, 0);
    EXPECT_THAT(run.err, HasSubstr("4 GiB"));
}

}  // namespace
}  // namespace trapline::testing
