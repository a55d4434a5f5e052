// The options that shape the output, and the text for people.
#include "support/processor.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class Options : public OnEachEngine {
protected:
    static Outcome in_text(const Words& arguments, const Words& program) {
        return run(Words{trapline_command(), "watch"} + on_engine(arguments) + Words{"--"} + program);
    }

    static std::size_t occurrences(const std::string& text, const std::string& word) {
        std::size_t count = 0;
        for (auto at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
        return count;
    }
};
ON_EACH_ENGINE(Options);

TEST_P(Options, ChangesLeavesOutWritesOfTheSameValue) {
    const WatchRun run = launch({"stock", "--changes"}, {build("watch_shop.c")});
    EXPECT_EQ(run.changes(), "[[40, 52], [52, 49]]"_json);
    EXPECT_EQ(run.summary()["hits"], 2);
}

TEST_P(Options, ChangesKeepsAWritePastTheEndOfAText) {
    const WatchRun run = launch({"label", "--changes"}, {build("watch_label.c")});
    EXPECT_EQ(run.changes(), R"([["label", "ab"], ["ab\u0000el", "ab\u0000XXXXX"]])"_json);
}

TEST_P(Options, RegistersAreThoseAtTheTrap) {
    EXPECT_EQ(launch({"stock", "--registers"}, {build("watch_shop.c")})
                  .hits.at(1)["registers"][first_argument_register],
              "0x31");
}

TEST_P(Options, TextShowsValuesAndEachStackOnceUnlessAsked) {
    const Outcome text = in_text({"stock"}, {build("watch_shop.c")});
    EXPECT_EQ(text.out, "stock 49\n");
    EXPECT_THAT(text.err, HasSubstr("40 -> 52"));
    EXPECT_THAT(text.err, HasSubstr("watch_shop.c:" + std::to_string(line_of("watch_shop.c", "adjust"))));
    EXPECT_THAT(text.err, Not(HasSubstr("\x1b")));

    const Words flood{build("watch_family.c"), "flood", "8"};
    EXPECT_LT(occurrences(in_text({"last_id"}, flood).err, " main "), 8);
    EXPECT_GE(occurrences(in_text({"last_id", "-g"}, flood).err, " main "), 8);
}

TEST_P(Options, TextThinsOutAFloodAndRanksTheWritersExactly) {
    const Outcome text = in_text({"last_id"}, {build("watch_family.c"), "flood", "5000"});
    EXPECT_LT(occurrences(text.err, "\n"), 1000);
    EXPECT_THAT(text.err, ContainsRegex("4,?500 +90% +often.*500 +10% +seldom"));
}

TEST(Help, GivesExamplesAndTheVersion) {
    const Outcome help = run({trapline_command(), "watch", "--help"});
    EXPECT_THAT(help.out, HasSubstr("trapline watch balance -- ./bank"));
    EXPECT_EQ(help.status, 0);
    EXPECT_THAT(run({trapline_command(), "--version"}).out, HasSubstr(version()));
}

}  // namespace
}  // namespace trapline::testing
