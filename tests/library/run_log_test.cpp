// A session of the test's own, in a real helper process.
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "library/reading.hpp"
#include "run/run_state.hpp"

namespace trapline::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using trapline::run::RunLog;

class ScriptedRun : public trapline::Run {
public:
    explicit ScriptedRun(const std::function<void(RunLog&)>& script,
                         const std::function<void(std::string_view)>& on_slow_work = {})
        : Run(std::make_unique<State>(
              trapline::run::Job{.session = [script](RunLog& log, auto&, const auto&) { script(log); }},
              on_slow_work)) {}
};

TEST(RunLogs, CountTheNoticesAndGapsPastTheLimitOfACode) {
    ScriptedRun scripted([](RunLog& log) {
        log.start({});
        for (int i = 0; i < 130; ++i) {
            log.warn_of_gap("process-left", fmt::format("process {}", i));
            log.warn_of_gap("process-left", "process 0");
        }
        log.notice("stopped-at-hit", "stopped");
        log.gap("budget-time", "off");
        log.finish({});
    });
    for (int i = 0; i < 100; ++i) ASSERT_EQ(next_of<Notice>(scripted).text, fmt::format("process {}", i));
    EXPECT_EQ(next_of<Notice>(scripted).code, "stopped-at-hit");
    EXPECT_THAT(next_of<Notice>(scripted).text, HasSubstr("30 more notices"));
    const auto summary = next_of<Summary>(scripted);
    EXPECT_THAT(summary.gaps.back(), HasSubstr("30 more gaps"));
    EXPECT_EQ(summary.gaps.at(100), "off");
    EXPECT_EQ(summary.gap_codes.at(100), "budget-time");
    EXPECT_THAT(summary.gap_codes, Contains("process-left").Times(101));
}

TEST(RunLogs, CountWhatASlowReaderMisses) {
    const Scratch scratch;
    constexpr int offered = 40'000;
    // No batch of these records can be compressed.
    constexpr std::size_t text_size = 2000;
    std::string noise(1000 * text_size, '\0');
    std::ranges::generate(noise, std::mt19937(1));
    ScriptedRun scripted([&](RunLog& log) {
        log.start({});
        for (int i = 0; i < offered; ++i) log.offer(Moved{noise.substr(i % 1000 * text_size, text_size)});
        log.offer(Unseen{});
        log.lost(2);
        log.finish({});
        std::ofstream(scratch / "done").put('\n');
    });
    wait_for([&] { return os::read_file(scratch / "done").has_value(); }, "the session's end");
    int moves = 0;
    std::string warning;
    std::uint64_t lost = 0;
    while (const Record* record = scripted.next()) {
        moves += std::holds_alternative<Moved>(*record);
        if (const auto* notice = std::get_if<Notice>(record)) warning = notice->text;
        if (const auto* loss = std::get_if<Lost>(record)) lost += loss->count;
    }
    EXPECT_LT(moves, offered);
    EXPECT_THAT(warning, HasSubstr(fmt::format("so {} moves of a watch and 1 change", offered - moves)));
    EXPECT_EQ(lost, 2);
}

/// Delivers so many hits, numbered by their times, before its host has read any.
class EagerRun {
public:
    explicit EagerRun(std::uint64_t hits)
        : run([&, hits](RunLog& log) {
              log.start({});
              for (std::uint64_t i = 0; i < hits && !log.is_full(); ++i) log.deliver(Hit{.time_ns = i});
              log.finish({.hits = hits});
              std::ofstream(scratch / "done").put('\n');
          }) {
        wait_for([&] { return os::read_file(scratch / "done").has_value(); }, "the session's end");
    }

    Scratch scratch;
    ScriptedRun run;
};

TEST(RunLogs, KeepManyHitsForASlowReader) {
    EagerRun eager(50'000);
    for (std::uint64_t i = 0; i < 50'000; ++i) ASSERT_EQ(next_of<Hit>(eager.run).time_ns, i);
    EXPECT_TRUE(next_of<Summary>(eager.run).exact());
}

TEST(RunLogs, SkipToTheSummaryWhenToldToEndAtOnce) {
    EagerRun eager(50'000);
    eager.run.stop_now();
    int hits = 0;
    Summary summary;
    while (const Record* record = eager.run.next()) {
        hits += std::holds_alternative<Hit>(*record);
        if (const auto* last = std::get_if<Summary>(record)) summary = *last;
    }
    EXPECT_LT(hits, 20'000);
    EXPECT_THAT(summary.gaps, ElementsAre(HasSubstr(fmt::format("so {} of the hits", 50'000 - hits))));
}

TEST(RunLogs, TellTheHostOfSlowWork) {
    std::vector<std::string> told;
    ScriptedRun scripted(
        [](RunLog& log) {
            log.slow_work("downloading");
            log.start({});
            log.slow_work("");
            log.finish({});
        },
        [&](std::string_view what) { told.emplace_back(what); });
    EXPECT_THAT(told, ElementsAre("downloading"));
    next_of<Summary>(scripted);
    EXPECT_THAT(told, ElementsAre("downloading", ""));
}

TEST(RunLogs, EndWithAnErrorWhateverIsThrown) {
    EXPECT_THAT(error_of([] { ScriptedRun([](RunLog&) { throw std::out_of_range("oops"); }); }).what(),
                HasSubstr("oops"));
    ScriptedRun scripted([](RunLog& log) {
        log.start({});
        log.deliver(Hit{.path = "unpublished"});
        throw std::bad_alloc();
    });
    EXPECT_EQ(next_of<Hit>(scripted).path, "unpublished");
    const Error error = error_of([&] { scripted.next(); });
    EXPECT_EQ(error.kind(), Error::Kind::exhausted);
    EXPECT_THAT(error.what(), HasSubstr("out of memory"));
}

}  // namespace
}  // namespace trapline::testing
