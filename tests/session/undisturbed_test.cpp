// A traced program's waits, signals and children go as they would have alone.
#include <algorithm>

#include "watch/run.hpp"

namespace trapline::testing {
namespace {

/// Expects the program to print `expected` both alone and watched.
WatchRun watch_undisturbed(const Words& arguments, const std::string& mode, const std::string& expected) {
    const Words program{build("undisturbed.c"), mode};
    EXPECT_EQ(run(program).out, expected);
    WatchRun watched = watch_launched(arguments, program);
    EXPECT_EQ(watched.out, expected);
    EXPECT_EQ(watched.status, 0) << watched.err;
    return watched;
}

long hits_by(const WatchRun& watched, const std::string& function) {
    return std::ranges::count(watched.culprits(), function);
}

const std::string timeouts = "epoll_wait 0\nepoll_wait 0\nsigtimedwait -1 EAGAIN\nrecv -1 EAGAIN\n";
const std::string late_signals = "pending 1 1\nSIGTRAP from itself\nSIGSEGV from itself\n";

TEST(TimedWaits, EndAmidIgnoredSignals) {
    watch_undisturbed({"counter", "--last", "5"}, "wait", timeouts);
}

TEST(TimedWaits, EndAmidIgnoredSignalsWhileEachCallStops) {
    watch_undisturbed({"counter", "--engine", "ptrace"}, "wait", timeouts);
}

TEST(PendingSignals, OutlastABreakpoint) {
    EXPECT_GE(hits_by(watch_undisturbed({"touch::mark"}, "pending", late_signals), "touch"), 2);
}

TEST(PendingSignals, OutlastADebugRegister) {
    const WatchRun watched = watch_undisturbed({"counter", "--engine", "ptrace"}, "pending", late_signals);
    EXPECT_EQ(watched.changes(), "[[0, 1], [1, 2]]"_json);
}

TEST(PendingSignals, OutlastAGuardedPage) {
    EXPECT_EQ(hits_by(watch_undisturbed({"pages"}, "pending", late_signals), "put"), 2);
}

TEST(GuardedPages, StayGuardedAfterASpawnedChildReadsItsPathThere) {
    const WatchRun watched = watch_undisturbed({"pages:rw"}, "spawn", "status 0\n");
    EXPECT_EQ(hits_by(watched, "put"), 2);
    EXPECT_EQ(watched.summary()["exact"], true) << watched.summary();
}

}  // namespace
}  // namespace trapline::testing
