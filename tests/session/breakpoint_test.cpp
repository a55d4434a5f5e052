// Stopping at code by a debug register, a uprobe or a breakpoint instruction.
#include <fmt/format.h>

#include <filesystem>
#include <numeric>
#include <sstream>

#include "os/proc.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

std::string arrivals_program() {
    return build("arrivals.c", {"-pthread"});
}

Words each_request(const std::string& spec, const std::string& until) {
    return {spec, "--at", "open_request", "--at-every", "--until", until};
}

Json numbers_below(int count) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

void expect_stores(const WatchRun& watched, const Json& values) {
    EXPECT_EQ(watched.status, 0) << watched.err;
    EXPECT_EQ(watched.column("new"), values);
    EXPECT_EQ(watched.summary()["exact"], true) << watched.summary();
}

/// The four words leave no debug register free, so as root these breakpoints are uprobes.
const Words without_free_registers = each_request("opened->words", "drop_request");

class Arrivals : public OnEachEngine {};
ON_EACH_ENGINE(Arrivals);

TEST_P(Arrivals, AreSeenInThreadsAndChildrenAndAfterTheMainThreadHasEnded) {
    for (const Words& arguments : {each_request("opened->words[1]", "drop_request"), without_free_registers})
        expect_stores(launch(arguments, {arrivals_program(), "family"}), numbers_below(30));
}

TEST_P(Arrivals, ComeBeforeAStoreThatIsTheFirstInstruction) {
    for (const char* spec : {"opened->words[0..2]", "opened->words"})
        expect_stores(launch(each_request(spec, "close_request"), {arrivals_program(), "once"}),
                      numbers_below(10));
    expect_stores(launch({"closed->words", "--at", "close_request", "--at-if", "id == 9"},
                         {arrivals_program(), "once"}),
                  "[9]"_json);
}

TEST_P(Arrivals, ComeOnceThoughTheirInstructionFaultsOnAProtectedStack) {
    const WatchRun watched = launch({"descend::mark"}, {arrivals_program(), "nested"});
    expect_stores(watched, "[8, 7, 6, 5, 4, 3, 2, 1, -1, -2, -3, -4, -5, -6, -7, -8]"_json);
    EXPECT_EQ(watched.out, "36\n");
}

TEST(Uprobes, TakeOverFromBusyRegistersWithNoArrivalLostOrRepeated) {
    NEEDS_ENGINE("bpf");
    expect_stores(watch_launched({"open_request::errors"}, {arrivals_program(), "many"}),
                  numbers_below(1000));
}

TEST(Uprobes, ServeAProcessInAnotherPidNamespace) {
    NEEDS_ENGINE("bpf");
    NEEDS_ROOT();
    expect_stores(watch_launched(without_free_registers + Words{"--pending"},
                                 {"unshare", "--pid", "--fork", arrivals_program(), "once"}),
                  numbers_below(10));
}

TEST(Preconditions, DeclineArrivalsWithoutAStop) {
    NEEDS_ENGINE("bpf");
    NEEDS_X86("uprobes");
    const WatchRun watched = watch_launched(
        {"opened->words[1]", "--at", "open_request", "--at-if", "id > 990 && opened->id == 996"},
        {arrivals_program(), "many"});
    expect_stores(watched, "[997, 998, 999]"_json);
    EXPECT_LT(std::stoi(watched.out), 50) << "times that the program had to wait";
}

TEST(Preconditions, LetADeclinedArrivalEndTheLocalOfAnAbandonedCall) {
    expect_stores(watch_launched({"mark", "--at", "leave_by_jump", "--at-every", "--at-if", "turn == 1"},
                                 {arrivals_program(), "jump"}),
                  "[1]"_json);
}

TEST(Preconditions, KeepTheHitsOfCodeThatPass) {
    NEEDS_ENGINE("bpf");
    const WatchRun watched =
        watch_launched({"close_request:x", "--engine", "bpf", "--if",
                        "close_request::id == 7 || close_request::id > 997", "--show", "close_request::id"},
                       {arrivals_program(), "many"});
    EXPECT_EQ(watched.column("show"),
              R"([{"close_request::id": 7}, {"close_request::id": 998}, {"close_request::id": 999}])"_json);
    EXPECT_EQ(watched.summary()["exact"], true) << watched.summary();
}

/// The deepest first.
std::vector<int> with_descendants(int pid) {
    std::vector<int> all;
    for (const Tid thread : os::threads_of(pid)) {
        std::istringstream children(
            os::read_file(os::proc_path(pid, fmt::format("task/{}/children", thread.value))).value_or(""));
        for (int child = 0; children >> child;)
            std::ranges::copy(with_descendants(child), std::back_inserter(all));
    }
    all.push_back(pid);
    return all;
}

/// The program's file has been deleted by the time of the attach.
void expect_to_survive_our_death(const Words& arguments) {
    const Scratch scratch;
    std::filesystem::copy_file(arrivals_program(), scratch / "server");
    Process server({scratch / "server", "serve"});
    ASSERT_EQ(server.ask("\n"), "served");
    std::filesystem::remove(scratch / "server");

    RunningWatch watch(arguments + Words{"-p", std::to_string(server.pid().value)});
    watch.await("hit", 3);
    const std::vector<int> ours = with_descendants(watch.process().pid().value);
    for (const int signal : {SIGSTOP, SIGKILL})
        for (const int pid : ours) kill(pid, signal);
    EXPECT_EQ(server.ask("\n"), "served");
    EXPECT_EQ(server.ask("\n"), "served");
}

TEST(OurDeath, LeavesNoBreakpointThatWasADebugRegister) {
    NEEDS_ENGINE("perf");
    NEEDS_ATTACH();
    NEEDS_X86("debug registers that stop without a step");
    const Words by_perf{"--engine", "perf"};
    expect_to_survive_our_death(by_perf + Words{"open_request::errors"});
    expect_to_survive_our_death(by_perf + each_request("opened->words[1]", "close_request"));
    expect_to_survive_our_death(by_perf + Words{"served", "in_no_library", "--pending"});
}

TEST(OurDeath, LeavesNoBreakpointThatWasAUprobe) {
    NEEDS_ENGINE("bpf");
    NEEDS_ROOT();
    NEEDS_X86("uprobes");
    expect_to_survive_our_death(without_free_registers);
}

}  // namespace
}  // namespace trapline::testing
