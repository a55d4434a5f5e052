// What a userfaultfd gains, and that it gives way where it would not do.
#include "pages/fixture.hpp"

namespace trapline::testing {
namespace {

constexpr const char* syscalls_stop = "stops the program twice at each system call";

std::string waiting() {
    return build("pages_waiting.c");
}

WatchRun without_syscall_stops(const Words& arguments, const std::string& scenario) {
    WatchRun run = exactly(watch_launched(arguments, {waiting(), scenario}));
    EXPECT_THAT(run.err, ::testing::Not(::testing::HasSubstr(syscalls_stop)));
    return run;
}

WatchRun with_syscall_stops(const Words& arguments, const std::string& scenario, const std::string& cause) {
    WatchRun run = exactly(watch_launched(arguments, {waiting(), scenario}));
    EXPECT_THAT(run.err, ::testing::AllOf(::testing::HasSubstr(syscalls_stop), ::testing::HasSubstr(cause)));
    return run;
}

Words cells_in_use() {
    return {"cells[0..64]", "--at", "use"};
}

class Userfaultfd : public EachWay {};
IN_THESE_WAYS(Userfaultfd, "userfaultfd");

TEST_P(Userfaultfd, SparesSystemCallsOnEachKindOfMemory) {
    for (const std::string scenario : {"bss", "data", "heap", "stack", "shared", "other_user"}) {
        SCOPED_TRACE(scenario);
        if (scenario == "other_user" && access("/dev/userfaultfd", W_OK) != 0) continue;
        const WatchRun run = without_syscall_stops(cells_in_use(), scenario);
        EXPECT_EQ(run.changes(),
                  scenario == "data" ? "[[5,6], [0,7], [6,0]]"_json : "[[0,1], [0,7], [1,0]]"_json);
        EXPECT_EQ(run.column("kernel"), "[false, false, true]"_json);
        EXPECT_LT(std::stoi(run.out), 100);
    }
}

TEST_P(Userfaultfd, GivesWayAndSaysWhy) {
    const WatchRun of_file = with_syscall_stops(cells_in_use(), "file", "this kind of memory");
    EXPECT_EQ(of_file.hits.size(), 3);
    EXPECT_GT(std::stoi(of_file.out), 1000);
    EXPECT_EQ(with_syscall_stops({"initialised", "zeroed:r"}, "data", "for reads").hits.size(), 3);
    EXPECT_EQ(with_syscall_stops({"zeroed[0..8]"}, "inheriting_lock", "lock").changes(), "[[0,1]]"_json);
    EXPECT_EQ(with_syscall_stops({"zeroed"}, "free_lazily", "MADV_FREE").column("new").back(), 2);
}

TEST_P(Userfaultfd, GivesWayInTheParentOfAVforkToo) {
    EXPECT_EQ(with_syscall_stops({"zeroed[0..8]"}, "lock_in_vfork", "lock").changes(), "[[0,1], [1,2]]"_json);
}

TEST_P(Userfaultfd, TakesNoCounterForALock) {
    EXPECT_EQ(without_syscall_stops({"zeroed"}, "id_by_chance").changes(), "[[0,1], [1,2]]"_json);
}

TEST_P(Userfaultfd, ALongReadIsWholeAndOneHit) {
    EXPECT_EQ(without_syscall_stops({"zeroed"}, "long_read").column("size"), "[1048576]"_json);
}

TEST_P(Userfaultfd, APageIsProtectedWhileACallThatHasWrittenItSleeps) {
    const WatchRun run = without_syscall_stops({"zeroed[0]/8", "zeroed[1..100]"}, "sleep_midway");
    EXPECT_EQ(run.column("kernel"), "[false, true, true]"_json);
    EXPECT_EQ(run.changes(), "[[0,1], [0,11], [0,12]]"_json);
}

TEST_P(Userfaultfd, NeitherAThreadNorTheKernelSlipsThrough) {
    std::map<std::string, int> counts;
    for (const Json& hit : without_syscall_stops({"zeroed"}, "crowd").hits) {
        int& count = counts[hit["path"]];
        ASSERT_EQ(hit["old"], count) << hit;
        ASSERT_EQ(hit["new"], ++count) << hit;
    }
    EXPECT_THAT(counts,
                ::testing::AllOf(::testing::SizeIs(4), ::testing::Each(::testing::Pair(::testing::_, 50))));
}

TEST_P(Userfaultfd, NewAndDiscardedPagesAreProtectedAgain) {
    const WatchRun run = without_syscall_stops({"zeroed"}, "remap");
    EXPECT_EQ(run.changes(), "[[0,1], [0,2], [0,3]]"_json);
    EXPECT_EQ(run.all("unseen").size(), 2);
}

TEST_P(Userfaultfd, AWriteAfterAGuardRegionIsSeenOrLeavesAGap) {
    const WatchRun run = watch_launched({"zeroed"}, {waiting(), "guard"});
    EXPECT_EQ(run.summary()["exact"], run.hits.size() == 2) << run.summary();
}

TEST_P(Userfaultfd, ASignalThatComesBeforeTheWriteRepeatsNoHit) {
    Process server({waiting(), "amid_signals"});
    ASSERT_EQ(server.answer(), "ready");
    const WatchRun run =
        watch_attached({"zeroed[0..64]"}, server.pid(), [&] { EXPECT_EQ(server.ask("a"), "done"); });
    EXPECT_EQ(exactly(run).hits.size(), 200);
}

TEST_P(Userfaultfd, LeavingGivesTheProgramItsFilesPagesBack) {
    Process server({waiting(), "serve"});
    ASSERT_EQ(server.answer(), "ready");
    ASSERT_EQ(server.ask("a"), "5");
    const auto before = os::mappings_of(server.pid());
    const WatchRun run =
        watch_attached({"initialised"}, server.pid(), [&] { EXPECT_EQ(server.ask("a"), "5"); });
    EXPECT_GE(exactly(run).hits.size(), 3);
    EXPECT_EQ(os::mappings_of(server.pid()), before);
    EXPECT_EQ(server.ask("a"), "5");
}

TEST_P(Userfaultfd, TheProgramSurvivesASigkillOfItsTracer) {
    Process server({waiting(), "serve"});
    ASSERT_EQ(server.answer(), "ready");
    for (int trial = 0; trial < 4; ++trial) {
        RunningWatch watch({"initialised", "-p", std::to_string(server.pid().value)});
        watch.await("hit");
        const Tid tracer(std::stoi(os::status_field(os::main_thread(server.pid()), "TracerPid").value()));
        ASSERT_EQ(kill(os::process_of(tracer).value().value, SIGKILL), 0);
        watch.finish();
        ASSERT_EQ(server.ask("a"), "5");
    }
}

}  // namespace
}  // namespace trapline::testing
