// However trapline ends, the target runs on and the output so far is valid.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>

#include "cli/teller.hpp"

namespace trapline::testing {
namespace {

using ::testing::HasSubstr;

/// A named pipe that is open for reading, and that nothing reads.
struct StuckPipe {
    StuckPipe() {
        mkfifo(path.c_str(), 0600);
        reader = os::Descriptor::open(path, O_RDONLY | O_NONBLOCK);
        fcntl(reader.get(), F_SETPIPE_SZ, 4096);
    }

    Scratch scratch;
    std::string path = scratch / "pipe";
    os::Descriptor reader;
};

class Ending : public OnEachEngine {
protected:
    Words on_teller(const Words& arguments = {}) const {
        return on_engine(Words{"total", "-p", teller.pid} + arguments);
    }

    Teller teller;
};
ON_EACH_ENGINE(Ending);

TEST_P(Ending, ByAnySignalGivesTheSummary) {
    int total = 0;
    for (const int signal : {SIGTERM, SIGHUP, SIGQUIT, SIGUSR2, SIGALRM, SIGSEGV, SIGRTMAX}) {
        RunningWatch watch(on_teller());
        watch.await("start");
        EXPECT_EQ(teller.process.ask("w"), "total " + std::to_string(++total));
        const WatchRun run = watch.finish(signal);
        EXPECT_EQ(run.status, 0) << signal;
        EXPECT_EQ(run.column("new"), Json::array({total})) << signal;
    }
}

TEST_P(Ending, BySigkillStillGivesTheSummary) {
    const Scratch scratch;
    RunningWatch watch(on_teller({"-o", scratch / "copy"}));
    watch.await("start");
    teller.process.ask("w");
    EXPECT_EQ(watch.finish(SIGKILL).status, 128 + SIGKILL);
    wait_for(
        [&] { return os::read_file(scratch / "copy")->find(R"("summary","hits":1,)") != std::string::npos; },
        "the summary");
    EXPECT_EQ(teller.process.ask("w"), "total 2");
}

TEST_P(Ending, ByAClosedPipeCompletesTheOtherOutputs) {
    StuckPipe pipe;
    RunningWatch watch(on_teller({"-o", pipe.path}));
    watch.await("start");
    pipe.reader.close();
    teller.process.ask("w");
    const WatchRun run = watch.finish();
    EXPECT_EQ(run.status, 125);
    EXPECT_THAT(run.err, HasSubstr("Broken pipe"));
    EXPECT_EQ(run.summary()["exact"], true);
    EXPECT_EQ(teller.process.ask("w"), "total 2");
}

TEST_P(Ending, ByAFullFileLeavesWholeLines) {
    RunningWatch watch(on_teller(), [] {
        const rlimit limit{20'000, 20'000};
        setrlimit(RLIMIT_FSIZE, &limit);
    });
    watch.await("start");
    EXPECT_EQ(teller.process.ask("f"), "total 3000");
    const WatchRun run = watch.finish();
    EXPECT_EQ(run.status, 125);
    EXPECT_THAT(run.err, HasSubstr("make room"));
    EXPECT_EQ(run.hits.at(0)["new"], 1);
    EXPECT_EQ(teller.process.ask("w"), "total 3001");
}

class Endings : public OnAnyEngine {};

TEST_F(Endings, AnOutputThatNothingReadsHoldsUpNeitherTargetNorSignal) {
    Teller teller;
    StuckPipe pipe;
    RunningWatch watch({"total", "-p", teller.pid, "-o", pipe.path});
    watch.await("start");
    EXPECT_EQ(teller.process.ask("f"), "total 3000");
    const WatchRun run = watch.finish(SIGTERM);
    EXPECT_EQ(run.status, 125);
    EXPECT_THAT(run.err, HasSubstr("nothing reads it"));
    EXPECT_EQ(run.summary()["hits"].get<int>() + run.summary()["lost"].get<int>(), 3000);
}

TEST_F(Endings, ACommandOutlivesTheWatchAndGivesTheStatus) {
    RunningWatch watch({"total", "-n", "1", "--", teller_program()});
    watch.process().send("w");
    watch.await("summary");
    watch.process().send("wq");
    const WatchRun run = watch.finish();
    EXPECT_EQ(run.status, 7);
    EXPECT_THAT(run.out, HasSubstr("total 2"));
    EXPECT_EQ(run.hits.size(), 1);
}

TEST_F(Endings, ACommandRunsOnAfterASignalToTraplineAlone) {
    RunningWatch watch({"total", "--", teller_program()});
    watch.process().answer();
    watch.await("start");
    watch.process().signal(SIGTERM);
    watch.await("summary");
    EXPECT_EQ(watch.process().ask("w"), "total 1");
}

TEST_F(Endings, ACommandIsAwaitedWhenTheOutputFails) {
    const Outcome outcome = trapline({"watch", "total", "-o", "/dev/full", "--", teller_program()}, "ww");
    EXPECT_EQ(outcome.status, 125);
    EXPECT_THAT(outcome.err, HasSubstr("No space left"));
    EXPECT_THAT(outcome.out, HasSubstr("total 2"));
}

TEST_F(Endings, ASignalIgnoredAsByNohupIsIgnored) {
    Teller teller;
    RunningWatch watch({"total", "-p", teller.pid}, [] { std::signal(SIGHUP, SIG_IGN); });
    watch.await("start");
    watch.process().signal(SIGHUP);
    for (int hits = 1; hits <= 3; ++hits) {
        teller.process.ask("w");
        watch.await("hit", hits);
    }
    EXPECT_EQ(watch.finish(SIGINT).summary()["hits"], 3);
}

TEST_F(Endings, Sigusr1ShowsTheLastHitsAndTheWatchGoesOn) {
    Teller teller;
    RunningWatch watch({"total", "--last", "2", "-p", teller.pid});
    watch.await("start");
    teller.process.ask("w");
    watch.process().signal(SIGUSR1);
    watch.await("hit");
    teller.process.ask("f");
    EXPECT_EQ(watch.finish(SIGINT).column("new"), "[1, 3000, 3001]"_json);
}

TEST_F(Endings, ARefusalLeavesFilesAsTheyWere) {
    const Scratch scratch;
    run({"sh", "-c", R"(echo precious >"$0")", scratch / "old"});
    const Words watch{"watch", "tootal", "-o", scratch / "old", "-o", scratch / "new", "--"};
    EXPECT_EQ(trapline(watch + Words{teller_program()}).status, 125);
    EXPECT_EQ(trapline(watch + Words{scratch / "old"}).status, 126);
    EXPECT_EQ(trapline(watch + Words{scratch / "missing"}).status, 127);
    EXPECT_EQ(os::read_file(scratch / "old"), "precious\n");
    EXPECT_FALSE(std::filesystem::exists(scratch / "new"));
}

TEST_F(Endings, TheCommandInheritsWhatTraplineWasGiven) {
    const auto given = [] {
        for (const int signal : {SIGPIPE, SIGCHLD, SIGTTOU}) std::signal(signal, SIG_IGN);
        sigset_t blocked;
        sigemptyset(&blocked);
        for (const int signal : {SIGUSR2, SIGALRM, SIGRTMAX}) sigaddset(&blocked, signal);
        sigprocmask(SIG_BLOCK, &blocked, nullptr);
        close(STDIN_FILENO);
    };
    for (const Words& probe :
         {Words{"grep", "^Sig[BI]", "/proc/self/status"}, Words{"ls", "/proc/self/fd"}, Words{"env"}}) {
        const Outcome watched = run(Words{trapline_command(), "watch", "optind", "--"} + probe, {}, given);
        EXPECT_EQ(watched.out, run(probe, {}, given).out);
        EXPECT_EQ(watched.status, 0) << watched.err;
    }
}

}  // namespace
}  // namespace trapline::testing
