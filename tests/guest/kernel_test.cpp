// The kernel's variables.
#include <fmt/format.h>

#include <fstream>

#include "guest/guest.hpp"

namespace trapline::testing {
namespace {

/// What `total_forks` holds, as the kernel itself tells.
std::uint64_t forks_so_far() {
    const std::string text = os::read_file("/proc/stat").value();
    return std::stoull(text.substr(text.find("\nprocesses ") + std::strlen("\nprocesses ")));
}

std::vector<Json> hits_of(const WatchRun& run, int pid) {
    std::vector<Json> hits = run.hits;
    std::erase_if(hits, [&](const Json& hit) { return hit["pid"] != pid; });
    return hits;
}

std::string notices_of(const WatchRun& run) {
    return Json(run.all("notice")).dump();
}

/// Holds kernel.kptr_restrict at 2.
struct HiddenSymbols {
    HiddenSymbols() { std::ofstream("/proc/sys/kernel/kptr_restrict") << 2; }
    HiddenSymbols(const HiddenSymbols&) = delete;
    ~HiddenSymbols() { std::ofstream("/proc/sys/kernel/kptr_restrict") << 0; }
};

class KernelVariable : public InGuestOnEachEngine {};
ON_BPF_AND_PERF(KernelVariable);

TEST_P(KernelVariable, HasItsValuesAndBothStacks) {
    const Words forker{visitor(), "fork", "store", "1", "fork", "store", "2"};
    RunningWatch watch(on_engine({"kernel::total_forks", "-a"}));
    watch.await("start");
    const int pid = visit(forker);
    const std::uint64_t forks = forks_so_far();
    const WatchRun run = watch.finish(SIGINT);

    const auto hits = hits_of(run, pid);
    ASSERT_EQ(hits.size(), 2) << run.err;
    // The kernel may start a thread of its own at any time.
    EXPECT_LE(hits[1]["new"], forks);
    EXPECT_GE(run.hits.back()["new"], forks);
    for (const Json& hit : hits) {
        EXPECT_EQ(hit["new"], hit["old"].get<std::uint64_t>() + 1);
        EXPECT_EQ(hit["path"], "kernel::total_forks");
        EXPECT_EQ(hit["comm"], "first");
        EXPECT_EQ(hit["kernel"], true);
        EXPECT_EQ(functions_of(hit).front(), "copy_process");
        EXPECT_THAT(functions_of(hit),
                    AllOf(Contains("kernel_clone"), Contains("make_child"), Contains("main")));
    }
}

TEST_P(KernelVariable, WhatTheKernelDoesForTraplineIsLeftOut) {
    // The kernel reads this whenever memory is promised, as for each page of the file of records.
    const Words program{visitor(), "store", "1"};
    RunningWatch watch(on_engine({"kernel::sysctl_overcommit_memory/4:rw", "-a"}));
    watch.await("start");
    const Pid worker = worker_of(watch);
    const int pid = visit(program);
    watch.await("hit", 5);
    const WatchRun run = watch.finish(SIGINT);
    EXPECT_THAT(hits_of(run, pid), Not(::testing::IsEmpty()));
    EXPECT_THAT(hits_of(run, worker.value), ::testing::IsEmpty());
    EXPECT_THAT(notices_of(run), HasSubstr("for trapline itself"));
}

class Kernel : public InGuest {};

TEST_F(Kernel, NoTickIsMissedWhoeverItInterrupts) {
    const WatchRun run = RunningWatch({"kernel::jiffies_64", "-a", "-n", "30"}).finish();
    ASSERT_EQ(run.hits.size(), 30) << run.err;
    for (std::size_t i = 2; i < run.hits.size(); ++i) {
        EXPECT_EQ(run.hits[i]["old"], run.hits[i - 1]["new"]);
        EXPECT_GT(run.hits[i]["new"], run.hits[i]["old"]);
    }
}

TEST_F(Kernel, AConditionReadsAnotherVariable) {
    const Words forker{visitor(), "fork", "store", "1"};
    RunningWatch watch({"kernel::total_forks", "-a", "--show", "*(int*)&kernel::pid_max"});
    watch.await("start");
    const int pid = visit(forker);
    EXPECT_EQ(hits_of(watch.finish(SIGINT), pid).at(0)["show"].front(),
              os::kernel_setting("pid_max").value());
}

TEST_F(Kernel, InOneProgramAloneTheOldValueIsNotGuessed) {
    RunningWatch watch(
        {"kernel::total_forks", "--", visitor(), "fork", "store", "1", "wait", "fork", "store", "2"});
    watch.process().answer();
    visit({"true"});
    const std::uint64_t forks = forks_so_far();
    watch.process().send("\n");
    const WatchRun run = watch.finish();
    // Each follows from what the increment has left, and the second is not the last value seen.
    ASSERT_EQ(run.hits.size(), 2U);
    for (const Json& hit : run.hits) EXPECT_EQ(hit["old"], hit["new"].get<std::uint64_t>() - 1);
    EXPECT_GT(run.hits.at(1)["new"], forks);
    EXPECT_THAT(run.all("unseen"), ::testing::IsEmpty());
}

TEST_F(Kernel, WithItsSymbolsHiddenOnlyAnAddressWorks) {
    const Words forker{visitor(), "fork", "store", "1"};
    const std::string address =
        "0x" + run({"grep", "-m1", " total_forks$", "/proc/kallsyms"}).out.substr(0, 16);
    const HiddenSymbols hidden;
    expect_refusal({"watch", "kernel::total_forks", "-a"}, 125, "kptr_restrict is 2");

    RunningWatch watch({address + "/8", "-a"});
    watch.await("start");
    const int pid = visit(forker);
    const WatchRun run = watch.finish(SIGINT);
    const Json hit = hits_of(run, pid).at(0);
    EXPECT_EQ(hit["new"], hit["old"].get<std::uint64_t>() + 1);
    EXPECT_EQ(functions_of(hit).front(), "?");
    EXPECT_THAT(functions_of(hit), Contains("make_child"));
    EXPECT_THAT(notices_of(run), HasSubstr("kptr_restrict is 2"));
}

}  // namespace
}  // namespace trapline::testing
