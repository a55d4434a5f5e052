// `read` and `stack`, and the classes behind them.
#include <fmt/format.h>

#include "support/commands.hpp"
#include "support/processor.hpp"
#include "trapline/backtrace.hpp"
#include "trapline/variables.hpp"

namespace trapline::testing {
namespace {

class Inspecting : public ::testing::Test {
protected:
    void SetUp() override { NEEDS_ATTACH(); }

    Json read_values(const Words& what, const Words& where = {}) {
        Json values = Json::array();
        for (const Json& record :
             tool_json("read", (where.empty() ? Words{"-p", target.id()} : where) + what))
            values.push_back(record["value"]);
        return values;
    }

    /// The id of the thread that it starts.
    Tid park(int depth) {
        const auto before = os::threads_of(target.pid());
        target.ask("park " + std::to_string(depth) + "\n");
        auto threads = os::threads_of(target.pid());
        std::erase_if(threads, [&](Tid each) { return std::ranges::count(before, each) != 0; });
        return threads.at(0);
    }

    Json thread_record(Tid thread) { return tool_json("stack", {"-t", std::to_string(thread.value)}).at(0); }

    RunningWorker target;
};

using Read = Inspecting;
using Targets = Inspecting;
using Stacks = Inspecting;

}  // namespace

TEST_F(Read, GivesValuesByTheirTypes) {
    target.ask("write 258\n");
    EXPECT_EQ(
        read_values({"steps", "shop.name", "shop.items", "favourite->price", "nothing", "shop.zeros[0..2]"}),
        R"([258, "corner", [{"price": 3, "state": "closed"}, {"price": 5, "state": "open"}], 5, "0x0", [7, 0]])"_json);
    const std::string address = tool_json("read", {"-p", target.id(), "steps"}).at(0)["address"];
    EXPECT_EQ(read_values({address, address + "/2"}), "[2, 258]"_json);
}

TEST_F(Read, PrintsTextThatIsSafeAndShort) {
    const std::string address = tool_json("read", {"-p", target.id(), "shop"}).at(0)["address"];
    const std::string text = tool({"read", "-p", target.id(), "shop", address + "/16"}).out;
    EXPECT_THAT(text, AllOf(HasSubstr("\"measure\\x1btwice\""), Not(HasSubstr("\033"))));
    EXPECT_THAT(text, HasSubstr("    [0] = 7\n    [1] = 0   (and the next 98)\n  }\n"));
    EXPECT_THAT(text, HasSubstr("63 6f 72 6e 65 72 00 00 00 00 00 00 00 00 00 00  |corner..........|"));
}

TEST_F(Read, FindsLocalsAndThreadLocalsInTheRightFrameAndThread) {
    expect_refusal({"read", "-p", target.id(), "nest::level"}, 125, "no thread is in that function");
    const Tid thread = park(1);
    EXPECT_EQ(read_values({"nest::level", "own"}), "[10, 1]"_json);
    EXPECT_EQ(read_values({"own"}, {"-t", std::to_string(thread.value)}), "[2]"_json);
}

TEST_F(Read, FindsAParameterThatIsInARegister) {
    park(1);
    const Json record = tool_json("read", {"-p", target.id(), "nest::depth"}).at(0);
    EXPECT_EQ(record["value"], 1);
    EXPECT_TRUE(record["address"].is_null());
}

TEST_F(Read, SaysWhatCannotBeRead) {
    const Words read{"read", "-p", target.id(), "steps"};
    expect_refusal(read + Words{"0x10/8"}, 125, "0x10");
    expect_refusal(read + Words{"stpes"}, 125, "'steps'");
    expect_refusal(read + Words{"nothing->price"}, 125, "null");
    expect_refusal(read + Words{"0x1000/17000000"}, 2, "the most that can be read");
    expect_refusal({"read", "-p", no_process(), "steps"}, 125, "there is no process");
}

TEST(Holes, AreLeftOutOfWhatIsRead) {
    Process target({build("readable.c")});
    const Address area = std::stoull(target.answer());
    const Address page = getpagesize();
    const std::string what = fmt::format("{:#x}/{}", area + page, 5 * page);
    EXPECT_THAT(VariableReader(target.pid()).read(what).holes,
                ::testing::Contains(::testing::Field(&Range::end, area + 5 * page)));
    const std::string text = tool({"read", "-p", std::to_string(target.pid().value), what}).out;
    EXPECT_THAT(text, AllOf(HasSubstr("bytes cannot be read"),
                            Not(HasSubstr(fmt::format("{:012x}  00", area + 4 * page))),
                            HasSubstr(fmt::format("{:012x}  {:02x}", area + 5 * page, 5 * page % 251))));
}

TEST_F(Read, SaysWhenTheProcessHasVanished) {
    VariableReader reader(target.pid());
    Backtracer backtracer(target.pid());
    target.finish();
    EXPECT_THAT(error_from([&] { reader.read("steps"); }).what(), HasSubstr("has ended"));
    EXPECT_THAT(error_from([&] { backtracer.all(); }).what(), HasSubstr("has ended"));
}

TEST(MissingFrames, AreUnknown) {
    EXPECT_EQ(Stack().front(), Frame{});
    EXPECT_EQ(Stack(std::vector<Frame>()).front(), Frame{});
    const Stack stack({Frame{.function = "main"}});
    EXPECT_EQ(stack.front().function, "main");
    EXPECT_EQ(stack[1], Frame{});
}

TEST_F(Stacks, OfEveryThreadAreWhole) {
    park(3);
    const auto threads = tool_json("stack", {"-p", target.id()});
    ASSERT_EQ(threads.size(), 2U);
    std::multiset<std::string> functions;
    for (const Json& thread : threads) {
        EXPECT_FALSE(thread.contains("stack_truncated"));
        for (const auto& function : functions_of(thread)) functions.insert(function);
    }
    EXPECT_EQ(functions.count("main"), 1U);
    EXPECT_EQ(functions.count("nest"), 3U);
    EXPECT_EQ(functions.count("park"), 1U);
}

TEST_F(Stacks, GoOnFromAHandlersOwnStack) {
    EXPECT_THAT(functions_of(thread_record(park(0))), ::testing::IsSupersetOf({"rest", "nest", "park"}));
}

TEST_F(Stacks, OfAThreadInABlockingWriteAreWholeAndDoNotCutItShort) {
    for (const Words& flags : {Words{}, Words{"-O0"}, Words{"-fno-omit-frame-pointer"}}) {
        SCOPED_TRACE(::testing::PrintToString(flags));
        Process writer({build("resolve_scenes.c", flags), "block"});
        ASSERT_EQ(writer.answer(), "asleep");
        const Tid thread = os::main_thread(writer.pid());
        wait_for([&] { return os::status_field(thread, "State").value_or("").starts_with('S'); }, "a sleep");
        const Json record = thread_record(thread);
        if (on_x86) {
            EXPECT_THAT(functions_of(record), ::testing::IsSupersetOf({"send_all", "block", "main"}));
            EXPECT_FALSE(record.contains("stack_truncated"));
            EXPECT_EQ(read_values({"send_all::size", "own"}, {"-p", std::to_string(thread.value)}),
                      "[1048576, 7]"_json);
        }
        EXPECT_EQ(writer.finish().out, "1048576\n");
    }
}

TEST_F(Stacks, OfAThreadInABlockingWriteAreSaidToBeCutAtAFrameOfUnknownSize) {
    Process writer({build("resolve_scenes.c", {"-DWITH_ALLOCA"}), "block"});
    ASSERT_EQ(writer.answer(), "asleep");
    const Tid thread = os::main_thread(writer.pid());
    wait_for([&] { return os::status_field(thread, "State").value_or("").starts_with('S'); }, "a sleep");
    // Some versions of the C library's `write` save the frame pointer, and then the stack is whole.
    const Json record = thread_record(thread);
    EXPECT_NE(std::ranges::count(functions_of(record), "block") == 1, record.contains("stack_truncated"));
    EXPECT_EQ(writer.finish().out, "1048576\n");
}

TEST_F(Stacks, ThatAreDeepAreWholeOrSaidToBeCut) {
    const Json thread = thread_record(park(20'000));
    EXPECT_NE(std::ranges::count(functions_of(thread), "nest") == 20'000, thread.contains("stack_truncated"));
    EXPECT_LT(tool({"stack", "-p", target.id()}).out.size(), 10'000U);
}

TEST_F(Stacks, DoNotCutAWaitShort) {
    target.ask("poll\n");
    wait_for([&] { return os::status_field(os::main_thread(target.pid()), "State")->starts_with('S'); },
             "the wait");
    EXPECT_THAT(tool({"stack", "-p", target.id()}).out, HasSubstr("epoll_wait"));
    EXPECT_EQ(target.ask("write 1\n"), "1");
}

TEST_F(Stacks, LeaveAStoppedProcessStopped) {
    const auto is_stopped = [&] {
        return os::status_field(os::main_thread(target.pid()), "State")->starts_with('T');
    };
    target.signal(SIGSTOP);
    wait_for(is_stopped, "the stop");
    EXPECT_THAT(functions_of(thread_record(os::main_thread(target.pid()))), Contains("main"));
    wait_for(is_stopped, "the stop to be back");
    target.signal(SIGCONT);
    EXPECT_EQ(target.ask("write 1\n"), "1");
}

TEST_F(Stacks, AreOnlyOfThatProcess) {
    EXPECT_THAT(error_from([&] { Backtracer(target.pid()).of(Tid(gettid())); }).what(),
                HasSubstr("has no thread"));
    expect_refusal({"stack", "-p", no_process()}, 125, "there is no process");
}

TEST_F(Stacks, OfAProcessThatIsNamedAgainAreShownOnce) {
    EXPECT_EQ(tool_json("stack", {"-p", target.id() + "," + target.id(), "-p", target.id()}).size(), 1U);
}

TEST_F(Inspecting, CompletesOneOutputWhenAnotherIsFull) {
    park(1);
    for (const Words& command : {Words{"stack"}, Words{"read", "steps", "shared"}}) {
        const Scratch scratch;
        expect_refusal(command + Words{"-p", target.id(), "-o", "/dev/full", "-o", scratch / "out.jsonl"},
                       125, "/dev/full");
        EXPECT_EQ(json_lines(os::read_file(scratch / "out.jsonl").value_or("")).size(), 2U);
    }
}

TEST_F(Targets, AreRefusedAlikeByEveryCommand) {
    const std::string thread = std::to_string(park(1).value);
    for (const Words& command :
         {Words{"watch", "steps"}, Words{"hunt", "races"}, Words{"stat"}, Words{"after", "5", "-e", "faults"},
          Words{"read", "steps"}, Words{"stack"}, Words{"breakpoint", "0x1000"}}) {
        expect_refusal(command + Words{"-p", thread}, 2, thread + " is a thread of process " + target.id());
        expect_refusal(command + Words{"-p", no_process()}, 125, "there is no process " + no_process());
        expect_refusal(command + Words{"-p", "0"}, 2, "-p: '0' is not a process or thread id");
        if (command.front() == "hunt") continue;
        expect_refusal(command + Words{"-t", no_process()}, 125, "there is no thread " + no_process());
        expect_refusal(command + Words{"-p", target.id(), "-t", thread}, 2, "more than one kind of target");
    }
}

}  // namespace trapline::testing
