// Watches that need a supervisor: pointers, locals, --at, libraries that come and go.
#include <set>

#include "watch/run.hpp"

namespace trapline::testing {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::SizeIs;

Words moving(const Words& arguments) {
    return Words{build("moving.c")} + arguments;
}

/// The values that `put` stored. A variable's first value may or may not be set before it is watched.
std::vector<long> values_put(const WatchRun& run) {
    std::vector<long> values;
    for (const Json& hit : run.hits)
        if (functions_of(hit).front() == "put") values.push_back(hit["new"]);
    return values;
}

std::vector<long> from_one_to(long last) {
    std::vector<long> values;
    for (long value = 1; value <= last; ++value) values.push_back(value);
    return values;
}

class Pointers : public OnEachEngine {};
ON_EACH_ENGINE(Pointers);

TEST_P(Pointers, AreFollowedAtEachLevelThroughNullAndJunk) {
    const WatchRun run = launch({"root->leaf->value"}, moving({"chain"}));
    EXPECT_EQ(run.changes(), "[[1, 2], [10, 11], [20, 21]]"_json);
    const auto moves = run.all("moved");
    ASSERT_THAT(moves, SizeIs(4));
    EXPECT_EQ(moves[2]["address"], run.hits[2]["address"]);
    EXPECT_EQ(moves[3]["address"], nullptr);
    EXPECT_EQ(run.summary()["exact"], true);
}

TEST_P(Pointers, AreFollowedWhenASystemCallSetsThem) {
    EXPECT_EQ(launch({"current->value"}, moving({"kernel"})).changes(), "[[1, 2]]"_json);
}

TEST_P(Pointers, ThatASystemCallSetsAndNobodyReadsAreFollowedOrAreAGap) {
    const WatchRun run = launch({"current->value"}, moving({"kernel-unread"}));
    if (run.changes() == "[[1, 2]]"_json) return;
    EXPECT_THAT(run.summary()["gap_codes"], Contains("pointer-followed-late"));
}

TEST_P(Pointers, MoveBeforeAnotherThreadCanUseTheObject) {
    EXPECT_EQ(values_put(launch({"current->value"}, moving({"handoff"}))), from_one_to(200));
}

TEST_P(Pointers, OfAForkedChildGoTheirOwnWay) {
    EXPECT_EQ(launch({"current->value"}, moving({"fork"})).changes(), "[[1, 2], [10, 11], [1, 3]]"_json);
}

TEST_P(Pointers, ThatStayNullAreAGap) {
    const WatchRun run = launch({"root->leaf->value"}, moving({"once"}));
    EXPECT_EQ(run.summary()["exact"], false);
    EXPECT_THAT(run.summary().dump(), HasSubstr("was never watched"));
}

TEST_P(Pointers, AreFollowedInARunningProgramWhichIsLeftUnharmed) {
    Process server(moving({"serve"}));
    server.answer();
    const WatchRun run = attach({"current->value"}, server.pid(), [&] {
        for (const char* request : {"w", "p", "w"}) server.ask(request);
    });
    EXPECT_EQ(run.changes(), "[[0, 1], [101, 102]]"_json);
    server.ask("p");
    EXPECT_EQ(server.ask("w"), "0 203");
}

class Locals : public OnEachEngine {};
ON_EACH_ENGINE(Locals);

TEST_P(Locals, OfARecursionOutnumberTheRegisters) {
    const WatchRun run = launch({"descend::mark"}, moving({"recursion"}));
    EXPECT_EQ(values_put(run), from_one_to(12));
    EXPECT_THAT(run.culprits(), ::testing::Not(Contains("scribble")));
    EXPECT_EQ(run.summary()["exact"], true);
}

TEST_P(Locals, EndAtALongjmp) {
    const WatchRun run = launch({"flee::mark"}, moving({"longjmp"}));
    EXPECT_EQ(values_put(run), from_one_to(8));
    EXPECT_THAT(run.culprits(), Each(::testing::AnyOf("put", "flee")));
}

TEST_P(Locals, EndAtAnException) {
    const WatchRun run = launch({"attempt::mark"}, {build("moving_throw.cpp")});
    EXPECT_EQ(values_put(run), from_one_to(9));
    EXPECT_THAT(run.culprits(), Each(::testing::AnyOf("put", "attempt")));
}

TEST_P(Locals, AreWatchedInOtherThreadsToo) {
    EXPECT_EQ(values_put(launch({"lend::mark"}, moving({"lend"}))), std::vector<long>{7});
}

TEST_P(Locals, OfSeveralThreadsAreAllWatched) {
    EXPECT_THAT(values_put(launch({"descend::mark"}, moving({"threads"}))), SizeIs(150));
}

TEST_P(Locals, OfAFibreLastWhileAnotherRuns) {
    EXPECT_EQ(values_put(launch({"fibre::mark"}, moving({"fibres"}))), from_one_to(2));
}

TEST_P(Locals, OfACallInProgressAreFoundOnAttaching) {
    Process server(moving({"serve"}));
    server.answer();
    server.ask("l");
    EXPECT_EQ(attach({"serve::mark"}, server.pid(), [&] { server.ask("l"); }).changes(), "[[1, 2]]"_json);
    EXPECT_EQ(server.finish().status, 0);
}

class Supervision : public OnEachEngine {};
ON_EACH_ENGINE(Supervision);

TEST_P(Supervision, KeepsTheMaskAndHandlerOfABlockedSigtrap) {
    const WatchRun run = launch({"descend::mark", "current->value"}, moving({"blocked"}));
    EXPECT_EQ(run.out, "blocked 1, handled 1\n");
    EXPECT_EQ(values_put(run), from_one_to(1));
}

TEST_P(Supervision, EndsOnceThereIsNothingToWaitFor) {
    const WatchRun run = launch({"$return->value", "--at", "new_leaf:return"}, moving({"once"}));
    EXPECT_EQ(run.changes(), "[[1, 10]]"_json);
    EXPECT_EQ(run.out, engine() == "ptrace" ? "traced 1\n" : "traced 0\n");
}

TEST_P(Supervision, CountsOnlyArrivalsThatPassTheirCondition) {
    const Words at{"$return->value", "--at", "new_leaf:return", "--at-if", "$return->value == 2"};
    EXPECT_EQ(launch(at, moving({"once"})).changes(), "[[2, 20]]"_json);
}

WatchRun watch_at_line(const Words& arguments, const std::string& mark, const std::string& compiler = {}) {
    const std::string line = "moving_line.c:" + std::to_string(line_of("moving_line.c", mark));
    return watch_launched(arguments + Words{"--at", line, "--at-every"},
                          {build("moving_line.c", {}, compiler)});
}

TEST(Lines, AreFoundInEachCopyThatTheCompilerMade) {
    for (const char* compiler : {"", "clang"}) {
        const WatchRun run = watch_at_line({"*cell"}, "unrolled", compiler);
        EXPECT_EQ(run.column("new"), "[1, 2]"_json) << compiler;
        EXPECT_EQ(run.summary()["exact"], true) << compiler;
    }
}

TEST(Lines, WhoseVariableOneCopyLacksAreAGap) {
    const WatchRun run = watch_at_line({"*spare"}, "fill");
    EXPECT_EQ(run.column("new"), "[3, 0]"_json) << run.err;
    EXPECT_EQ(run.summary()["exact"], false);
    EXPECT_THAT(run.only("notice").dump(), HasSubstr("leaves out 1 of the 2 copies"));
}

TEST(Releases, ThatNeverComeGetAWarning) {
    const auto notices = [](const std::string& until) {
        const Words at{"$return->value", "--at", "new_leaf:return", "--at-every", "--until", until};
        return Json(watch_launched(at, moving({"many", "4"})).all("notice")).dump();
    };
    EXPECT_THAT(notices("scribble"), HasSubstr("--until released no watch: scribble never got"));
    EXPECT_THAT(notices("drop_leaf"), ::testing::Not(HasSubstr("--until")));
}

TEST_P(Supervision, HasNoHitBeforeItsStart) {
    const WatchRun run = launch({"$return->value", "--at", "new_leaf:return"}, moving({"once"}));
    EXPECT_LT(run.start()["time_ns"], run.hits.at(0)["time_ns"]);
}

TEST_P(Supervision, MakesAndReleasesThousandsOfWatches) {
    const Words at{"$return->value", "--at", "new_leaf:return", "--at-every", "--until", "drop_leaf"};
    const WatchRun run = launch(at + Words{"--from", "put"}, moving({"many", "2000"}));
    Json wanted;
    for (long i = 1; i < 2000; i += 2) wanted.push_back({i, -i});
    EXPECT_EQ(run.changes(), wanted);
    EXPECT_EQ(run.hits.front()["origin"][0]["function"], "new_leaf");
    EXPECT_EQ(run.summary()["exact"], true);
}

TEST_P(Supervision, GivesEachThreadItsOwnCopyAlsoInAStaticProgram) {
    for (const std::string& program : {build("moving.c"), build("moving.c", {"-static", "-w"})}) {
        auto values = values_put(launch({"own"}, {program, "own"}));
        std::ranges::sort(values);
        EXPECT_EQ(values, from_one_to(9));
    }
}

TEST_P(Supervision, FollowsALibraryThatIsLoadedTwice) {
    const std::string plugin = build("moving_plugin.c", {"-shared", "-fPIC"}, {}, "libmoving.so");
    const WatchRun run = launch({"libmoving.so::calls"}, moving({"plugin", plugin}));
    EXPECT_EQ(run.changes(), "[[1, 2], [2, 5], [1, 2], [2, 6]]"_json);
    EXPECT_THAT(run.all("moved"), SizeIs(4));
}

TEST_P(Supervision, FollowsAScriptToEachProgramThatHasTheName) {
    const std::string twice =
        build("moving.c") + " fork; ls / >/dev/null; exec " + build("moving.c") + " fork";
    const WatchRun run = launch({"current->value", "--pending"}, {"sh", "-c", twice});
    EXPECT_EQ(run.column("new"), "[2, 11, 3, 2, 11, 3]"_json);
    EXPECT_EQ(run.summary()["exact"], true);
}

TEST_P(Supervision, SaysThatAPendingNameNeverCame) {
    const WatchRun run = launch({"no_such_name", "--pending"}, {"sh", "-c", "ls / >/dev/null; exit 4"});
    EXPECT_EQ(run.status, 4);
    EXPECT_THAT(run.summary().dump(), HasSubstr("'no_such_name' was never watched"));
}

TEST_P(Supervision, LeavesBeforeALeakCheckerNeedsTheProcess) {
    const WatchRun run = launch({"current->value"}, {build("moving.c", {"-fsanitize=address"}), "kernel"});
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_EQ(run.changes(), "[[1, 2]]"_json);
}

TEST_P(Supervision, ReportsTheCrashOfARunningProgramBeforeTheLastHits) {
    Process server(moving({"serve"}));
    server.answer();
    RunningWatch watch(on_engine({"own", "--last", "2", "-p", std::to_string(server.pid().value)}));
    watch.await("start");
    for (int i = 0; i < 5; ++i) server.ask("o");
    server.send("c");
    const WatchRun run = watch.finish();
    EXPECT_EQ(run.only("crash")["address"], "0x63");
    EXPECT_EQ(run.only("crash")["stack"][0]["line"], line_of("moving.c", "crash"));
    EXPECT_EQ(run.column("new"), "[4, 5]"_json);
    EXPECT_EQ(server.finish().status, 128 + SIGSEGV);
}

class Budgets : public OnEachEngine {
protected:
    /// With a budget that gives each engine some thousand hits a second. On an overloaded machine one window
    /// can last long enough to use up a short run's budget, so a run with too little to judge by is followed
    /// by a longer one. The result leaves out the hits before the watch first went off.
    static WatchRun watch_busy(const Words& arguments, std::size_t least_hits) {
        constexpr std::size_t least_windows = 10;
        for (int milliseconds = 800;; milliseconds *= 3) {
            const Words limits{"--budget", engine() == "ptrace" ? "20%" : "3%", "-d",
                               std::to_string(milliseconds) + "ms"};
            RunningWatch watch(on_engine(arguments) + limits + Words{"--", build("busy.c")});
            watch.await("summary");
            WatchRun run = watch.finish();
            const std::vector<long> starts = later_windows(run);
            run.hits.erase(run.hits.begin(),
                           starts.empty() ? run.hits.end() : run.hits.begin() + starts.front());
            if (starts.size() >= least_windows && run.hits.size() >= least_hits) return run;
            if (milliseconds > 20'000) throw std::runtime_error("too few windows: " + run.summary().dump());
        }
    }

    /// The index of the first hit of each window but the first. The program's values grow by one a round.
    static std::vector<long> later_windows(const WatchRun& run) {
        constexpr long rounds_over_table = 16;
        std::vector<long> starts;
        for (std::size_t i = 1; i < run.hits.size(); ++i) {
            if (run.hits[i]["new"].get<long>() - run.hits[i - 1]["new"].get<long>() > rounds_over_table)
                starts.push_back(static_cast<long>(i));
        }
        return starts;
    }

    static std::size_t paths_in(const WatchRun& run) {
        std::set<std::string> paths;
        for (const Json& hit : run.hits) paths.insert(hit["path"].get<std::string>());
        return paths.size();
    }
};
ON_EACH_ENGINE(Budgets);

TEST_P(Budgets, WatchPartOfTheTimeAndFavourNoWriter) {
    const WatchRun run = watch_busy({"counter"}, 500);
    const Words culprits = run.culprits();
    const auto share =
        static_cast<double>(std::ranges::count(culprits, "often")) / static_cast<double>(culprits.size());
    EXPECT_NEAR(share, 0.75, 0.07);
    EXPECT_EQ(run.summary()["exact"], false);
    EXPECT_LT(run.summary()["watched_share"], 1);
    for (const Json& hit : run.hits) {
        const bool is_sure = hit["old"].is_number() && hit["new"].is_number() && !hit.contains("approximate");
        if (is_sure) {
            ASSERT_EQ(hit["new"], hit["old"].get<long>() + 1);
        }
    }
}

TEST_P(Budgets, RotateTheRegistersOverALargeWatch) {
    const WatchRun run = watch_busy({"table"}, 100);
    EXPECT_EQ(run.start()["watches"][0]["cover"], "sampled");
    for (const Json& hit : run.hits)
        ASSERT_EQ(hit["path"], "table[" + std::to_string(hit["new"].get<long>() % 16) + "]");
    EXPECT_GT(paths_in(run), 4);
    EXPECT_LE(run.summary()["watched_share"], 0.25);
}

TEST_P(Budgets, NeverClaimMoreBytesThanTheRegistersHold) {
    const WatchRun run = launch({"entries", "--budget", "2%"}, {build("scopes.c"), "scan"});
    EXPECT_LE(run.summary()["watched_share"], 32.0 / 96);
    EXPECT_EQ(run.summary()["exact"], false);
}

TEST_P(Budgets, AreSuggestedOnceForAHotAddress) {
    RunningWatch watch(on_engine({"counter", "--summary-only"}) + Words{"--", build("busy.c")});
    watch.await("notice");
    EXPECT_THAT(watch.finish().only("notice").dump(), HasSubstr("--budget"));
}

}  // namespace
}  // namespace trapline::testing
