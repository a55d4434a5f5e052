// No system call fails with EINTR, or returns a short count, because its thread is traced.
#include <sys/syscall.h>
#include <sys/wait.h>

#include "os/proc.hpp"
#include "ptrace/tracer.hpp"
#include "trapline/memory.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

void expect_calls_as_alone(const std::string& program) {
    const Outcome alone = run({program});
    ASSERT_THAT(alone.out, ::testing::HasSubstr("2 * size): 262144, 262144 right"));
    for (const Words& mode : {Words{"counter", "--last", "1"}, Words{"counter", "--engine", "ptrace"}})
        EXPECT_EQ(watch_launched(mode, {program}).out, alone.out) << mode[1];
}

TEST(Interruptions, AnIgnoredSignalChangesNoResult) {
    NEEDS_X86("registers, which still hold the descriptor when a signal is delivered");
    expect_calls_as_alone(build("ptrace_calls.c", {"-pthread"}));
}

TEST(Interruptions, NorInA32BitProgram) {
    NEEDS_X86("32-bit programs");
    expect_calls_as_alone(
        build("ptrace_calls.c", {"-pthread", "-m32", "-idirafter", "/usr/include/x86_64-linux-gnu"}));
}

TEST(Interruptions, AReadByPtraceEndsNoWait) {
    Process waiter({build("ptrace_calls.c", {"-pthread"}), "wait"});
    EXPECT_EQ(waiter.answer(), "ready");
    wait_for([&] { return os::status_field(os::main_thread(waiter.pid()), "State")->starts_with('S'); },
             "the wait");
    ProcessMemory memory(waiter.pid(), ProcessMemory::Method::ptrace);
    EXPECT_EQ(memory.read<std::uint8_t>(os::mappings_of(waiter.pid()).front().range.begin), 0x7f);
    waiter.send("\n");
    EXPECT_EQ(waiter.finish().status, 0);
}

/// The injected system call itself kills the tracer. Returns the tracer's wait status.
int die_during_injection(Pid pid, Tid thread) {
    const pid_t tracing = fork();
    if (tracing == 0) {
        trace::Tracer tracer;
        tracer.attach(pid);
        // A signal that the tracer holds would be lost with it.
        while (tracer.next_waiting(trace::Stop::Kind::signal, thread)) tracer.deliver_signal(thread);
        tracer.injector().inject_syscall(thread, SYS_kill, {static_cast<std::uint64_t>(getpid()), SIGKILL});
        _exit(0);
    }
    int status = 0;
    waitpid(tracing, &status, 0);
    return status;
}

TEST(Interruptions, AThreadPutsItselfBackIfItsTracerDiesDuringAnInjection) {
    NEEDS_X86("code that restores a thread");
    NEEDS_ATTACH();
    Process target({build("survivor.c")});
    ASSERT_EQ(target.ask("\n"), "well");
    for (const Tid thread : os::threads_of(target.pid())) {
        EXPECT_EQ(die_during_injection(target.pid(), thread), W_EXITCODE(0, SIGKILL));
        ASSERT_EQ(target.ask("\n"), "well");
    }
    EXPECT_EQ(trace::status_mask(os::main_thread(target.pid()), "SigBlk"), 0);
}

}  // namespace
}  // namespace trapline::testing
