// The parts of a hunt that can be tried alone.
#include <gmock/gmock.h>

#include <random>

#include "hunt/hunts.hpp"
#include "hunt/meter.hpp"
#include "hunt/pace.hpp"
#include "hunt/statement.hpp"
#include "os/clock.hpp"
#include "os/proc.hpp"
#include "report/finding_text.hpp"
#include "report/findings.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

TEST(Pace, KeepsSamplesAndCallsTogetherWithinTheBudget) {
    constexpr std::uint64_t start_ns = 1000 * os::millisecond;
    constexpr std::uint64_t length_ns = 100'000 * os::millisecond;
    constexpr std::uint64_t stop_ns = 50'000;
    for (const std::uint64_t between_calls_ns : {100'000U, 2'000'000U, 50'000'000U}) {
        hunt::Pace pace(0.05, start_ns);
        std::uint64_t spent_ns = 0;
        std::uint64_t samples = 0;
        bool stops_at_calls = true;
        for (std::uint64_t now = start_ns; now < start_ns + length_ns; now += 100'000) {
            if (now >= pace.sample_due_ns()) {
                pace.charge_sample(10 * stop_ns, now);
                spent_ns += 10 * stop_ns;
                ++samples;
                stops_at_calls = true;
            }
            if (!stops_at_calls || now % between_calls_ns != 0) continue;
            stops_at_calls = pace.charge_syscall(stop_ns, now);
            spent_ns += stop_ns;
        }
        EXPECT_LT(spent_ns, length_ns / 20 + 20 * os::millisecond) << between_calls_ns;
        EXPECT_GT(samples, 2000) << between_calls_ns;
    }
}

TEST(Pace, LeavesTheProgramHalfOfTheTimeAtABudgetOfAll) {
    constexpr std::uint64_t length_ns = 1000 * os::millisecond;
    hunt::Pace pace(1, 0);
    std::uint64_t spent_ns = 0;
    for (std::uint64_t now = 0; now < length_ns; now = pace.sample_due_ns(), spent_ns += os::millisecond)
        pace.charge_sample(os::millisecond, now);
    EXPECT_LE(spent_ns, length_ns / 2);
    EXPECT_GE(spent_ns, length_ns / 4);
}

/// Of the last line's store to `variable`. Only names that end in "release" are functions.
hunt::Atomicity atomicity_in(const std::vector<std::string>& lines, std::string_view variable, int line = 0) {
    const auto text_of = [&](int number) {
        return number >= 1 && number <= std::ssize(lines) ? lines[number - 1] : "";
    };
    return hunt::atomicity_in(
        hunt::statement_at(line != 0 ? line : static_cast<int>(lines.size()), text_of),
        {variable, true, true, [](std::string_view name) { return name.ends_with("release"); }});
}

TEST(Statements, TellAtomicAccessesFromPlainOnes) {
    using enum hunt::Atomicity;
    for (const auto& [lines, expected] : std::vector<std::pair<std::vector<std::string>, hunt::Atomicity>>{
             {{"x++;"}, plain},
             {{"if (--x == 0) buffer_release();"}, plain},
             {{"buffer_release(x);"}, plain},
             {{"assert(x == 1);"}, plain},
             {{"x = __atomic_load_n(&y, __ATOMIC_ACQUIRE);"}, plain},
             {{"__atomic_store_n(&y, x, __ATOMIC_RELEASE);"}, plain},
             {{"__atomic_store_n(&y[x], 1, __ATOMIC_RELEASE);"}, plain},
             {{"x = 1;  // atomic_store(&x, 1);"}, plain},
             {{"x = 1, puts(\"WRITE_ONCE(x)\");"}, plain},
             {{"#pragma omp atomic", "y++;", "x++;"}, plain},
             {{"#pragma omp parallel for shared(x)"}, plain},
             {{"*pointer = 1;"}, plain},
             {{"__atomic_store_n(&node->x, 1, __ATOMIC_RELAXED);"}, atomic},
             {{"atomic_store_explicit((atomic_int*)&x, 1, order);"}, atomic},
             {{"__atomic_store_n(", "&x, 1, 0);"}, atomic},
             {{"__atomic_store_n(pointer, 1, 0);"}, atomic},
             {{"__atomic_store_n(&queue.x, x + 1, 0);"}, atomic},
             {{"atomic.StoreInt32(&x, 1)"}, atomic},
             {{"#pragma omp atomic write", "x = 1;"}, atomic},
             {{"#  pragma omp atomic capture", "{", "x++;"}, atomic},
             {{"!$OMP ATOMIC WRITE", "x = 1"}, atomic},
             {{"PUBLISH(x, 1);"}, unknown},
             {{"publish(&table[i + 1].x, 1);"}, unknown},
             {{"*(volatile int*)&x = 1;"}, unknown},
             {{"SET_THE_FLAG;"}, unknown},
             {{"x = READ_ONCE(x) + 1;"}, unknown},
             {{""}, unknown}})
        EXPECT_EQ(atomicity_in(lines, "x"), expected) << lines.back();
    EXPECT_EQ(atomicity_in({"WRITE_ONCE(", "x, 1);"}, "x", 1), atomic);
}

TEST(Statements, WithNoCallNorHintAreNeverAtomic) {
    const std::vector<std::string> pieces{"x",  "(",  ")",  "[", "]", ",", "\"", "'",   "/*",
                                          "*/", "//", "\\", "*", "&", "=", " ",  "\xff"};
    std::mt19937 random(1);
    for (int round = 0; round < 3000; ++round) {
        std::string text;
        for (auto left = random() % 12; left != 0; --left) text += pieces[random() % pieces.size()];
        EXPECT_NE(atomicity_in({text, text}, "x"), hunt::Atomicity::atomic) << text;
    }
}

Finding made_up(Finding::Kind kind, const std::string& path, int line, std::uint64_t count, double share) {
    const Hit side{
        .path = path,
        .stack = Stack({{.function = path, .file = "a.c", .line = line, .module = "/a", .address = line}})};
    return {.kind = kind, .count = count, .share = share, .first = side, .second = side};
}

TEST(Findings, AreMergedByCauseAndRankedByEvidence) {
    using enum Finding::Kind;
    Finding doubtful = made_up(race, "flag", 1, 90, 0.9);
    doubtful.doubtful = true;
    report::Findings findings({});
    for (const Finding& each :
         {doubtful, made_up(false_sharing, "once", 2, 1, 0.8), made_up(false_sharing, "often", 3, 9, 0.1),
          made_up(race, "other", 4, 3, 0.03), made_up(race, "total", 5, 1, 0.02),
          made_up(race, "total", 6, 3, 0.025)})
        findings.add(each);
    std::vector<std::string> shown;
    for (const Finding& each : findings.ranked())
        shown.push_back(report::title_of(each) + ' ' + each.first.path + ", " +
                        report::describe_extent(each) + ", " + report::describe_other_places(each));
    EXPECT_THAT(shown, ::testing::ElementsAre(
                           "race total, seen 4 times, also at total a.c:5", "race other, seen 3 times, ",
                           "false sharing often, 10% of the accesses, seen 9 times, ",
                           "false sharing once, 80% of the accesses, seen 1 time, which is weak evidence, ",
                           "doubtful race flag, seen 90 times, "));
}

TEST(Meter, GivesTheRateOfAnEvent) {
    NEEDS_ENGINE("perf");
    Prey prey(command_of(in_loops("thrifty")));
    const Tid worker = os::threads_of(prey.pid()).back();
    const auto ticks = [&] { return os::stat_field(worker, 14).value_or(0); };  // utime
    hunt::Meter meter(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK);
    meter.start(worker);
    wait_for([&, before = ticks()] { return ticks() >= before + 3; }, "the thread to run");
    // A thread's clock runs as fast as its time does.
    EXPECT_NEAR(meter.rate().value_or(0), 1, 0.05);
    EXPECT_TRUE(meter.counts());
}

TEST(Meter, WeighsAllAlikeWithoutCounters) {
    hunt::Meter meter(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_MAX + 100);
    meter.start(Tid(0));
    EXPECT_EQ(meter.rate(), 1.0);
    EXPECT_FALSE(meter.counts());
}

}  // namespace
}  // namespace trapline::testing
