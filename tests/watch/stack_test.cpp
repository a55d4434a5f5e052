// The stack of a hit, in programs of every make.
#include <fmt/format.h>

#include <filesystem>

#include "watch/run.hpp"

namespace trapline::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;

class Stacks : public OnEachEngine {
protected:
    static void expect_whole_stack(const WatchRun& run) {
        ASSERT_EQ(run.changes(), "[[40, 52], [52, 49], [49, 49]]"_json);
        const Words names{"adjust", "restock", "trade", "main"};
        for (std::size_t i = 0; i < names.size(); ++i) {
            const Json frame = run.hits[0]["stack"].at(i);
            EXPECT_EQ(frame["function"], names[i]);
            EXPECT_EQ(frame["line"], line_of("watch_shop.c", names[i]));
            EXPECT_EQ(frame["inlined"], i == 0);
        }
        EXPECT_FALSE(run.hits[0].contains("stack_truncated"));
    }

    static std::string tool(const Words& command) {
        const Outcome outcome = run(command);
        if (outcome.status != 0) throw std::runtime_error(command[0] + ": " + outcome.err);
        return outcome.out;
    }

    Scratch scratch;
};
ON_EACH_ENGINE(Stacks);

TEST_P(Stacks, AreWholeHoweverTheProgramWasBuilt) {
    for (const Words& flags : {Words{}, Words{"-O0"}, Words{"-static"}, Words{"-gdwarf-4", "-gz"}}) {
        SCOPED_TRACE(::testing::PrintToString(flags));
        expect_whole_stack(launch({"stock"}, {build("watch_shop.c", flags)}));
    }
    expect_whole_stack(launch({"stock"}, {build("watch_shop.c", {}, "clang")}));
}

TEST_P(Stacks, OutliveAProgramThatCrashes) {
    const WatchRun run = launch({"stock"}, {build("watch_shop.c"), "crash"});
    expect_whole_stack(run);
    EXPECT_EQ(run.status, 128 + SIGILL);
}

TEST_P(Stacks, ComeFromALinkedDebugFile) {
    tool({"objcopy", "--only-keep-debug", build("watch_shop.c"), scratch / "shop.debug"});
    tool({"objcopy", "--strip-all", "--add-gnu-debuglink", scratch / "shop.debug", build("watch_shop.c"),
          scratch / "shop"});
    expect_whole_stack(launch({"stock"}, {scratch / "shop"}));
}

TEST_P(Stacks, ComeFromDebuginfod) {
    const std::string id = "0123456789abcdef0123456789abcdef01234567";
    const std::string program = build("watch_shop.c", {"-Wl,--build-id=0x" + id});
    std::filesystem::create_directories(scratch / ("server/buildid/" + id));
    tool({"objcopy", "--only-keep-debug", program, scratch / ("server/buildid/" + id + "/debuginfo")});
    tool({"strip", "-o", scratch / "shop", program});
    const Words command{"env", "DEBUGINFOD_URLS=file://" + scratch / "server",
                        "DEBUGINFOD_CACHE_PATH=" + scratch / "cache", trapline_command()};
    expect_whole_stack(
        RunningWatch(on_engine({"stock"}) + Words{"--", scratch / "shop"}, {}, command).finish());
}

TEST_P(Stacks, OfAStrippedProgramHaveEveryFrameAndNoWrongName) {
    const std::string program = build("watch_shop.c", {"-no-pie"});
    tool({"strip", "-o", scratch / "shop", program});
    const WatchRun run = launch({fmt::format("{}/4", address_of(program, "stock"))}, {scratch / "shop"});
    EXPECT_EQ(run.column("new"), "[52, 49, 49]"_json);
    for (int i = 0; i < 3; ++i) {
        EXPECT_EQ(run.hits.at(0)["stack"].at(i)["module"], scratch / "shop");
        EXPECT_EQ(functions_of(run.hits.at(0))[i], "?");
    }
    EXPECT_THAT(functions_of(run.hits.at(0)), Contains(::testing::StartsWith("__libc_start_main")));
}

TEST_P(Stacks, PassThroughLibc) {
    const WatchRun run = launch({"word"}, {build("watch_accesses.c"), "sort"});
    ASSERT_THAT(run.culprits(), ElementsAre("compare"));
    EXPECT_THAT(functions_of(run.hits[0]), ::testing::IsSupersetOf({"sort", "main"}));
}

TEST_P(Stacks, NameALibraryThatCameAndWent) {
    const std::string plugin = build("watch_plugin.c", {"-shared", "-fPIC"});
    RunningWatch watch(on_engine({"word"}) + Words{"--", build("watch_accesses.c"), "plugin"},
                       [&] { setenv("PLUGIN", plugin.c_str(), 1); });
    const WatchRun run = watch.finish();
    ASSERT_EQ(run.changes(), "[[0, 88]]"_json);
    EXPECT_EQ(run.hits[0]["stack"][0]["line"], line_of("watch_plugin.c", "plugin_store"));
    EXPECT_EQ(functions_of(run.hits[0]).at(1), "use_plugin");
}

TEST_P(Stacks, PassThroughTheProgramsOwnSignals) {
    const WatchRun run = launch({"word"}, {build("watch_accesses.c"), "signals"});
    EXPECT_EQ(run.out, "13\n");
    EXPECT_EQ(run.culprits(), Words(13, "on_signal"));
    for (const Json& hit : run.hits) ASSERT_THAT(functions_of(hit), Contains("take_signals"));
}

TEST_P(Stacks, PassLargeFramesOrAreAGapOfFrom) {
    const WatchRun run = launch({"total", "--from", "large_frames"}, {build("scopes.c"), "large"});
    // A sample cannot hold that much of a stack.
    const bool is_cut = engine() == "perf";
    EXPECT_EQ(run.hits.size(), is_cut ? 0 : 4);
    EXPECT_EQ(run.summary()["gap_codes"], is_cut ? Json::array({"stack-truncated"}) : Json::array());
    for (const Json& hit : run.hits) EXPECT_FALSE(hit.contains("stack_truncated"));
}

TEST_P(Stacks, OfAFibreEndWhereItBegan) {
    const WatchRun run = launch({"word"}, {build("watch_accesses.c"), "fibre"});
    ASSERT_THAT(run.culprits(), ElementsAre("set_word"));
    EXPECT_EQ(functions_of(run.hits[0]).at(1), "fibre_body");
    EXPECT_LE(run.hits[0]["stack"].size(), 3);
}

TEST_P(Stacks, OfProgramsBuiltWithSanitizers) {
    for (const char* flag : {"-fsanitize=address,undefined", "-fsanitize=thread"}) {
        const std::string program = build("watch_shop.c", {flag});
        // ThreadSanitizer cannot start under the address randomisation of some kernels.
        NEEDS(run({program}).status == 0, "a kernel that runs programs built with " << flag);
        const WatchRun run = launch({"stock"}, {program});
        expect_whole_stack(run);
        EXPECT_EQ(run.status, 0) << run.err;
    }
}

TEST_P(Stacks, OfRust) {
    NEEDS_PROGRAM("rustc");
    tool({"rustc", "-g", "-O", "-o", scratch / "tally", target_source("watch_tally.rs")});
    const WatchRun run = launch({"watch_tally::TALLY"}, {scratch / "tally"});
    ASSERT_EQ(run.changes(), "[[0, 4], [4, 9]]"_json);
    EXPECT_THAT(functions_of(run.hits[0]),
                ::testing::IsSupersetOf({"watch_tally::record", "watch_tally::main"}));
}

TEST_P(Stacks, OfGo) {
    NEEDS_PROGRAM("go");
    tool({"go", "build", "-o", scratch / "tally", target_source("watch_tally.go")});
    const WatchRun run = launch({"main.tally"}, {scratch / "tally"});
    ASSERT_EQ(run.changes(), "[[0, 4], [4, 9]]"_json);
    EXPECT_EQ(run.culprits()[0], "main.record");
    EXPECT_EQ(functions_of(run.hits[0]).at(1), "main.main.func1");
}

}  // namespace
}  // namespace trapline::testing
