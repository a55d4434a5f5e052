// Locals, lines and calls, in the copies that compilers make of them and the slots that they share.
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

struct Compilation {
    std::string compiler;
    std::string level;
};

void PrintTo(const Compilation& compilation, std::ostream* out) {  // NOLINT(readability-identifier-naming)
    *out << compilation.compiler << "_" << compilation.level.substr(1);
}

class Copies : public ::testing::TestWithParam<Compilation> {
protected:
    static WatchRun watch(const Words& arguments, const std::string& scene) {
        const auto& [compiler, level] = GetParam();
        const Words flags{level, "-fstack-clash-protection"};
        return watch_launched(arguments,
                              {build("scopes.c", flags, compiler == "gcc" ? "" : compiler), scene});
    }

    static std::string line(const std::string& mark) {
        return "scopes.c:" + std::to_string(line_of("scopes.c", mark));
    }

    static void expect_exactly(const WatchRun& run, const Json& values) {
        EXPECT_EQ(run.column("new"), values) << run.err;
        EXPECT_EQ(run.summary()["gap_codes"], Json::array());
    }
};

INSTANTIATE_TEST_SUITE_P(, Copies,
                         ::testing::Values(Compilation{"gcc", "-O0"}, Compilation{"gcc", "-O2"},
                                           Compilation{"clang", "-O0"}, Compilation{"clang", "-O2"}),
                         ::testing::PrintToStringParamName());

TEST_P(Copies, AnotherVariableInTheSlotIsNotTheLocal) {
    expect_exactly(watch({"blocks::price"}, "blocks"), {1, 2});
    expect_exactly(watch({"lent_blocks::price"}, "lent"), {1});
}

TEST_P(Copies, TheLocalOfAtEndsWithItsBlockAndItsCall) {
    const WatchRun run = watch({"price", "--at", line("price")}, "blocks");
    expect_exactly(run, {1, 2});
    EXPECT_EQ(run.all("moved").back()["address"], nullptr);
}

TEST_P(Copies, ALocalIsWatchedInInlinedCallsAndInAChildOfVfork) {
    expect_exactly(watch({"tally::sum"}, "inlined"), {1, 2, 3});
    expect_exactly(watch({"tally::sum"}, "vfork"), {1, 2, 3});
}

TEST_P(Copies, ALocalInAnotherThreadsForkIsAGap) {
    const WatchRun run = watch({"lend_to_fork::lent"}, "fork");
    EXPECT_EQ(run.column("new"), "[1]"_json) << run.err;
    EXPECT_EQ(run.summary()["gap_codes"], Json::array({"other-process"}));
}

TEST_P(Copies, InlinedCallsAreSeenButNotVouchedFor) {
    const WatchRun calls = watch({"tally:x"}, "inlined");
    EXPECT_EQ(calls.culprits(), Words(3, "tally"));
    EXPECT_EQ(calls.summary()["gap_codes"], Json::array({"inlined-calls"}));
    const WatchRun cells = watch({"*cell", "--at", "fill", "--at-every"}, "inlined");
    EXPECT_EQ(cells.column("new"), "[4, 5]"_json) << cells.err;
    EXPECT_EQ(cells.summary()["gap_codes"], Json::array({"inlined-calls"}));
}

TEST_P(Copies, ALocalOfARealignedFrameIsFoundOrRefused) {
    const WatchRun run = watch({"realigned::errors"}, "realigned");
    // There, the debug information of clang 14 has it only from its first use.
    if (GetParam().compiler == "clang" && GetParam().level == "-O2" && run.all("hit").empty())
        EXPECT_THAT(run.err, ::testing::HasSubstr("not known when the call starts"));
    else
        expect_exactly(run, {1});
}

TEST_P(Copies, TheLineOfAtIsWatchedItself) {
    const WatchRun run = watch({"entry->offset:r", "--at", line("scan"), "--at-every"}, "scan");
    EXPECT_EQ(run.culprits(), Words(4, "scan"));
    EXPECT_EQ(run.summary()["exact"], true);
}

TEST(Functions, AreNotQuietlyTakenForVariables) {
    const Words program{build("scopes.c"), "none"};
    const WatchRun library = watch_launched({"index"}, program);
    EXPECT_NE(library.status, 0);
    EXPECT_THAT(library.err, ::testing::HasSubstr("write main::index"));
    EXPECT_EQ(watch_launched({"scan"}, program).all("notice").at(0)["code"], "ambiguous-name");
}

}  // namespace
}  // namespace trapline::testing
