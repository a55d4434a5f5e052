// Hunts in programs with known answers. Each goes on until it has enough to judge by, however long that takes
// on a busy machine, and is judged once. How soon a hunt finds what there is to find is for
// benchmarks/hunt.cpp.
#include <gmock/gmock.h>
#include <sys/syscall.h>

#include "hunt/hunts.hpp"
#include "os/helpers.hpp"

namespace trapline::testing {
namespace {

using Kind = Finding::Kind;
using ::testing::HasSubstr;
using ::testing::StartsWith;

/// Enough to call a case clean. A hunt that mistook one sample in five would pass once in 800 runs.
constexpr std::uint64_t enough_samples = 30;

#define ON_EACH_CASE(suite, cases)                                \
    INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(cases), \
                             [](const auto& each) { return name_of(each.param); })

std::string name_of(const Case& hunted) {
    return hunted.name;
}

std::string name_of(const auto& known) {
    return known.in.name;
}

/// The program must also come through unharmed. The only limit is ctest's on the time of a test.
Bag hunt_until(const std::vector<std::string>& command, Quarry quarry,
               const std::function<bool(const Bag&)>& is_enough) {
    Prey prey(command);
    Bag bag;
    for (std::chrono::milliseconds duration(50); !is_enough(bag); duration += duration / 2)
        bag.hunt(prey.pid(), quarry, {.budget = 1, .duration = duration});
    const Outcome outcome = prey.finish();
    EXPECT_EQ(outcome.status, 0) << command.back() << ": " << outcome.out;
    return bag;
}

Bag take_samples(const std::vector<std::string>& command, Quarry quarry, std::uint64_t count) {
    return hunt_until(command, quarry, [&](const Bag& bag) { return bag.samples >= count; });
}

Finding hunt_for(const KnownPair& known, Quarry quarry, Kind kind) {
    const Bag bag =
        hunt_until(command_of(known.in), quarry, [&](const Bag& so_far) { return so_far.count(kind) != 0; });
    for (const Finding& each : bag.findings)
        EXPECT_TRUE(each.kind != kind || (known.allows(each.first.stack) && known.allows(each.second.stack)))
            << each.first.path << " and " << each.second.path;
    const Finding* wanted = bag.find(kind, known.one, known.other);
    if (wanted == nullptr)
        throw std::runtime_error("no finding is between " + known.one + " and " + known.other);
    Finding found = *wanted;
    EXPECT_THAT((std::vector{found.first.path, found.second.path}),
                ::testing::Contains(StartsWith(known.path)));
    return found;
}

std::string listed(const Bag& bag) {
    std::string text;
    for (const Finding& each : bag.findings)
        text += each.first.path + ": " + each.first.instruction + " and " + each.second.instruction + '\n';
    return text;
}

class RacesThatExist : public ::testing::TestWithParam<KnownPair> {};
ON_EACH_CASE(RacesThatExist, known_races());

TEST_P(RacesThatExist, AreCaughtWithBothStacksAndTheName) {
    const Finding race = hunt_for(GetParam(), Quarry::races, Kind::race);
    EXPECT_NE(race.first.tid, race.second.tid);
    EXPECT_TRUE(writes(race.first.access) || writes(race.second.access));
}

std::string races_in(const std::vector<std::string>& command) {
    return listed(take_samples(command, Quarry::races, enough_samples));
}

class RacesInLocksOrAtomics : public ::testing::TestWithParam<Case> {};
ON_EACH_CASE(RacesInLocksOrAtomics, without_races());

TEST_P(RacesInLocksOrAtomics, AreNotSeen) {
    EXPECT_EQ(races_in(command_of(GetParam())), "");
}

TEST(Races, AreToldFromAtomicsInOtherBuildsToo) {
    EXPECT_EQ(races_in(command_of(in_c("allocator"), {"-static"})), "");
    EXPECT_EQ(races_in(command_of(in_c("relaxed_heap"), {"-O0"})), "");
}

bool has_finding(const Bag& bag) {
    return !bag.findings.empty();
}

TEST(Races, InAStrippedProgramAreDoubtfulIfTheyCouldBeAtomic) {
    const Bag clean = hunt_until(command_of(in_c("ring"), {"-s"}), Quarry::races, has_finding);
    for (const Finding& each : clean.findings) EXPECT_TRUE(each.doubtful) << listed(clean);
    EXPECT_THAT(clean.findings.front().first.path, StartsWith("0x"));
    EXPECT_THAT(clean.findings.front().advice, HasSubstr("With -g"));

    const Bag racy =
        hunt_until(command_of(in_c("in_memset"), {"-s", "-fno-builtin"}), Quarry::races, has_finding);
    EXPECT_FALSE(racy.findings.front().doubtful);
}

TEST(Races, OfCodeMadeAtRunTimeAreOnlyCounted) {
    const Bag bag = hunt_until(command_of(in_c("in_generated_code")), Quarry::races, [](const Bag& so_far) {
        return so_far.coverage.left_out != 0 || has_finding(so_far);
    });
    EXPECT_EQ(listed(bag), "");
}

/// The allowance is one that even a build with sanitizers does not use up.
Bag sweep(const std::string& name, std::uint64_t runs = 1, const std::vector<std::string>& flags = {}) {
    Bag bag;
    bag.hunt(Target{.command = {build("hunted_briefly.c", flags), name}}, Quarry::races,
             {.allowance = std::chrono::minutes(1), .runs = runs});
    return bag;
}

std::string only_race_in(const Bag& bag) {
    return bag.findings.size() == 1 && !bag.findings.front().doubtful ? bag.findings.front().first.path
                                                                      : "but " + listed(bag);
}

TEST(ShortCommands, ShowTheirRacesInOneRun) {
    EXPECT_EQ(only_race_in(sweep("count")), "counter");
    EXPECT_EQ(only_race_in(sweep("count", 1, {"-O0"})), "counter");
    EXPECT_EQ(only_race_in(sweep("release")), "references");
}

TEST(ShortCommands, ShowARaceThatHappensOnce) {
    EXPECT_EQ(only_race_in(sweep("shift", 4)), "cells[1000]");
}

TEST(ShortCommands, ShowRacesInMemcpyAndInLibraries) {
    const Bag copied = sweep("copy", 1, {"-fno-builtin"});
    EXPECT_THAT(only_race_in(copied), StartsWith("message"));
    EXPECT_NE(copied.find(Kind::race, "memcpy", "copy"), nullptr);

    const std::string library = build("hunted_briefly.c", {"-DLIBRARY", "-shared", "-fPIC"});
    EXPECT_EQ(only_race_in(sweep("call_library", 1, {"-Wl,--no-as-needed", library})), "calls");
}

TEST(ShortCommands, AreHeldLongerWhereEarlierRunsSawSharing) {
    EXPECT_EQ(only_race_in(sweep("late", 6)), "counter");
}

TEST(ShortCommands, HaveOneFindingForOneVariable) {
    const Bag bag = sweep("several_lines", 4);
    ASSERT_EQ(only_race_in(bag), "counter");
    EXPECT_GT(bag.findings.front().count, 1);
    EXPECT_THAT(bag.findings.front().other_places, ::testing::Not(::testing::IsEmpty()));
}

TEST(ShortCommands, WithoutARaceAreTriedEverywhere) {
    for (const char* name : {"locked", "hand_over"}) {
        const Bag bag = sweep(name, 6);
        EXPECT_EQ(listed(bag), "") << name;
        EXPECT_EQ(bag.coverage.runs, 6) << name;
        EXPECT_GE(bag.coverage.tried, 2) << name;
    }
    // Under a lock, one thread may be done before the other gets its turn.
    EXPECT_THAT(sweep("hand_over").notices, ::testing::ElementsAre("more-runs"));
}

TEST(ShortCommands, AreUnharmedWhenTheAllowanceEnds) {
    for (const int microseconds : {1, 1000, 3000, 10'000}) {
        Hunter hunter({.command = {build("hunted_briefly.c"), "locked"}}, Quarry::races,
                      {.allowance = std::chrono::microseconds(microseconds)});
        EXPECT_EQ(hunter.wait_for_command().value().shell_status(), 0) << microseconds;
    }
}

class SharingBetweenNeighbours : public ::testing::TestWithParam<KnownPair> {};
ON_EACH_CASE(SharingBetweenNeighbours, known_false_sharing());

TEST_P(SharingBetweenNeighbours, IsFalse) {
    const Finding found = hunt_for(GetParam(), Quarry::sharing, Kind::false_sharing);
    EXPECT_NE(found.first.path, found.second.path);
}

TEST(Sharing, ShowsWhoUsesWhichMemberOfTheLine) {
    const Finding found = hunt_for(known_false_sharing().front(), Quarry::sharing, Kind::false_sharing);
    std::map<std::string, std::vector<Tid>> writers;
    for (const Finding::Member& member : found.line) writers[member.path] = member.writers;
    EXPECT_EQ(writers, (decltype(writers){{"traffic.limit", {}},
                                          {found.first.path, {found.first.tid}},
                                          {found.second.path, {found.second.tid}},
                                          {"traffic.far", {}}}));
}

class SharingOfPaddedOrCommonData : public ::testing::TestWithParam<Case> {};
ON_EACH_CASE(SharingOfPaddedOrCommonData, without_false_sharing());

TEST_P(SharingOfPaddedOrCommonData, IsNotFalse) {
    const Bag bag = take_samples(command_of(GetParam()), Quarry::sharing, enough_samples);
    EXPECT_EQ(bag.count(Kind::false_sharing), 0) << listed(bag);
}

TEST(Sharing, OfOneVariableIsTrue) {
    hunt_for({in_c("hot_global"), "add_to_total", "add_to_total", "total"}, Quarry::sharing,
             Kind::true_sharing);
}

TEST(Sharing, IsFoundBetweenProcesses) {
    Bag bag;
    // The shell gives the program an input that ends.
    for (int tenths = 3; bag.count(Kind::false_sharing) == 0; tenths *= 2)
        bag.hunt(Target{.command = {"sh", "-c",
                                    "sleep " + std::to_string(tenths * 0.1) + " | \"$0\" between_processes",
                                    build("hunted_briefly.c")}},
                 Quarry::sharing, {.budget = 1});
    const Finding& found = bag.findings.front();
    EXPECT_NE(found.first.pid, found.second.pid);
    EXPECT_NE(found.first.address / 4096, found.second.address / 4096);
    EXPECT_EQ(found.first.address % 4096 + found.second.address % 4096, sizeof(long));
}

class WasteInLoops : public ::testing::TestWithParam<KnownWaste> {};
ON_EACH_CASE(WasteInLoops, known_waste());

TEST_P(WasteInLoops, IsFoundWhereItIsAndNowhereElse) {
    const KnownWaste& known = GetParam();
    const std::map<Kind, double> truths{{Kind::dead_store, known.dead},
                                        {Kind::silent_store, known.silent},
                                        {Kind::redundant_load, known.redundant}};
    const Bag bag = hunt_until(command_of(known.in), Quarry::waste, [&](const Bag& so_far) {
        return so_far.samples >= 20 && std::ranges::all_of(truths, [&](const auto& truth) {
                   return truth.second == 0 || so_far.count(truth.first) != 0;
               });
    });
    // The loop around the cases reloads a little.
    for (const Finding& each : bag.findings)
        EXPECT_TRUE(truths.at(each.kind) != 0 ||
                    (each.kind == Kind::redundant_load && each.first.stack.front().function != "sum"))
            << listed(bag);
}

TEST(Waste, HasItsShare) {
    // One instruction makes all the loads, so the timer has no bias. About half of the samples are
    // loads, which makes the standard deviation about 0.02.
    Prey prey(command_of(in_loops("reread_half")));
    Bag bag;
    double sum = 0;
    while (bag.samples < 1200) {
        bag.findings.clear();
        const std::uint64_t before = bag.samples;
        bag.hunt(prey.pid(), Quarry::waste, {.budget = 1, .duration = std::chrono::seconds(1)});
        sum += bag.share(Kind::redundant_load) * static_cast<double>(bag.samples - before);
    }
    EXPECT_NEAR(sum / static_cast<double>(bag.samples), 0.5, 0.12);
}

TEST(Waste, IsAPairOfPlacesInOrder) {
    const Bag bag = hunt_until(command_of(in_loops("dead_half")), Quarry::waste,
                               [](const Bag& so_far) { return so_far.count(Kind::dead_store) != 0; });
    const Finding& dead = bag.findings.front();
    EXPECT_EQ(dead.first.stack.front().function, "clear");
    EXPECT_EQ(dead.second.stack.front().function, "fill");
    EXPECT_THAT(dead.first.path, StartsWith("cells["));
    EXPECT_EQ(dead.first.new_value, Value(std::int64_t{0}));
}

TEST(Waste, IncludesASilentStoreThatIsMadeOnce) {
    const Bag bag = hunt_until({build("hunted_briefly.c"), "silent_once"}, Quarry::waste,
                               [](const Bag& so_far) { return so_far.count(Kind::silent_store) != 0; });
    EXPECT_NE(bag.find(Kind::silent_store, "scale", "scale"), nullptr) << listed(bag);
}

TEST(Waste, IsNotNamedThroughAPointerToAnotherBlock) {
    const Bag bag = hunt_until({build("hunted_briefly.c"), "other_block"}, Quarry::waste,
                               [](const Bag& so_far) { return so_far.count(Kind::redundant_load) != 0; });
    for (const Finding& each : bag.findings)
        EXPECT_THAT(each.first.path, ::testing::MatchesRegex("0x.*|\\*small|small\\[[0-3]\\]"));
}

TEST(Conduct, OfACommandThatIsSweptIsAsAlone) {
    for (const char* name : {"handlers", "forks", "thread_churn", "saved_flags", "whole_writes"}) {
        const std::vector<std::string> command = command_of({"hunted_conduct.c", name});
        const Outcome outcome = run({trapline_command(), "hunt", "races", "--", "sh", "-c",
                                     "sleep 0.3 | \"$0\" \"$1\"", command.front(), command.back()});
        EXPECT_EQ(outcome.status, 0) << name << ": " << outcome.err;
        EXPECT_EQ(outcome.out, "ready\n") << name;
    }
}

TEST(Conduct, OfTheProgramIsAsAlone) {
    for (const char* name : {"handlers", "forks", "thread_churn", "saved_flags"})
        take_samples(command_of({"hunted_conduct.c", name}), Quarry::waste, 10);
    take_samples(command_of({"hunted_conduct.c", "handlers"}, {"-static"}), Quarry::races, 3);
}

TEST(Conduct, ASignalIsNotJudgedByAMaskFromBeforeAPause) {
    // The program makes so many calls that the hunt stops following them after each sample.
    take_samples(command_of({"hunted_conduct.c", "handlers"}), Quarry::waste, 100);
}

TEST(Conduct, LongWritesAreNotCutShort) {
    // Under seccomp, a call that our interrupt has met at its entry cannot be started afresh.
    for (const bool confined : {false, true}) {
        Process prey(command_of({"hunted_conduct.c", "whole_writes"}), [&] {
            if (confined) filter_out(SYS_bpf);
        });
        ASSERT_EQ(prey.answer(), "ready");
        // The writer is nearly always half way through one when a hunt comes or goes.
        for (int i = 0; i < 10; ++i)
            Bag().hunt(prey.pid(), Quarry::waste, {.budget = 1, .duration = std::chrono::milliseconds(20)});
        const Outcome outcome = prey.finish();
        EXPECT_EQ(outcome.status, 0) << outcome.out;
    }
}

TEST(Conduct, TimeoutsExpireBesideAThreadThatKeepsCalling) {
    Prey prey(command_of({"hunted_conduct.c", "timeouts"}));
    const Hunter hunter({.processes = {prey.pid()}}, Quarry::waste, {.budget = 0.2});
    for (int i = 0; i < 2; ++i) EXPECT_EQ(prey.answer(), "timed out");
}

}  // namespace
}  // namespace trapline::testing
