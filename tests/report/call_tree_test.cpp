#include <gmock/gmock.h>

#include "report/runs.hpp"
#include "report/short_names.hpp"
#include "report/wording.hpp"
#include "select/pattern.hpp"

namespace trapline::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

/// `times` changes by `step`, under these functions, innermost first.
struct Changes {
    std::vector<std::string> functions;
    int step;
    int times = 1;
};

Records run_by_function(const std::vector<Changes>& changes) {
    Records hits;
    std::int64_t value = 1;
    for (const auto& [functions, step, times] : changes) {
        std::vector<Frame> frames;
        frames.reserve(functions.size());
        for (const std::string& function : functions) frames.push_back(frame_at(function, 1));
        const Stack stack(frames);
        for (int i = 0; i < times; ++i, value += step)
            hits.emplace_back(write_by(stack, value, value + step));
    }
    return run_of(hits, {.by = GroupBy::function});
}

/// The rows above the tree.
std::string imbalances_of(const std::vector<Changes>& changes) {
    const std::string text = render(run_by_function(changes), Format::text);
    const std::size_t heading = text.find("leave the value changed:\n");
    if (heading == std::string::npos) return "";
    const std::size_t begin = text.find('\n', heading) + 1;
    return text.substr(begin, text.find("\n\n", begin) - begin);
}

const std::vector<Changes> leaky_export{{{"add", "ref", "draw", "main"}, +1, 100},
                                        {{"add", "unref", "draw", "main"}, -1, 100},
                                        {{"add", "ref", "save", "main"}, +1, 100},
                                        {{"add", "unref", "save", "main"}, -1, 96}};

TEST(ByFunction, CountsAHitOnceForEachFunctionOnItsStack) {
    Records records = run_by_function({{{"add", "walk", "walk", "main"}, +1, 3}, {{"add", "main"}, -1}});
    std::map<std::string, std::pair<std::uint64_t, std::string>> sites;
    for (const Site& site : summary_in(records).sites)
        sites[site.frame.function] = {site.count, to_string(site.net)};
    const decltype(sites) expected{{"add", {4, "2"}}, {"main", {4, "2"}}, {"walk", {3, "3"}}};
    EXPECT_EQ(sites, expected);
}

TEST(ByFunction, LeadsWithTheCallerBehindTheHelpers) {
    EXPECT_EQ(imbalances_of(leaky_export), "  +4  save  bank.c  called from main");
    EXPECT_EQ(imbalances_of({{{"add", "ref", "draw", "main"}, +1},
                             {{"add", "unref", "draw", "main"}, -1},
                             {{"add", "ref", "keep", "main"}, +1}}),
              "  +1  keep  bank.c  called from main");
}

TEST(ByFunction, BlamesTheCallerThatUndoesTooLittle) {
    EXPECT_EQ(imbalances_of({{{"ref", "save", "main"}, +1, 100}, {{"unref", "save", "main"}, -1, 96}}),
              "  +4  save  bank.c  called from main");
}

TEST(ByFunction, PassesOverCallsThatCancelEachOther) {
    const std::vector<Changes> balanced{{{"open", "main"}, +1, 50}, {{"close", "main"}, -1, 50}};
    EXPECT_EQ(imbalances_of(balanced), "");
    EXPECT_EQ(imbalances_of({balanced[0], balanced[1], {{"keep", "main"}, +1}}),
              "  +1  keep  bank.c  called from main\n      as much as this line makes: keep bank.c:1");
}

TEST(ByFunction, NamesTheOneLineThatMakesAsMuchAsIsLeft) {
    EXPECT_EQ(imbalances_of({{{"wrap", "encode", "main"}, +1, 150},
                             {{"remember", "wrap", "encode", "main"}, +1},
                             {{"encode", "main"}, -1, 150}}),
              "  +1  encode  bank.c  called from main\n      as much as this line makes: remember bank.c:1");
}

TEST(ByFunction, FindsALeakThatTheStartOfTheWatchHides) {
    EXPECT_EQ(imbalances_of({{{"main"}, -1}, {{"keep", "main"}, +1}}),
              "  +1  keep  bank.c  called from main\n      as much as this line makes: keep bank.c:1");
}

TEST(ByFunction, IsReplayedAndMergedFromSummariesAlone) {
    const std::string recording =
        render(run_by_function(leaky_export), Format::json, {.summary_only = true, .by = GroupBy::function});
    const std::string text = render(replayed({recording, recording}), Format::text);
    EXPECT_THAT(text, HasSubstr("  +8  save  bank.c  called from main\n"));
    EXPECT_THAT(text, ContainsRegex("400 +0 +draw"));
}

const std::string long_template =
    "std::vector<std::pair<std::string, long>, std::allocator<long> >::push_back";

Records run_through_the_library() {
    return run_of({write_by(
        stack_of({{"std::construct_at", 1}, {"std::inner", 2}, {long_template, 3}, {"enlist", 4}}), 1, 2)});
}

TEST(OwnCode, StandsOutUnlessEverythingIsAskedFor) {
    const std::string folded = render(run_through_the_library(), Format::text);
    EXPECT_THAT(folded, HasSubstr("... 2 frames of the C++ library, from std::vector<...>::push_back\n"));
    EXPECT_THAT(folded, ContainsRegex("std::construct_at +bank.c:1 +enlist bank.c:4"));
    EXPECT_THAT(folded, Not(HasSubstr("std::inner")));
    const std::string whole = render(run_through_the_library(), Format::text, {.every_stack = true});
    EXPECT_THAT(whole, ::testing::AllOf(HasSubstr("std::inner"), HasSubstr(long_template)));
}

TEST(OwnCode, DividesTheRankingOfALibrarysFunction) {
    const Stack enlist = stack_of({{"std::construct_at", 1}, {"enlist", 4}});
    const Stack recruit = stack_of({{"std::construct_at", 1}, {"recruit", 9}});
    Records records = run_of({write_by(enlist, 1, 2), write_by(enlist, 2, 3), write_by(recruit, 3, 4)});
    EXPECT_EQ(summary_in(records).sites.size(), 1U);
    const std::string recording = render(records, Format::json, {.summary_only = true});
    EXPECT_THAT(
        render(replayed({recording, recording}), Format::text),
        ContainsRegex(
            "4 +67% +std::construct_at +bank.c:1 +enlist bank.c:4 +.4\n +2 +33% .* recruit bank.c:9"));
}

TEST(ShortNames, OfRustAndGoAreThoseOfTheSource) {
    const Frame sell{.function = "example.com/shop/stock.(*Store).Sell", .file = "stock.go"};
    EXPECT_EQ(report::short_function_of(sell), "stock.(*Store).Sell");
    for (const char* name : {"stock.(*Store).Sell", "Store.Sell", "Sell", "stock.*"})
        EXPECT_TRUE(select::matches(name, sell)) << name;
    for (const char* name : {"ell", "Shop.Sell", "other.Store.Sell"})
        EXPECT_FALSE(select::matches(name, sell)) << name;
    const Frame pay = frame_at("<bank::Account as bank::Payer>::pay", 1);
    for (const char* name : {"Account::pay", "bank::Payer::pay"})
        EXPECT_TRUE(select::matches(name, pay)) << name;
    EXPECT_FALSE(select::matches("Card::pay", pay));
}

TEST(ShortNames, KeepWhatIsNoArgumentAndCanBeTypedBack) {
    const std::vector<std::pair<std::string, std::string>> names{
        {"std::vector<int>::size", "std::vector<int>::size"},
        {long_template, "std::vector<...>::push_back"},
        {"std::basic_ostream<char, std::char_traits<char> >::operator<<",
         "std::basic_ostream<...>::operator<<"},
        {"<alloc::sync::Arc<std::sync::Mutex<u32>> as core::clone::Clone>::clone",
         "<alloc::sync::Arc<...> as core::clone::Clone>::clone"},
        {"core::ptr::drop_in_place<fn(alloc::string::String) -> u32>", "core::ptr::drop_in_place<...>"}};
    for (const auto& [name, shortened] : names) {
        EXPECT_EQ(report::shorten_templates(name), shortened);
        EXPECT_TRUE(select::matches(shortened, frame_at(name, 1))) << shortened;
    }
}

}  // namespace
}  // namespace trapline::testing
