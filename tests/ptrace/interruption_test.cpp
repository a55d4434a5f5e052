// No system call fails with EINTR, or returns a short count, because its thread is traced.
#include "os/proc.hpp"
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

}  // namespace
}  // namespace trapline::testing
