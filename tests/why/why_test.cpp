// `trapline why` on the shapes of why_shapes.c, in which the line to blame is marked.
#include <filesystem>

#include "support/commands.hpp"
#include "trapline/explainer.hpp"
#include "trapline/memory.hpp"

namespace trapline::testing {
namespace {

constexpr const char* shapes_source = "why_shapes.c";

std::string shapes(const std::string& level = "-O2") {
    return build(shapes_source, {level, "-w", "-fstack-protector-explicit"});
}

std::string place_of(const std::string& mark) {
    return shapes_source + (':' + std::to_string(line_of(shapes_source, mark)));
}

struct Answer {
    Outcome outcome;
    std::string recording;
    Json summary;
    std::vector<Json> causes;

    /// The kind of the one blamed cause, if that has the marked line on its stack; else all the causes.
    std::string kind_at(const std::string& mark) const {
        const auto is_blamed = [](const Json& cause) { return cause.value("blamed", false); };
        if (std::ranges::count_if(causes, is_blamed) == 1) {
            const Json& blamed = *std::ranges::find_if(causes, is_blamed);
            for (const Json& frame : blamed["stack"])
                if (frame["line"] == line_of(shapes_source, mark) &&
                    frame["module"].dump().find("why_shapes") != std::string::npos)
                    return blamed["kind"];
        }
        return summary.dump() + Json(causes).dump();
    }
};

Answer ask_why(const Words& arguments, const std::string& input = {}, const Words& prefix = {}) {
    const Scratch scratch;
    Answer answer{
        run(prefix + Words{trapline_command(), "why", "-o", scratch / "out.jsonl"} + arguments, input)};
    answer.recording = os::read_file(scratch / "out.jsonl").value_or("");
    for (const Json& record : json_lines(answer.recording))
        if (record["type"] == "cause")
            answer.causes.push_back(record);
        else
            answer.summary = record;
    return answer;
}

class Why : public ::testing::Test {
protected:
    void SetUp() override { NEEDS_X86("instructions, which are all that `why` follows"); }
};

struct Shape {
    const char* name;
    const char* kind;
    const char* level = "-O2";
    const char* mark = name;
};

class WhyBlames : public Why, public ::testing::WithParamInterface<Shape> {};

TEST_P(WhyBlames, TheMarkedLine) {
    const Shape& shape = GetParam();
    const Answer answer = ask_why({"--", shapes(shape.level), shape.name});
    EXPECT_EQ(answer.kind_at(shape.mark), shape.kind);
    EXPECT_EQ(answer.summary["verdict"], "found");
    EXPECT_EQ(answer.outcome.status, run({shapes(shape.level), shape.name}).status);
}

std::string name_of_shape(const ::testing::TestParamInfo<Shape>& info) {
    return info.param.name + std::string("_") + (info.param.level + 1);
}

INSTANTIATE_TEST_SUITE_P(
    BrokenRules, WhyBlames,
    ::testing::Values(Shape{"into_header", "overflow", "-O0"}, Shape{"into_neighbour", "overflow"},
                      Shape{"before_block", "overflow"}, Shape{"into_member", "overflow", "-O0"},
                      Shape{"into_counter", "overflow"}, Shape{"into_stack", "overflow"},
                      Shape{"off_the_end", "overflow"}, Shape{"after_free", "write-after-free"},
                      Shape{"reused", "use-after-free"}, Shape{"moved", "use-after-free", "-O0"},
                      Shape{"twice", "double-free"}, Shape{"into_count", "overflow", "-O0"},
                      Shape{"into_callers", "overflow", "-O0"}, Shape{"by_sprintf", "overflow"},
                      Shape{"by_one", "overflow"}, Shape{"fortified", "overflow"},
                      Shape{"into_canary", "overflow"}, Shape{"after_move", "write-after-free"},
                      Shape{"cleared_block", "use-after-free"}, Shape{"one_read_later", "use-after-free"},
                      Shape{"unmapped", "use-after-free"}),
    name_of_shape);

INSTANTIATE_TEST_SUITE_P(InnocentWrites, WhyBlames,
                         ::testing::Values(Shape{"cleared", "origin"}, Shape{"wiped", "origin"},
                                           Shape{"recycled", "origin", "-O0"}, Shape{"rebased", "origin"},
                                           Shape{"confused", "origin"}, Shape{"never_set", "origin"},
                                           Shape{"divided", "origin"}, Shape{"bad_call", "origin"},
                                           Shape{"relative", "origin"}, Shape{"grown", "origin"},
                                           Shape{"usable", "origin"}, Shape{"by_offset", "origin"},
                                           Shape{"advanced", "origin"}, Shape{"overcharged", "origin"},
                                           Shape{"wrong_slot", "origin"}, Shape{"past_the_file", "origin"},
                                           Shape{"escaped", "origin"}, Shape{"rare_update", "origin"}),
                         name_of_shape);

INSTANTIATE_TEST_SUITE_P(Reruns, WhyBlames,
                         ::testing::Values(Shape{"by_chance", "origin", "-O2", "spoil_one"},
                                           Shape{"by_clock", "origin", "-O2", "spoil_one"},
                                           Shape{"in_thread", "origin", "-O2", "cleared"},
                                           Shape{"in_child", "origin", "-O2", "cleared"},
                                           Shape{"handled", "origin", "-O2", "cleared"},
                                           Shape{"hot", "origin", "-O2", "cleared"}),
                         name_of_shape);

TEST_F(Why, RepeatsInputAndHidesOutput) {
    const Answer answer = ask_why({"--", shapes(), "by_input"}, "12345678");
    EXPECT_EQ(answer.kind_at("by_input"), "input");
    EXPECT_EQ(answer.outcome.out, "reading\n");
    EXPECT_THAT(answer.outcome.err, HasSubstr("side effects are repeated"));
}

TEST_F(Why, WorksWithPtraceAloneAndBehindAScript) {
    const Answer answer =
        ask_why({"--", "sh", "-c", "\"$0\" twice; exit 3", shapes()}, "", {"env", "TRAPLINE_PERF_STOPS=0"});
    EXPECT_EQ(answer.kind_at("twice"), "double-free");
    EXPECT_EQ(answer.outcome.status, 3);
}

TEST_F(Why, KnowsAPoolThatItIsToldOf) {
    EXPECT_EQ(ask_why({"--allocator", "pool_take,pool_give", "--", shapes(), "pooled"}).kind_at("pooled"),
              "use-after-free");
}

TEST_F(Why, KnowsAnAllocatorThatReplacesTheCLibrarys) {
    NEEDS(run({"gcc", "-print-file-name=libjemalloc.so.2"}).out.starts_with('/'), "the library jemalloc");
    const std::string program =
        build(shapes_source, {"-O2", "-w", "-Wl,--no-as-needed", "-l:libjemalloc.so.2"});
    EXPECT_EQ(ask_why({"--", program, "reused"}).kind_at("reused"), "use-after-free");
}

TEST_F(Why, FollowsAWrongValue) {
    const Answer answer =
        ask_why({"amount", "--at", "bill", "--at-if", "amount > 0", "--", shapes(), "wrong_bill"});
    EXPECT_EQ(answer.kind_at("into_counter"), "overflow");
    EXPECT_EQ(answer.summary["symptom"], "amount is 70000");
    EXPECT_EQ(answer.outcome.out, "0\n0\n70000\n");
}

TEST_F(Why, TriesOtherLayouts) {
    const std::string fixed = run({"setarch", "-R", shapes(), "first_block"}).out;
    EXPECT_EQ(ask_why({"--", shapes(), "by_layout", fixed}).kind_at("cleared"), "origin");
}

TEST_F(Why, BlamesNobodyIfRerunsDifferUnlessFilesArePutBack) {
    const Scratch scratch;
    const Answer answer = ask_why({"--", shapes(), "by_file", scratch / "first"});
    EXPECT_EQ(answer.summary["verdict"], "not-repeatable");
    EXPECT_THAT(answer.summary.value("advice", ""), HasSubstr("--before-each"));
    EXPECT_TRUE(answer.causes.empty());
    EXPECT_THAT(answer.summary.value("symptom", ""), HasSubstr("copy.balance (at 0x"));
    EXPECT_EQ(ask_why({"--before-each", "rm -f " + scratch / "second", "--", shapes(), "by_file",
                       scratch / "second"})
                  .kind_at("cleared"),
              "origin");
}

TEST_F(Why, BlamesNobodyInARace) {
    const Answer answer = ask_why({"--", shapes(), "racing"});
    EXPECT_EQ(answer.summary["verdict"], "not-repeatable");
    EXPECT_THAT(answer.summary.value("advice", ""), HasSubstr("hunt races"));
    EXPECT_TRUE(answer.causes.empty());
}

TEST_F(Why, EndsWithAWatchThatShowsTheSameWrite) {
    const Answer answer = ask_why({"--", shapes(), "into_neighbour"});
    const Outcome watched = tool(Words{"watch"} + answer.summary["watch_arguments"].get<Words>() +
                                 Words{"--", shapes(), "into_neighbour"});
    EXPECT_THAT(watched.err, HasSubstr(place_of("into_neighbour")));
}

TEST_F(Why, EndsTheSearchAtAnInterrupt) {
    Explainer why({shapes(), "slow"});
    std::optional<Explanation> explanation;
    while (const Record* record = why.next()) {
        if (std::holds_alternative<Crash>(*record)) why.stop();
        if (const auto* summary = std::get_if<Summary>(record)) explanation = summary->explanation;
    }
    ASSERT_TRUE(explanation);
    EXPECT_EQ(explanation->advice, "the search was interrupted");
}

TEST_F(Why, RunsAHealthyProgramOnce) {
    const Answer answer = ask_why({"--", "sh", "-c", "exit 4"});
    EXPECT_EQ(answer.summary["verdict"], "no-symptom");
    EXPECT_EQ(answer.summary["runs"], 1);
    EXPECT_EQ(answer.outcome.status, 4);
}

TEST_F(Why, GivesUpInTimeAndLeavesNothingRunning) {
    const Scratch scratch;
    std::filesystem::copy_file(shapes(), scratch / "slow");
    const Answer answer = ask_why({"-d", "300ms", "--", scratch / "slow", "slow"});
    EXPECT_EQ(answer.summary["verdict"], "gave-up");
    EXPECT_EQ(answer.outcome.status, 128 + SIGSEGV);
    std::error_code ignored;
    for (const Pid pid : os::all_processes())
        EXPECT_NE(std::filesystem::read_symlink(os::proc_path(pid, "exe"), ignored), scratch / "slow");
}

TEST_F(Why, LeavesARunStoppedAtTheWrite) {
    const Answer answer = ask_why({"--stop", "--", shapes(), "bad_call"});
    const std::size_t place = answer.outcome.err.find("gdb -p ");
    ASSERT_NE(place, std::string::npos) << answer.outcome.err;
    const Tid thread(std::stoi(answer.outcome.err.substr(place + 7)));
    wait_for([&] { return os::status_field(thread, "State").value_or("").starts_with('T'); }, "the stop");
    EXPECT_EQ(os::status_field(thread, "TracerPid"), "0");
    const Address word = std::stoull(answer.causes.back()["address"].get<std::string>(), nullptr, 16);
    if (may_attach()) {
        EXPECT_EQ(ProcessMemory(thread.value).read<Address>(word), 0x1230U);
    }
    kill(thread.value, SIGKILL);
}

TEST_F(Why, TellsTheSameStoryFromARecording) {
    const Scratch scratch;
    const Answer answer = ask_why({"-o", scratch / "story.txt", "--", shapes(), "into_member"});
    const std::string story = os::read_file(scratch / "story.txt").value_or("");
    EXPECT_THAT(story, AllOf(HasSubstr("overflow: it leaves account->name (16 bytes)"),
                             HasSubstr(place_of("into_member")), HasSubstr("the block was allocated at"),
                             HasSubstr("trapline watch 0x")));
    EXPECT_LE(std::ranges::count(story, '\n'), 30);
    EXPECT_EQ(tool({"report", "-"}, answer.recording).out, story);
}

TEST_F(Why, RefusesBadRequestsBeforeTheProgramRuns) {
    expect_refusal({"why"}, 2, "no command");
    expect_refusal({"why", "amount", "--", "echo", "ran"}, 2, "both EXPR and --at");
    expect_refusal({"why", "amount", "--at", "bil", "--", shapes(), "wrong_bill"}, 125,
                   "did you mean 'bill'");
    expect_refusal({"why", "--allocator", "lease,quit", "--", shapes(), "wrong_bill"}, 125, "lease");
    expect_refusal({"why", "--", "/no/such/program"}, 127, "cannot run");
}

TEST_F(Why, IsInTheLibrary) {
    Explainer why({shapes(), "divided"});
    std::optional<Explanation> explanation;
    while (const Record* record = why.next())
        if (const auto* summary = std::get_if<Summary>(record)) explanation = summary->explanation;
    ASSERT_TRUE(explanation && !explanation->causes.empty());
    EXPECT_THAT(explanation->symptom, HasSubstr("divided by zero"));
    EXPECT_TRUE(explanation->causes.back().blamed);
    EXPECT_EQ(explanation->causes.back().hit.path, "divisor");
}

}  // namespace
}  // namespace trapline::testing
