// Watches on the parts of containers as those change, and how values are shown.
#include <filesystem>
#include <fstream>

#include "watch/run.hpp"

namespace trapline::testing {
namespace {

using ::testing::HasSubstr;

class Containers : public ::testing::TestWithParam<std::string> {
protected:
    void SetUp() override {
        NEEDS(GetParam() == "gcc" ||
                  run({"clang++", "-stdlib=libc++", "-E", "-include", "version", "-xc++", "/dev/null"})
                          .status == 0,
              "clang++ with libc++");
    }

    static WatchRun churn(const Words& arguments) {
        return watch_launched(
            arguments, {GetParam() == "gcc" ? build("languages.cpp", {"-O0"})
                                            : build("languages.cpp", {"-O0", "-stdlib=libc++"}, "clang++"),
                        "churn"});
    }
};

INSTANTIATE_TEST_SUITE_P(, Containers, ::testing::Values("gcc", "clang"),
                         [](const auto& each) { return each.param; });

TEST_P(Containers, AreFollowedToTheirElementsUntilThoseAreFreed) {
    EXPECT_EQ(churn({"prices[0]", "--changes"}).column("new"), "[1, 2, 3, 4, 5, 6, 7, 8, 9]"_json);
    for (const char* element : {"ages[7]", "seats[7]"}) {
        const WatchRun run = churn({element, "--changes"});
        EXPECT_EQ(run.column("new"), "[1, 10, 2, 20]"_json) << element << run.err;
        EXPECT_EQ(run.all("moved").back()["address"], nullptr);
        EXPECT_EQ(run.summary()["gaps"], "[]"_json);
    }
    EXPECT_EQ(churn({"queue[0]", "--changes", "--from", "churn", "--not-from", "std::*"}).column("new"),
              "[1, 31, 61]"_json);
}

TEST_P(Containers, HaveNoSizeThatOnlyTheMiddleOfAMoveGives) {
    const Json sizes = churn({"prices.size()", "--changes"}).column("new");
    // libc++ 19 empties a vector, in a state that is whole, before it gives it the new buffer.
    const bool is_emptied = GetParam() == "clang" && sizes.size() > 1 && sizes[1] == 0;
    EXPECT_EQ(sizes, is_emptied ? "[1, 0, 2, 0, 3, 4, 0, 5, 6, 7, 8, 0, 9]"_json
                                : "[1, 2, 3, 4, 5, 6, 7, 8, 9]"_json);
}

TEST_P(Containers, HaveTheirCountWatchedThroughDestructorsButNotThroughFree) {
    EXPECT_EQ(churn({"shared.use_count()", "--changes", "--not-from", "*reset"}).column("new"),
              "[2, 1, 2, 1]"_json);
}

TEST(Values, ReadAsInTheSourceBesideWhatTheRecordingHeld) {
    const Scratch scratch;
    const WatchRun run = watch_launched({"Sensor<Item,2>::reading", "--from", "Sensor<Item,2>::poll",
                                         "--show", "row", "--show", "prices", "-o", scratch / "run.jsonl"},
                                        {build("languages.cpp", {"-O0"}), "churn"});
    ASSERT_EQ(run.hits.size(), 1U) << run.err;
    EXPECT_EQ(run.hits[0]["show"]["row"], "010000000200000003000000");
    EXPECT_EQ(run.hits[0]["show_texts"],
              R"({"row": "{1, 2, 3}", "prices": "{9, 0, 0, 0, 0, 0, 0, 0, 0}"})"_json);
    EXPECT_THAT(testing::run({trapline_command(), "report", scratch / "run.jsonl"}).out,
                HasSubstr("row = {1, 2, 3}"));
}

TEST(Values, WithNoTypeAreInHexIfTheyAreAddresses) {
    const WatchRun run = watch_launched({"(void*)&prices/8", "--engine", "ptrace", "-n", "1"},
                                        {build("languages.cpp", {"-O0"}), "churn"});
    ASSERT_EQ(run.hits.size(), 1U) << run.err;
    EXPECT_EQ(std::stoull(run.hits[0]["new_text"].get<std::string>(), nullptr, 16), run.hits[0]["new"]);
}

TEST(Hints, LeadPastAScriptToPending) {
    const Scratch scratch;
    std::ofstream(scratch / "start") << "#!/bin/sh\nexec " << build("watch_shop.c") << "\n";
    std::filesystem::permissions(scratch / "start", std::filesystem::perms::owner_all);
    const WatchRun refused = watch_launched({"stock"}, {scratch / "start"});
    EXPECT_THAT(refused.err, HasSubstr("is a script; add --pending"));
    EXPECT_THAT(refused.err, ::testing::Not(HasSubstr("-g")));
    EXPECT_THAT(watch_launched({"stock"}, {"sh", "-c", build("watch_shop.c")}).err,
                ::testing::AllOf(HasSubstr("add --pending"), ::testing::Not(HasSubstr("with -g"))));
    EXPECT_EQ(watch_launched({"stock", "--pending"}, {scratch / "start"}).hits.size(), 3U);
}

}  // namespace
}  // namespace trapline::testing
