// The three ways to stop a thread at a trap: by a perf event's SIGSTOP, and by SIGTRAP with the signal masks
// either inferred or tracked at each system call.
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "os/helpers.hpp"
#include "os/proc.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

const std::vector<Words> stopping_watches{{"config->limit"},
                                          {"handle::errors"},
                                          {"request->limit", "--at", "handle", "--at-every"},
                                          {"config->limit", "--pending"},
                                          {"configs[1].limit", "--engine", "ptrace"}};

Words attaching_to(const Process& server) {
    return {"-p", std::to_string(server.pid().value)};
}

bool has_notice(const WatchRun& run, const std::string& code) {
    return std::ranges::any_of(run.records,
                               [&](const Json& record) { return record.value("code", "") == code; });
}

class Stops : public ::testing::TestWithParam<std::string> {
protected:
    void SetUp() override {
        if (GetParam() == "events") NEEDS_PERF();
        if (GetParam() != "tracked") NEEDS_X86("traps that come after their access");
    }

    static Words command() {
        return {"env", GetParam() == "events" ? "TRAPLINE_PERF_STOPS=1" : "TRAPLINE_PERF_STOPS=0",
                GetParam() == "tracked" ? "TRAPLINE_SYSCALL_STOPS=1" : "TRAPLINE_SYSCALL_STOPS=0",
                trapline_command()};
    }

    static WatchRun launch(const Words& watch, const std::string& mode) {
        return RunningWatch(watch + Words{"--", build("stops.c"), mode}, {}, command()).finish();
    }
};

INSTANTIATE_TEST_SUITE_P(, Stops, ::testing::Values("events", "inferred", "tracked"),
                         [](const auto& each) { return each.param; });

TEST_P(Stops, ComeAtSystemCallsOnlyWhereMasksAreTracked) {
    for (const Words& watch : stopping_watches) {
        SCOPED_TRACE(watch.front() + " " + watch.back());
        const WatchRun run = launch(watch, "calls");
        EXPECT_EQ(run.column("new"), "[1]"_json);
        const long switches = std::stol(run.out);
        EXPECT_TRUE(GetParam() == "tracked" ? switches >= 2000 : switches < 10) << switches;
    }
}

TEST_P(Stops, LeaveTheMaskAndTheActionOfSigtrap) {
    for (const char* mode : {"all-blocked", "one-blocked", "handled", "ignored"})
        for (const char* watch : {"config->limit", "handle::errors"}) {
            const WatchRun run = launch({watch}, mode);
            EXPECT_EQ(run.out, "1 1\n") << mode << " " << watch;
            EXPECT_EQ(run.column("new"), "[1]"_json) << mode << " " << watch;
        }
}

TEST_P(Stops, AreNotLostAmidSigconts) {
    const WatchRun run = launch({"config->limit", "--engine", "ptrace"}, "continues");
    EXPECT_EQ(run.hits.size(), 200);
    EXPECT_EQ(run.summary()["exact"], true) << run.summary();
}

TEST_P(Stops, LeaveTheProgramItsOwnSigstop) {
    const WatchRun run = launch({"config->limit"}, "stop");
    EXPECT_EQ(run.out, "1 7\n");
    EXPECT_EQ(run.column("new"), "[1]"_json);
}

TEST_P(Stops, ThatASigkillWouldLeaveBehindAreAnnounced) {
    NEEDS_ATTACH();
    Process server({build("stops.c"), "serve"});
    server.answer();
    server.ask("M");
    RunningWatch watch(Words{"config->limit"} + attaching_to(server), {}, command());
    watch.await("hit");
    EXPECT_EQ(has_notice(watch.finish(SIGINT), "kill-unsafe"), GetParam() != "events");
    EXPECT_EQ(server.ask("m"), "done");
}

TEST_P(Stops, FollowAPointerThatTheKernelSetsAmongManyThreads) {
    NEEDS_ATTACH();
    Process server({build("stops.c"), "serve"});
    server.answer();
    server.ask("t");
    RunningWatch watch(Words{"own->limit"} + attaching_to(server), {}, command());
    watch.await("start");
    server.ask("o");
    EXPECT_EQ(watch.finish(SIGINT).column("new"), "[1]"_json);
}

class StopEvents : public ::testing::Test {
protected:
    void SetUp() override {
        NEEDS_PERF();
        NEEDS_ATTACH();
        NEEDS_X86("traps that come after their access");
        server.answer();
    }

    bool is_stopped() const {
        return os::status_field(os::main_thread(server.pid()), "State")->starts_with('T');
    }

    /// As from `pkill -9`, once no process of trapline can act any more.
    void kill_all_of(RunningWatch& watch) const {
        const Tid main = os::main_thread(server.pid());
        const Pid helper = os::process_of(Tid(std::stoi(*os::status_field(main, "TracerPid")))).value();
        for (const int signal : {SIGSTOP, SIGKILL})
            for (const Pid pid : {helper, watch.process().pid()}) kill(pid.value, signal);
        wait_for([&] { return !os::live_thread_of(helper); }, "the helper's end");
    }

    Process server{{build("stops.c"), "serve"}};
};

TEST_F(StopEvents, LetTheProgramOutliveASigkill) {
    server.ask("M");
    for (int trial = 0; trial < 5; ++trial) {
        RunningWatch watch(Words{"config->limit"} + attaching_to(server));
        watch.await("hit");
        kill_all_of(watch);
        ASSERT_EQ(server.ask("m"), "done");
    }
}

TEST_F(StopEvents, LeaveASuspendedProgramSuspendedAtASigkill) {
    RunningWatch watch(Words{"config->limit"} + attaching_to(server));
    watch.await("start");
    // Nothing outside the tracer shows when it has taken note of the group-stop.
    server.signal(SIGSTOP);
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    kill_all_of(watch);
    wait_for([&] { return is_stopped(); }, "the stop");
    server.signal(SIGCONT);
    EXPECT_EQ(server.ask("m"), "done");
}

TEST_F(StopEvents, LeaveAGapForAPointerThatTheKernelSetsLast) {
    const WatchRun run = watch_attached({"config->limit"}, server.pid(), [&] { server.ask("k"); });
    EXPECT_EQ(run.summary()["gap_codes"], Json{"pointer-followed-late"});
}

TEST_F(StopEvents, DoNotWakeIdleThreadsAtEachMove) {
    server.ask("t");
    const Tid idle = os::threads_of(server.pid()).back();
    const auto switches = [&] { return std::stol(*os::status_field(idle, "voluntary_ctxt_switches")); };
    const WatchRun run = watch_attached({"config->limit"}, server.pid(), [&] {
        const long before = switches();
        for (int move = 0; move < 50; ++move) server.ask("m");
        EXPECT_LT(switches() - before, 20);
    });
    EXPECT_EQ(run.hits.size(), 50);
}

TEST_F(StopEvents, GiveTheirRegistersBack) {
    const auto move = [&] { server.ask("m"); };
    EXPECT_EQ(watch_attached({"config->limit", "--engine", "ptrace"}, server.pid(), move).hits.size(), 1);
    const auto write = [&] { server.ask("w"); };
    const WatchRun run = watch_attached({"words", "--engine", "perf"}, server.pid(), write);
    EXPECT_EQ(run.start()["watches"][0]["cover"], "registers");
    EXPECT_EQ(run.hits.size(), 4);
}

TEST_F(StopEvents, YieldToPtraceWhenDescriptorsAreShort) {
    server.ask("t");
    RunningWatch watch(Words{"config->limit", "--engine", "ptrace"} + attaching_to(server), [] {
        const rlimit few{100, 100};
        setrlimit(RLIMIT_NOFILE, &few);
    });
    watch.await("start");
    server.ask("m");
    EXPECT_EQ(watch.finish(SIGINT).column("new"), "[1]"_json);
}

const std::vector<Words> tracing_commands{{"watch", "config->limit"},
                                          {"watch", "words", "--last", "1"},
                                          {"watch", "config->limit", "--pending"},
                                          {"hunt", "races"}};

TEST(Hazards, AChildCanAskToBeTraced) {
    for (const std::string& program : {build("stops.c"), build("stops.c", {"-DLATE"})})
        for (const Words& command : tracing_commands)
            EXPECT_EQ(run(Words{trapline_command()} + command + Words{"--", program, "traced"}).out, "0\n")
                << command.back();
}

TEST(Hazards, ALeakCheckerCanTraceItsThreads) {
    const std::string program = build("stops.c", {"-fsanitize=address"});
    for (const Words& command : tracing_commands) {
        const Outcome outcome = run(Words{trapline_command()} + command + Words{"--", program, "calls"});
        EXPECT_EQ(outcome.status, 0) << command.back() << outcome.err;
    }
}

TEST(Hazards, ASetUserIdProgramGetsItsPrivileges) {
    NEEDS_ROOT();
    const Scratch scratch;
    const std::string trapline = scratch / "trapline", plain = scratch / "plain",
                      privileged = scratch / "privileged";
    std::filesystem::copy_file(trapline_command(), trapline);
    std::filesystem::copy_file(build("stops.c"), plain);
    std::filesystem::copy_file(plain, privileged);
    ASSERT_EQ(chown(privileged.c_str(), 65533, 65533), 0);
    ASSERT_EQ(chmod(privileged.c_str(), 04755), 0);
    const std::string expected = "65533 two words kept\n";
    NEEDS(run({plain, "run", privileged, "path"}, {}, become_nobody).out == expected,
          "a folder without nosuid");
    for (const char* how : {"soon path", "soon descriptor", "late path", "late descriptor"})
        for (const Words& command : {tracing_commands.front(), tracing_commands.back()})
            EXPECT_EQ(
                run(Words{trapline} + command + Words{"--", plain, "run", privileged, how}, {}, become_nobody)
                    .out,
                expected)
                << how << " " << command.back();
}

}  // namespace
}  // namespace trapline::testing
