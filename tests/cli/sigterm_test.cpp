// SIGTERM ends trapline while its target cannot be left, and the target comes to no harm.
#include "ptrace/tracee.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

class Sigterm : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(Sigterm, EndsTheWatchWhileTheTargetIsStuck) {
    const auto& [state, engine] = GetParam();
    NEEDS_ATTACH();
    NEEDS_ENGINE(engine);
    Process target({build("cli_stuck.c"), state});
    EXPECT_EQ(target.answer(), "ready");
    RunningWatch watch(
        {"total", "--last", "5", "--engine", engine, "-p", std::to_string(target.pid().value)});
    watch.await("start");
    EXPECT_EQ(target.ask("\n"), "stuck");

    const WatchRun run = watch.finish(SIGTERM);
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_EQ(run.column("new"), "[1]"_json);
    // Only debug registers that were set through ptrace have to wait for the end of a vfork.
    EXPECT_EQ(run.summary()["exact"], state != "vfork" || engine != "ptrace");
    EXPECT_EQ(target.ask("\n"), "whole");
    EXPECT_EQ(target.finish().status, 0);
}

INSTANTIATE_TEST_SUITE_P(
    , Sigterm, ::testing::Combine(::testing::Values("vfork", "write"), ::testing::Values("perf", "ptrace")),
    [](const auto& each) { return std::get<0>(each.param) + "_" + std::get<1>(each.param); });

TEST(SigtermToStat, DoesNotWaitForACommandThatIgnoresIt) {
    NEEDS_PERF();
    Process stat({trapline_command(), "stat", "-e", "page-faults", "--", "sh", "-c",
                  "trap '' TERM; echo ready; exec >&- 2>&-; exec sleep 600"});
    EXPECT_EQ(stat.answer(), "ready");
    // The handler is in place only once the command runs.
    wait_for(
        [&] { return (trace::status_mask(Tid(stat.pid().value), "SigCgt") & trace::mask_of(SIGTERM)) != 0; },
        "the handler");
    stat.signal(SIGTERM);
    const Outcome outcome = stat.finish();
    EXPECT_EQ(outcome.status, 128 + SIGTERM);
    EXPECT_THAT(outcome.err, ::testing::HasSubstr("page-faults"));
}

}  // namespace
}  // namespace trapline::testing
