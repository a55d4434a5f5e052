// A launched program behaves as it would alone.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>

#include "watch/run.hpp"

namespace trapline::testing {
namespace {

class Conduct : public OnEachEngine {};
ON_EACH_ENGINE(Conduct);

TEST_P(Conduct, StreamsAndStatusAreTheProgramsOwn) {
    const WatchRun run =
        launch({"last_command_exit_value"},
               {"bash", "-c", "(exit 3); read -r a; echo $a; echo b >&2; exit 7"}, "typed\n");
    EXPECT_EQ(run.out, "typed\n");
    EXPECT_EQ(run.err, "b\n");
    EXPECT_EQ(run.status, 7);
    EXPECT_EQ(run.summary()["exit"], 7);
    EXPECT_THAT(run.column("new"), ::testing::IsSupersetOf({3, 7}));
}

TEST_P(Conduct, ItInheritsWhatItWouldHave) {
    const auto unusual_parent = [] {
        sigset_t blocked;
        sigemptyset(&blocked);
        for (const int signal : {SIGUSR2, SIGTRAP}) sigaddset(&blocked, signal);
        sigprocmask(SIG_BLOCK, &blocked, nullptr);
        for (const int signal : {SIGHUP, SIGPIPE}) std::signal(signal, SIG_IGN);
        rlimit files{};
        getrlimit(RLIMIT_NOFILE, &files);
        files.rlim_cur = 200;
        setrlimit(RLIMIT_NOFILE, &files);
    };
    for (const Words& probe : {Words{"grep", "-hE", "^Sig[BI]|^Max open|^0", "/proc/self/status",
                                     "/proc/self/limits", "/proc/self/personality"},
                               Words{"ls", "/proc/self/fd"}, Words{"env"}}) {
        const Words program = Words{build("watch_shop.c"), "exec"} + probe;
        EXPECT_EQ(RunningWatch(on_engine({"stock"}) + Words{"--"} + program, unusual_parent).finish().out,
                  run(program, {}, unusual_parent).out);
    }
}

TEST_P(Conduct, ItHasTheTerminalAndGetsCtrlC) {
    const os::Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    ASSERT_EQ(unlockpt(terminal.get()), 0);
    const std::string path = ptsname(terminal.get());
    RunningWatch watch(on_engine({"phase"}) + Words{"--", build("watch_family.c"), "terminal"},
                       [&] { dup2(open(path.c_str(), O_RDWR | O_CLOEXEC), STDIN_FILENO); });
    EXPECT_EQ(watch.process().answer(), "foreground");
    ASSERT_EQ(write(terminal.get(), "\x03", 1), 1);
    const WatchRun run = watch.finish();
    EXPECT_EQ(run.column("new"), Json({1, SIGINT}));
    EXPECT_EQ(run.status, 42);
}

TEST_P(Conduct, TheShellSeesItStopAndCanResumeIt) {
    const Words shell{"bash", "-c", R"(set -m; "$@"; echo "stopped $?"; fg >/dev/null)", "bash",
                      trapline_command()};
    const WatchRun run =
        RunningWatch(on_engine({"phase"}) + Words{"--", build("watch_family.c"), "suspend"}, {}, shell)
            .finish();
    EXPECT_EQ(run.out, "stopped " + std::to_string(128 + SIGTSTP) + "\nresumed\n");
    EXPECT_EQ(run.column("new"), "[1, 3]"_json);
    EXPECT_EQ(run.status, 0);
}

TEST_P(Conduct, ItRunsOnAfterTheWatchHasEnded) {
    const WatchRun run = launch({"stock", "-n", "1"}, {build("watch_shop.c"), "6"});
    EXPECT_EQ(run.changes(), "[[40, 52]]"_json);
    EXPECT_EQ(run.out, "stock 49\n");
    EXPECT_EQ(run.status, 6);
}

}  // namespace
}  // namespace trapline::testing
