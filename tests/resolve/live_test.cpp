// Real runs: each source, and a replay, must follow the same rules.
#include <filesystem>

#include "os/helpers.hpp"
#include "support/commands.hpp"
#include "trapline/watcher.hpp"

namespace trapline::testing {
namespace {

class Resolving : public OnEachEngine {};
ON_EACH_ENGINE(Resolving);

TEST_P(Resolving, AConditionMeansTheSameLiveAndInAReplay) {
    const Words program{build("resolve_scenes.c"), "rise"};
    const WatchRun live = launch({"level", "--if", "new > 1000"}, program);
    EXPECT_EQ(live.hits.size(), 0U);
    if (engine() == "ptrace") {
        EXPECT_EQ(live.summary()["exact"], true);
    }

    const Scratch scratch;
    tool(on_engine({"watch", "level", "-o", scratch / "all.jsonl"}) + Words{"--"} + program);
    const auto recorded = json_lines(os::read_file(scratch / "all.jsonl").value_or(""));
    const bool lacks_values = std::ranges::any_of(
        recorded, [](const Json& record) { return record["type"] == "hit" && record["new"].is_null(); });
    const Json replayed = tool_json("report", {scratch / "all.jsonl", "--if", "new > 1000"}).back();
    EXPECT_EQ(replayed["hits"], 0);
    EXPECT_EQ(replayed["exact"], !lacks_values);
}

TEST_P(Resolving, AConditionThatCannotBeWorkedOutIsTheSameGapLiveAndInAReplay) {
    const Words program{build("watch_shop.c")};
    const Words condition{"--if", "new > 0"};
    const WatchRun live = launch(Words{"restock:x"} + condition, program);
    EXPECT_EQ(live.hits.size(), 0U);
    EXPECT_EQ(live.summary()["exact"], false);
    EXPECT_THAT(live.summary()["gaps"].dump(), HasSubstr("--if could not be worked out for 1 hit,"));

    const Scratch scratch;
    tool(on_engine({"watch", "restock:x", "-o", scratch / "all.jsonl"}) + Words{"--"} + program);
    const Json replayed = tool_json("report", Words{scratch / "all.jsonl"} + condition).back();
    EXPECT_EQ(replayed["gaps"], live.summary()["gaps"]);
}

class LiveValues : public OnEachEngine {
protected:
    static WatchRun play(const std::string& scene, const Words& options = {}) {
        return launch(Words{"words[0]"} + options, {build("resolve_values.c"), scene});
    }

    /// The perf engine may admit that it does not know a value.
    static void expect_changes(const std::string& scene, const Json& truth) {
        const WatchRun run = play(scene);
        ASSERT_EQ(run.hits.size(), truth.size()) << scene;
        for (std::size_t i = 1; i < truth.size(); ++i) {
            const Json& hit = run.hits[i];
            const bool may_doubt = engine() == "perf";
            EXPECT_TRUE(hit["old"] == truth[i][0] || (may_doubt && hit["old"].is_null())) << scene << hit;
            EXPECT_TRUE(may_doubt ? may_have_stored(hit, truth[i][1]) : hit["new"] == truth[i][1])
                << scene << hit;
        }
    }
};
ON_EACH_ENGINE(LiveValues);

TEST_P(LiveValues, AreCopiedByAFork) {
    NEEDS_X86("atomic additions that are one instruction");
    EXPECT_EQ(play("fork").changes(), "[[0, 6], [6, 9], [6, 9]]"_json);
}

TEST_P(LiveValues, HaveOneHistoryWhereMemoryIsShared) {
    NEEDS_X86("atomic additions that are one instruction");
    expect_changes("shared", "[[0, 6], [6, 9], [9, 12]]"_json);
    expect_changes("vfork", "[[0, 6], [6, 9], [9, 12]]"_json);
}

TEST_P(LiveValues, AreDiscardedWithTheirPage) {
    NEEDS_X86("atomic additions that are one instruction");
    expect_changes("remap", "[[0, 6], [0, 3]]"_json);
    expect_changes("discard", "[[0, 6], [0, 3]]"_json);
    expect_changes("wipe", "[[0, 6], [0, 3], [6, 9]]"_json);
}

/// `trapline watch` as the user nobody, from copies that this user can reach.
class OrdinaryUser : public ::testing::Test {
protected:
    void SetUp() override {
        NEEDS_X86("atomic additions that are one instruction");
        NEEDS(os::kernel_setting("perf_event_paranoid") == 2, "perf events for user code alone");
        std::filesystem::copy(trapline_command(), scratch_ / "trapline");
        std::filesystem::copy(build("resolve_values.c"), scratch_ / "values");
    }

    RunningWatch watch(const Words& arguments, const std::string& scene) const {
        return RunningWatch(arguments + Words{"--", scratch_ / "values", scene}, become_nobody,
                            {scratch_ / "trapline"});
    }

private:
    Scratch scratch_;
};

TEST_F(OrdinaryUser, GetsTheTrueChangesAfterASystemCallOrAGap) {
    const WatchRun run = watch({"words[0]", "--changes"}, "receive").finish();
    EXPECT_EQ(run.changes(), "[[0, 6], [9, 6], [5, 8]]"_json);
    EXPECT_EQ(run.all("unseen").size(), 2U);
    EXPECT_EQ(run.summary()["exact"], true);
    const WatchRun blind = watch({"words[0]", "--changes", "--engine", "perf"}, "receive").finish();
    EXPECT_THAT(blind.summary()["gaps"].dump(), HasSubstr("picked by their old value"));
}

TEST_F(OrdinaryUser, GoesOverToPerfInAFloodAndCountsEachHitOnce) {
    for (const char* spec : {"words[0]", "*cursor"}) {
        RunningWatch running = watch({spec, "--summary-only"}, "flood");
        const auto is_change = [](const Json& record) {
            return record.value("code", "") == "engine-changed";
        };
        wait_for([&] { return std::ranges::any_of(running.records(), is_change); }, "the change of engine");
        const WatchRun run = running.finish();
        EXPECT_EQ(run.start()["engine"], "ptrace");
        EXPECT_EQ(run.summary()["hits"].get<long>() + run.summary()["lost"].get<long>(), std::stol(run.out))
            << spec;
    }
}

TEST(PageProtection, LeavesOutUserOrKernelCodeIfAsked) {
    NEEDS_ENGINE("bpf");
    const auto paths = [](bool exclude_user, bool exclude_kernel) {
        WatchOptions options;
        options.exclude_user = exclude_user;
        options.exclude_kernel = exclude_kernel;
        Words found;
        for (const Hit& hit : Watcher({.command = {build("resolve_scenes.c"), "both"}}, {"table"}, options))
            found.push_back(hit.path);
        return found;
    };
    EXPECT_THAT(paths(false, false), ElementsAre("table[100]", "table[200]"));
    EXPECT_THAT(paths(true, false), ElementsAre("table[200]"));
    EXPECT_THAT(paths(false, true), ElementsAre("table[100]"));
}

TEST(AlternateStack, LeadsOnToTheInterruptedCodeInAHitAndInACrash) {
    const WatchRun run = watch_launched({"leaf:x", "--last", "1", "--engine", "ptrace"},
                                        {build("stack_shapes.c"), "alternate"});
    ASSERT_EQ(run.hits.size(), 1U);
    for (const Json& record : {run.hits[0], run.only("crash")}) {
        EXPECT_THAT(functions_of(record), ::testing::IsSupersetOf({"handler", "interrupted", "main"}));
        EXPECT_FALSE(record.contains("stack_truncated"));
    }
}

}  // namespace
}  // namespace trapline::testing
