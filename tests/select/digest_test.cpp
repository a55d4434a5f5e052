#include "select/digest.hpp"

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <thread>

#include "select/made_up.hpp"
#include "select/pattern.hpp"
#include "select/selector.hpp"
#include "select/stack_table.hpp"
#include "trapline/error.hpp"

namespace trapline::testing {
namespace {

using select::Digest;
using select::Selector;
using select::Verdict;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

Summary summary_of(const Selection& selection, const std::vector<Hit>& hits) {
    Selector selector(selection);
    Digest digest(selection);
    for (const Hit& hit : hits)
        if (selector.accepts(hit, Verdict::holds)) digest.add(hit);
    Summary summary;
    digest.summarize(summary);
    return summary;
}

/// "function:line count net" for each site.
std::vector<std::string> ranking(const Selection& selection, const std::vector<Hit>& hits) {
    std::vector<std::string> rows;
    for (const Site& site : summary_of(selection, hits).sites)
        rows.push_back(site.frame.function + ':' + std::to_string(site.frame.line) + ' ' +
                       std::to_string(site.count) + ' ' + to_string(site.net));
    return rows;
}

std::vector<Hit> reference_counting() {
    Hit other_thread = write_by(stack_of({{"get", 1}, {"leaker", 20}}), 1, 2);
    other_thread.tid = Tid(43);
    return {write_by(stack_of({{"put", 2}, {"reader", 11}}), 1, 0),
            write_by(stack_of({{"get", 1}, {"reader", 10}}), 0, 1), other_thread,
            write_by(stack_of({{"get", 1}, {"get", 3}, {"leaker", 20}}), 2, 3), other_thread};
}

TEST(Digest, RanksSitesByCount) {
    EXPECT_THAT(ranking({}, reference_counting()), ElementsAre("get:1 4 4", "put:2 1 -1"));
}

TEST(Digest, KeepsTheMostFrequentStackOfASite) {
    const Stack stack = summary_of({}, reference_counting()).sites[0].stack;
    ASSERT_EQ(stack.size(), 2);
    EXPECT_EQ(stack[1].function, "leaker");
}

TEST(Digest, CountsManyEqualHitsAtOnce) {
    Digest digest({});
    for (const Hit& hit : reference_counting()) digest.add(hit);
    digest.add(write_by(stack_of({{"put", 2}, {"writer", 30}}), 5, 3), 10);
    const Site top = digest.sites().at(0);
    EXPECT_EQ(digest.hits(), 15);
    EXPECT_EQ(top.count, 11);
    EXPECT_EQ(to_string(top.net), "-21");
    EXPECT_EQ(top.stack[1].function, "writer");
}

TEST(Digest, ByCallerSkipsRecursionAndGivesALineOnlyIfThereIsOne) {
    EXPECT_THAT(ranking({.by = GroupBy::caller}, reference_counting()),
                ElementsAre("leaker:20 3 3", "reader:0 2 0"));
}

TEST(Digest, ByStackIgnoresWhereTheProgramWasLoaded) {
    std::vector<Hit> hits = reference_counting();
    std::vector<Frame> moved(hits[0].stack.begin(), hits[0].stack.end());
    for (Frame& frame : moved) frame.address = 0x7f0000000000 + frame.line;
    hits.push_back(write_by(Stack(moved), 1, 0));
    EXPECT_THAT(ranking({.by = GroupBy::stack}, hits),
                ElementsAre("put:2 2 -2", "get:1 2 2", "get:1 1 1", "get:1 1 1"));
}

TEST(Digest, ByThreadNamesTheThread) {
    const Summary summary = summary_of({.by = GroupBy::thread}, reference_counting());
    ASSERT_EQ(summary.sites.size(), 2);
    EXPECT_EQ(summary.sites[1].tid, Tid(43));
    EXPECT_EQ(summary.sites[1].comm, "bank");
    EXPECT_EQ(summary.sites[1].count, 2);
}

TEST(Digest, TellsNamelessCodeApartByOffset) {
    const auto at = [](std::uint64_t offset) {
        return write_by(Stack({{.module = "/bin/stripped", .offset = offset}}), 0, 0);
    };
    EXPECT_EQ(summary_of({}, {at(16), at(32), at(16), write_by({}, 0, 0)}).sites.size(), 3);
}

TEST(Digest, NetIsExactFor64BitsAndUnknownWhenAValueIs) {
    Hit hit = write_by(stack_of({{"f", 1}}), 0, 0);
    hit.old_value = UINT64_MAX - 3;
    hit.new_value = UINT64_MAX;
    EXPECT_THAT(ranking({}, {hit, hit}), ElementsAre("f:1 2 6"));
    Hit unsure = hit;
    unsure.approximate = true;
    EXPECT_THAT(ranking({}, {hit, unsure}), ElementsAre("f:1 2 ?"));
    hit.old_value = {};
    EXPECT_THAT(ranking({}, {hit}), ElementsAre("f:1 1 ?"));
}

TEST(Selector, ChangesOnlyKeepsWhatMayBeAChange) {
    Selector selector({.changes_only = true});
    Hit hit = write_by({}, 1, 1);
    EXPECT_FALSE(selector.accepts(hit, Verdict::holds));
    hit.approximate = true;
    EXPECT_TRUE(selector.accepts(hit, Verdict::holds));
    hit.approximate = false;
    hit.old_value = hit.new_value = std::nan("");
    EXPECT_FALSE(selector.accepts(hit, Verdict::holds));
    hit.old_value = hit.new_value = {};
    EXPECT_TRUE(selector.accepts(hit, Verdict::holds));
    hit.access = Access::read;
    EXPECT_FALSE(selector.accepts(hit, Verdict::holds));
    EXPECT_THAT(selector.gap().value_or(""), HasSubstr("kept 2 writes"));
}

TEST(Selector, AnUndecidedHitIsLeftOutAndMakesAGapUnlessAFilterBarsItAnyway) {
    Selector selector({.changes_only = true});
    const Hit unknown{.access = Access::write};
    EXPECT_FALSE(selector.accepts(unknown, Verdict::fails));
    EXPECT_FALSE(selector.accepts({.access = Access::read}, Verdict::undecided));
    EXPECT_EQ(selector.gap(), std::nullopt);
    EXPECT_FALSE(selector.accepts(unknown, Verdict::undecided));
    EXPECT_THAT(selector.gap().value_or(""), HasSubstr("for 1 hit,"));
}

TEST(Selector, NotFromWinsOverFrom) {
    EXPECT_THAT(ranking({.from = {"reader", "leaker"}, .not_from = {"get"}}, reference_counting()),
                ElementsAre("put:2 1 -1"));
}

TEST(Selector, WarnsOfAPatternThatNeverMatched) {
    Selector selector({.from = {"reader"}, .not_from = {"leeker"}});
    for (const Hit& hit : reference_counting()) selector.accepts(hit, Verdict::holds);
    ASSERT_EQ(selector.warnings().size(), 1);
    EXPECT_THAT(selector.warnings()[0].text, HasSubstr("--not-from 'leeker'"));
    EXPECT_THAT(selector.warnings()[0].text, HasSubstr("'leaker'"));
}

TEST(Selector, StaysRightWhenEveryHitBringsAFreshStack) {
    Selector selector({.not_from = {"odd"}});
    Digest digest({});
    for (int i = 0; i < 6000; ++i) {
        const Hit hit = write_by(stack_of({{i % 2 != 0 ? "odd" : "even", 1}}), 0, 1);
        if (selector.accepts(hit, Verdict::holds)) digest.add(hit);
    }
    ASSERT_EQ(digest.sites().size(), 1);
    EXPECT_EQ(digest.sites()[0].count, 3000);
}

TEST(Digest, KeepsTheLastHitsOfEachWatchInOrder) {
    Digest digest({.last = 2});
    for (int i = 0; i < 10; ++i) {
        Hit hit = write_by({}, 0, i);
        hit.watch_index = i == 1;
        digest.add(hit);
    }
    std::vector<std::string> values;
    for (const Record& record : digest.take_last())
        values.push_back(to_string(std::get<Hit>(record).new_value));
    EXPECT_THAT(values, ElementsAre("1", "8", "9"));
    EXPECT_TRUE(digest.take_last().empty());
    EXPECT_EQ(digest.hits(), 10);
}

TEST(Digest, FinalWriteIsNoRead) {
    Hit read = write_by({}, 7, 8);
    read.access = Access::read;
    const Summary summary = summary_of({}, {write_by({}, 0, 1), write_by({}, 1, 7), read});
    ASSERT_EQ(summary.final_writes.size(), 1);
    EXPECT_EQ(to_string(summary.final_writes[0].new_value), "7");
}

TEST(Digest, FindsTheBusiestMemberAmongTooManyToCount) {
    Digest digest({});
    Hit hit = write_by({}, 0, 0);
    hit.watch = "table";
    for (int i = 0; i < 40'000; ++i) {
        hit.path = i % 100 == 0 ? "table.size" : "table.rows[" + std::to_string(i) + ']';
        digest.add(hit);
    }
    Summary summary;
    digest.summarize(summary);
    EXPECT_THAT(summary.members.at(0), Pair("table.size", 400));
    EXPECT_THAT(digest.warnings().at(0).text, HasSubstr("lower bounds"));
    EXPECT_TRUE(summary_of({}, reference_counting()).members.empty());
}

TEST(Digest, RefusesASelectionThatMakesNoSense) {
    EXPECT_THROW(Digest({.last = 0}), Error);
    EXPECT_THROW(Digest({.last = 1'000'001}), Error);
    EXPECT_THROW(Selector({.from = {"libc.so.6::"}}), Error);
}

TEST(Patterns, MatchAliasesModulesAndFiles) {
    const Frame frame{.function = "free",
                      .file = "./malloc/malloc.c",
                      .module = "/usr/lib/libc.so.6",
                      .aliases = {"__GI___libc_free"}};
    for (const char* pattern : {"free", "::free", "__GI___libc_free", "*libc_fr?e", "libc.so.6::*",
                                "libc.so::free", "libc*::f*", "malloc.c::*"})
        EXPECT_TRUE(select::matches(pattern, frame)) << pattern;
    for (const char* pattern : {"fre", "libm.so.6::*", "libc.so.6::malloc", "*::free", "alloc.c::*"})
        EXPECT_FALSE(select::matches(pattern, frame)) << pattern;
    EXPECT_TRUE(select::matches("libc.so.6::*", {.module = "/usr/lib/libc.so.6"}));
}

TEST(Patterns, SeeThroughTemplatesScopesAndClones) {
    const Frame method{.function = "shop::Box<std::string>::put"};
    for (const char* pattern :
         {"shop::Box<std::string>::put", "shop::Box::put", "Box::put", "put", "shop::*"})
        EXPECT_TRUE(select::matches(pattern, method)) << pattern;
    for (const char* pattern : {"::put", "ox::put", "std::*", "Box"})
        EXPECT_FALSE(select::matches(pattern, method)) << pattern;
    EXPECT_TRUE(select::matches("parse", {.function = "parse.constprop.0"}));
    EXPECT_TRUE(select::matches("operator[]", {.function = "Table<int>::operator[]"}));
    EXPECT_FALSE(select::matches("main", {.function = "main.worker"}));
}

/// Of `depth` distinct frames, from line `first` on.
Stack pooled_stack(FramePool& pool, int first, int depth) {
    std::vector<FrameNumber> numbers;
    numbers.reserve(depth);
    for (int line = first; line < first + depth; ++line)
        numbers.push_back(pool.number_of(frame_at("eval", line)));
    return pool.stack(numbers);
}

TEST(FramePools, ExpandAStackOnlyForALookAtItsArray) {
    FramePool pool;
    {
        const Stack stack = pooled_stack(pool, 1, 100);
        EXPECT_EQ(FrameView(stack)[99], frame_at("eval", 100));
        EXPECT_EQ(FrameView(stack)[100], Frame());
        EXPECT_TRUE(std::ranges::equal(expanded_copy(stack), FrameView(stack)));
        EXPECT_EQ(pool.expanded_frames(), 0);
        EXPECT_EQ(&stack.front() + 100, stack.end());
        EXPECT_TRUE(std::ranges::equal(stack, FrameView(stack)));
        EXPECT_EQ(pool.expanded_frames(), 100);
    }
    EXPECT_EQ(pool.expanded_frames(), 0);
}

TEST(FramePools, HaveStacksThatThreadsMayExpandWhileThePoolGrowsOrEnds) {
    std::optional<FramePool> pool(std::in_place);
    const Stack stack = pooled_stack(*pool, 1, 1000);
    std::array<const Frame*, 4> arrays{};
    {
        std::vector<std::jthread> readers;
        readers.reserve(arrays.size());
        for (const Frame*& array : arrays) readers.emplace_back([&] { array = stack.begin(); });
        pooled_stack(*pool, 500, 5000);
        EXPECT_EQ(pool->size(), 5499);
        pool.reset();
    }
    EXPECT_THAT(arrays, ::testing::Each(stack.begin()));
    EXPECT_EQ(stack[999], frame_at("eval", 1000));
}

TEST(FramePools, AreNeverConfusedByACache) {
    select::StackTable table;
    for (int line = 0; line < 20; ++line) {
        FramePool pool;
        ASSERT_EQ(table.index_of(pooled_stack(pool, 1 + line % 10, 3)), line % 10);
    }
}

TEST(Digest, ExpandsNoStackHoweverItSelectsAndGroups) {
    FramePool pool;
    std::vector<Hit> hits;
    for (int line = 1; line <= 5; ++line) hits.push_back(write_by(pooled_stack(pool, line, 10), 0, 1));
    for (const GroupBy by :
         {GroupBy::site, GroupBy::caller, GroupBy::stack, GroupBy::thread, GroupBy::function})
        EXPECT_EQ(summary_of({.from = {"eval"}, .by = by}, hits).hits, 5);
    EXPECT_EQ(pool.expanded_frames(), 0);
}

TEST(StackTables, KeepEachFrameOnceAndKnowAStackAgainAfterManyOthers) {
    constexpr int depth = 12;
    const auto numbered = [](int number) {
        std::vector<std::pair<std::string, int>> places;
        places.reserve(depth);
        for (int bit = 0; bit < depth; ++bit) places.emplace_back("eval", 1 + (number >> bit & 1));
        return stack_of(places);
    };
    select::StackTable table;
    for (int number = 0; number < 1 << depth; ++number) ASSERT_EQ(table.index_of(numbered(number)), number);
    EXPECT_EQ(table.frames().size(), 2);
    EXPECT_EQ(table.index_of(numbered(5)), 5);
    EXPECT_TRUE(std::ranges::equal(table.stack(5), numbered(5)));
}

}  // namespace
}  // namespace trapline::testing
