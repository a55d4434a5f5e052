#include "trapline/launch.hpp"

#include <gmock/gmock.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "os/helpers.hpp"
#include "os/proc.hpp"
#include "support/build.hpp"
#include "support/process.hpp"

namespace trapline::testing {

TEST(Launch, HoldsTheChildUntilResumedAndReportsHowItEnded) {
    auto child = launch({"sh", "-c", "exit 7"});
    EXPECT_EQ(os::comm_of(os::main_thread(child.pid())), os::comm_of(Tid(gettid())));
    EXPECT_EQ(std::move(child).resume().wait().code, 7);
    EXPECT_EQ(launch({"sh", "-c", "kill -TERM $$"}).resume().wait().signal, SIGTERM);
}

TEST(Launch, ReportsAFailedExecAndLeavesNoZombie) {
    auto child = launch({"/no/such/program"});
    const Pid pid = child.pid();
    const Error error = error_from([&] { std::move(child).resume(); });
    EXPECT_EQ(error.kind(), Error::Kind::exec);
    EXPECT_EQ(error.error_number(), ENOENT);
    EXPECT_TRUE(os::threads_of(pid).empty());
    EXPECT_EQ(error_from([] { launch({"/dev/null"}).resume(); }).error_number(), EACCES);
    EXPECT_EQ(error_from([] { launch({}); }).kind(), Error::Kind::usage);
}

TEST(Launch, ADroppedChildNeverRunsAndIsReaped) {
    const Scratch scratch;
    const Pid pid = launch({"touch", scratch / "ran"}).pid();
    EXPECT_TRUE(os::threads_of(pid).empty());
    EXPECT_FALSE(std::filesystem::exists(scratch / "ran"));
}

TEST(Launch, TheCommandGetsNoDescriptorOfOurs) {
    const Scratch scratch;
    const auto sibling = launch({"true"});
    launch({"sh", "-c", "exec ls -l /proc/self/fd/ >" + scratch / "list"}).resume().wait();
    const auto list = os::read_file(scratch / "list").value();
    const auto sockets = [](const std::string& text) { return text.find("socket:", text.find(" 3 -> ")); };
    EXPECT_EQ(sockets(list), std::string::npos) << list;
    EXPECT_THAT(list, ::testing::Not(::testing::HasSubstr("pidfd")));
}

TEST(Launch, TheCallbackHasRunWhenItReturns) {
    const auto child = launch({"true"}, [] { prctl(PR_SET_NAME, "prepared"); });
    EXPECT_EQ(os::comm_of(os::main_thread(child.pid())), "prepared");
    EXPECT_EQ(error_from([] { launch({"true"}, [] { throw std::exception(); }); }).kind(),
              Error::Kind::system);
}

TEST(Launch, TheCommandKeepsTheSignalMask) {
    sigset_t blocked;
    sigset_t before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    auto child = launch({"grep", "-q", "SigBlk:.0*200$", "/proc/self/status"});
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    EXPECT_EQ(std::move(child).resume().wait().code, 0);
}

TEST(Launch, TheHeldChildSurvivesATracersInterrupt) {
    auto child = launch({"sh", "-c", "exit 3"});
    const int pid = child.pid().value;
    ASSERT_EQ(ptrace(PTRACE_SEIZE, pid, nullptr, nullptr), 0);
    ptrace(PTRACE_INTERRUPT, pid, nullptr, nullptr);
    ASSERT_EQ(waitpid(pid, nullptr, 0), pid);
    EXPECT_EQ(std::move(child).resume([&] { ptrace(PTRACE_DETACH, pid, nullptr, nullptr); }).wait().code, 3);
}

TEST(Launch, TheHeldChildDiesWithItsParent) {
    const Scratch scratch;
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    const os::Descriptor from(ends[0]);
    os::Descriptor to(ends[1]);
    const int parent = fork();
    if (parent == 0) {
        const auto child = launch({"touch", scratch / "ran"});
        raise(SIGKILL);
    }
    to.close();
    char byte = 0;
    EXPECT_EQ(read(from.get(), &byte, 1), 0);  // The held child had the last copy.
    waitpid(parent, nullptr, 0);
    EXPECT_FALSE(std::filesystem::exists(scratch / "ran"));
}

}  // namespace trapline::testing
