// The kernel's features that page protection could break, and changes that come with no fault.
#include <sys/resource.h>

#include <filesystem>

#include "os/descriptor.hpp"
#include "pages/fixture.hpp"

namespace trapline::testing {
namespace {

/// A program that could register a userfaultfd gets none of ours, so only that scenario has the code for it.
std::string hazards(const std::string& scenario = {}) {
    return build("pages_hazards.c", scenario == "own_userfaults" ? Words{"-DUSERFAULTS"} : Words{});
}

bool works_alone(const std::string& scenario) {
    return Process({hazards(scenario), scenario}).finish().status == 0;
}

#define NEEDS_FEATURE(scenario, what) NEEDS_HARDWARE(works_alone(scenario), "a kernel that has " what)

WatchRun unharmed(const Words& arguments, const std::string& scenario) {
    WatchRun run = watch_launched(arguments, {hazards(scenario), scenario});
    EXPECT_EQ(run.status, 0) << scenario << ": " << run.err;
    return run;
}

void expect_gap(const WatchRun& run, const std::string& words) {
    EXPECT_THAT(run.summary()["gaps"].dump(), ::testing::HasSubstr(words));
}

/// The path, the old and the new value of each `unseen` record.
Json unseen_changes(const WatchRun& run) {
    Json changes = Json::array();
    for (const Json& record : run.all("unseen"))
        changes.push_back({record["path"], record["old"], record["new"]});
    return changes;
}

Json count_to(int last) {
    Json counts = Json::array();
    for (int count = 1; count <= last; ++count) counts.push_back(count);
    return counts;
}

class Hazards : public EachWay {};
IN_THESE_WAYS(Hazards, "keys", "mprotect", "userfaultfd");

TEST_P(Hazards, TheDeathOfARobustLocksOwnerReachesOtherProcesses) {
    for (const char* scenario : {"robust_exec", "robust_kill"}) {
        const WatchRun run = unharmed({"cells", "--from", "put"}, scenario);
        expect_gap(run, "robust lock");
        EXPECT_EQ(run.column("path"), R"(["cells[512]"])"_json);
    }
}

TEST_P(Hazards, RestartableSequencesCommitAndStayAtomic) {
    NEEDS_FEATURE("sequences", "rseq on x86");
    EXPECT_EQ(exactly(unharmed({"cells"}, "sequences")).column("new"), count_to(60));
    EXPECT_EQ(exactly(unharmed({"cells:rw", "--changes"}, "sequences")).column("new"), count_to(60));
    expect_gap(unharmed({"cells"}, "shared_sequences"), "restartable sequence");
}

TEST(SequencesInRegisters, CommitAndStayAtomic) {
    NEEDS_ENGINE("ptrace");
    NEEDS_FEATURE("sequences", "rseq on x86");
    const WatchRun run = exactly(unharmed({"small", "cells[0]", "--engine", "ptrace"}, "sequences"));
    Json commits = Json::array();
    for (const Json& hit : run.hits)
        if (hit["watch"] == "cells[0]") commits.push_back(hit["new"]);
    EXPECT_EQ(commits, count_to(60));
    expect_gap(unharmed({"cells[0]:rw", "--engine", "ptrace"}, "shared_sequences"), "restartable sequence");
}

TEST_P(Hazards, AProgramThatServesItsOwnFaultsIsLeftAlone) {
    NEEDS_FEATURE("own_userfaults", "userfaultfd");
    expect_gap(unharmed({"cells"}, "own_userfaults"), "userfaultfd");
    expect_gap(unharmed({"cells", "--at", "ready"}, "own_userfaults"), "userfaultfd");
}

TEST_P(Hazards, OutputReachesMemoryThatTheTracerCannotWrite) {
    NEEDS_FEATURE("secret", "memfd_secret");
    const WatchRun run = unharmed({"cells"}, "secret");
    EXPECT_EQ(run.column("kernel"), "[true]"_json);
    expect_gap(run, "cannot be read");
}

TEST_P(Hazards, OutputThatIsLongerThanItsLengthArrives) {
    EXPECT_EQ(exactly(unharmed({"cells"}, "filter")).hits.size(), 1);
}

TEST_P(Hazards, SelectTouchesNoMoreThanTheDescriptorTableCovers) {
    EXPECT_EQ(exactly(unharmed({"cells[0..8]:r"}, "wide_select")).hits.size(), 1);
    EXPECT_EQ(exactly(unharmed({"cells[100..200]:r"}, "wide_select")).hits.size(), 0);
}

TEST_P(Hazards, A32BitSystemCallWorks) {
    NEEDS_FEATURE("old_gate", "int 0x80");
    expect_gap(unharmed({"0x20000000/4096"}, "old_gate"), "32-bit system calls");
}

TEST_P(Hazards, OurSystemCallsAreNotDispatchedToTheProgram) {
    NEEDS_FEATURE("dispatch", "syscall user dispatch");
    const WatchRun run = unharmed({"cells"}, "dispatch");
    // Before Linux 6.4 the protection ends.
    EXPECT_EQ(run.hits.size(), run.summary()["exact"] == true ? 1 : 0);
    EXPECT_EQ(unharmed({"cells:rw"}, "dispatch_by_cell").summary()["exact"], false);
}

TEST_P(Hazards, AdviceThatZeroesIsAWrite) {
    NEEDS_FEATURE("advice", "MADV_DONTNEED_LOCKED");
    const WatchRun run = exactly(unharmed({"cells"}, "advice"));
    if (by_userfaultfd()) {
        EXPECT_EQ(unseen_changes(run), R"([["cells[5]", 42, 0], ["cells[5]", 43, 0]])"_json);
    }
    EXPECT_EQ(run.changes(), by_userfaultfd() ? "[[0,42], [0,43], [0,44]]"_json
                                              : "[[0,42], [42,0], [0,43], [43,0], [0,44]]"_json);
}

TEST_P(Hazards, EachMappingThatOneCallMovesKeepsItsProtection) {
    NEEDS_FEATURE("move_two_mappings", "mremap of several mappings");
    EXPECT_EQ(exactly(unharmed({"cells"}, "move_two_mappings")).changes(), "[[0,7]]"_json);
}

TEST_P(Hazards, APeersWriteSucceedsAndIsReported) {
    const WatchRun run = unharmed({"cells"}, "peer");
    EXPECT_EQ(unseen_changes(run), R"([["cells[3]", 0, 42]])"_json);
    EXPECT_EQ(run.changes(), "[[42,43]]"_json);
}

TEST_P(Hazards, OnlyTheWriteThroughAnotherMappingIsUnseen) {
    const WatchRun run = unharmed({"cells"}, "second_mapping");
    EXPECT_EQ(unseen_changes(run), R"([["cells[1]", 2, 3]])"_json);
    EXPECT_EQ(run.changes(), "[[0,1], [1,2], [3,4]]"_json);
}

TEST_P(Hazards, ACoreDumpHasTheWatchedBytes) {
    NEEDS_HARDWARE(os::read_file("/proc/sys/kernel/core_pattern") == "core\n",
                   "core dumps in the working directory");
    const Scratch scratch;
    const std::string folder = scratch / "";
    const auto dump_there = [&] {
        setenv("ASAN_OPTIONS", "disable_coredump=0", 1);
        const rlimit any{RLIM_INFINITY, RLIM_INFINITY};
        if (setrlimit(RLIMIT_CORE, &any) != 0 || chdir(folder.c_str()) != 0) _exit(1);
    };
    EXPECT_EQ(RunningWatch({"cells:rw", "--", hazards(), "dump_core"}, dump_there).finish().status,
              128 + SIGABRT);
    const std::filesystem::directory_iterator core(folder);
    ASSERT_NE(core, std::filesystem::directory_iterator());
    EXPECT_NE(os::read_file(core->path()).value().find("a#c#e#g#i#k#m#o#"), std::string::npos);
}

}  // namespace
}  // namespace trapline::testing
