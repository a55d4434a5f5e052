// `--patch`: the same answers as without it, and no harm. TRAPLINE_CYCLES lengthens the test of cycles.
#include "os/proc.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

using ::testing::HasSubstr;

Words scene(const Words& arguments) {
    return Words{build("patch_scenes.c", {"-pthread"})} + arguments;
}

std::string notices(const WatchRun& run, const std::string& code) {
    std::string text;
    for (const Json& notice : run.all("notice"))
        if (notice.at("code") == code) text += notice.at("text").get<std::string>() + '\n';
    return text;
}

long writes_without_a_trap(const WatchRun& run) {
    const std::string text = notices(run, "patched");
    return text.empty() ? 0 : std::stol(text.substr(text.find(": ") + 1));
}

/// The program has passed its own checks, and printed how many writes it has made.
void expect_every_write(const WatchRun& run) {
    ASSERT_EQ(run.status, 0) << run.out << run.err;
    EXPECT_EQ(run.summary().at("hits"), std::stol(run.out));
    EXPECT_EQ(run.summary().at("exact"), true) << run.summary().at("gaps");
    EXPECT_GT(writes_without_a_trap(run), 0);
    EXPECT_EQ(notices(run, "patch-left"), "");
}

Json pick(const Json& record, const Words& keys) {
    Json picked;
    for (const std::string& key : keys) picked[key] = record.value(key, Json());
    return picked;
}

/// All that must not depend on `--patch`.
Json answers(const WatchRun& run) {
    Json all = pick(run.summary(), {"hits", "lost", "members"});
    for (const Json& site : run.summary().at("sites")) {
        all["sites"].push_back(
            pick(site, {"watch", "function", "line", "count", "unchanged", "net", "last"}));
        if (run.summary().at("by") == "stack") all["sites"].back()["stack"] = functions_of(site);
    }
    std::sort(all["sites"].begin(), all["sites"].end());
    for (const Json& hit : run.hits) {
        all["each"].push_back(pick(hit, {"path", "access", "old", "new", "instruction", "comm"}));
        all["each"].back()["stack"] = functions_of(hit);
    }
    for (const Json& hit : run.summary().at("final_writes"))
        all["final"].push_back(pick(hit, {"old", "new"}));
    all["unseen"] = run.all("unseen").size();
    return all;
}

class Patching : public OnEachEngine {
protected:
    void SetUp() override {
        NEEDS_X86("trampolines");
        OnEachEngine::SetUp();
    }

    static WatchRun patched(const Words& arguments, const Words& program) {
        return launch(arguments + Words{"--patch", "--patch-after", "2"}, program);
    }
};
ON_EACH_ENGINE(Patching);

class PatchedAnswers : public ::testing::TestWithParam<Words> {};
INSTANTIATE_TEST_SUITE_P(
    , PatchedAnswers,
    ::testing::Values(Words{"counter", "--summary-only"},
                      Words{"counter", "--summary-only", "--by", "caller"},
                      Words{"counter", "--summary-only", "--by", "stack", "--changes"},
                      Words{"counter", "--summary-only", "--by", "thread"},
                      Words{"counter", "--summary-only", "--by", "function", "--not-from", "left"},
                      Words{"counter", "--last", "5", "--from", "right"},
                      Words{"counter", "--if", "new >= 150 && new < 152"},
                      Words{"counter", "--if", "new < old - 2", "-n", "60"}, Words{"mixed", "--summary-only"},
                      Words{"mixed.hits", "mixed.weight", "counter"}));

TEST_P(PatchedAnswers, AreThoseOfTraps) {
    NEEDS_X86("trampolines");
    const Words program = scene({"mixture", "600"});
    const WatchRun plain = watch_launched(GetParam() + Words{"--engine", "ptrace"}, program);
    for (const std::string engine : {"ptrace", "bpf"}) {
        if (!obstacle_to(engine).empty()) continue;
        const WatchRun run =
            watch_launched(GetParam() + Words{"--engine", engine, "--patch", "--patch-after", "2"}, program);
        EXPECT_EQ(Json::diff(answers(plain), answers(run)), Json::array()) << engine;
        // With the other engine, that depends on how soon trapline gets a processor.
        EXPECT_TRUE(engine != "ptrace" || writes_without_a_trap(run) > 300) << notices(run, "patched");
    }
}

TEST_P(Patching, KeepsRegistersAndFlagsWhereverASignalComes) {
    const WatchRun run = patched({"counter", "--summary-only"}, scene({"forms", "1000"}));
    expect_every_write(run);
    // Of two in a row, the first borrows the bytes of the second's jump, which may lead to no free address.
    EXPECT_GE(std::stoi(notices(run, "patched")), 15) << notices(run, "not-patched");
}

TEST_P(Patching, AccountsForEveryWriteThroughCyclesUnderThreadsAndSignals) {
    const char* cycles = std::getenv("TRAPLINE_CYCLES");
    expect_every_write(
        patched({"counter", "--summary-only"}, scene({"cycles", cycles != nullptr ? cycles : "20"})));
}

TEST_P(Patching, GivesAForkedChildMemoryOfItsOwn) {
    expect_every_write(patched({"counter", "--summary-only"}, scene({"forks"})));
}

TEST_P(Patching, FollowsWhatTheProgramDoesToItsMemory) {
    for (const std::string how : {"heap", "discard", "replace", "protect", "null", "move"}) {
        SCOPED_TRACE(how);
        expect_every_write(patched({"*pointer", "--summary-only"}, scene({"memory", how})));
    }
}

TEST_P(Patching, SurvivesTheUnloadingOfAPatchedLibrary) {
    const std::string library =
        build("patch_scenes.c", {"-shared", "-fPIC", "-Wl,-Bsymbolic", "-DAS_LIBRARY"});
    expect_every_write(patched({"counter", "--summary-only"}, scene({"unload", library})));
}

TEST_P(Patching, TellsOfASystemCallsWriteBetweenPatchedOnes) {
    const WatchRun run = patched({"counter", "--not-from", "bump"}, scene({"syscall"}));
    const Json& change = run.start().at("sees_kernel") == true ? run.only("hit") : run.only("unseen");
    EXPECT_TRUE(may_have_stored(change, 1'000'000'000)) << change;
    EXPECT_EQ(change.at("old"), std::stol(run.out) - 100);
}

TEST_P(Patching, ShowsACrashAtTheInstructionItself) {
    const WatchRun run = patched({"counter", "--last", "1"}, scene({"crash"}));
    EXPECT_EQ(run.status, 128 + SIGSEGV);
    EXPECT_EQ(run.only("crash").at("instruction"), "inc qword ptr [rdi]");
    EXPECT_THAT(functions_of(run.only("crash")), ::testing::IsSupersetOf({"bump", "main"}));
    EXPECT_EQ(run.only("hit").at("new"), run.summary().at("hits"));
}

TEST_P(Patching, LeavesCodeAndMappingsAsTheyWere) {
    NEEDS_ATTACH();
    Process program(scene({"serve"}));
    const std::string code = program.ask("c");
    const std::vector<os::Mapping> mappings = os::mappings_of(program.pid());
    std::string count;
    const WatchRun run = attach({"counter", "--patch", "--summary-only"}, program.pid(), [&] {
        count = program.ask("p");
        EXPECT_NE(program.ask("c"), code);
    });
    EXPECT_EQ(run.summary().at("hits"), std::stol(count));
    EXPECT_EQ(program.ask("c"), code);
    EXPECT_EQ(os::mappings_of(program.pid()), mappings);
    EXPECT_EQ(program.ask("f"), count);
}

TEST_P(Patching, LeavesAProgramThatRunsOnAndCanForkAfterOurSigkill) {
    NEEDS_ATTACH();
    NEEDS_PERF();
    Process program(scene({"serve"}));
    program.ask("c");
    RunningWatch watch(
        on_engine({"counter", "--patch", "--summary-only", "-p", std::to_string(program.pid().value)}));
    watch.await("start");
    const long count = std::stol(program.ask("p"));
    const Tid thread = os::main_thread(program.pid());
    const Tid tracer(std::stoi(os::status_field(thread, "TracerPid").value()));
    kill(os::process_of(tracer).value().value, SIGKILL);
    wait_for([&] { return os::status_field(thread, "TracerPid") == "0"; }, "the tracer's end");
    EXPECT_EQ(std::stol(program.ask("w")), count + 1);
    EXPECT_EQ(std::stol(program.ask("f")), count + 1);
}

TEST(Patches, SayWhyAnInstructionGoesOnTrapping) {
    NEEDS_X86("trampolines");
    const WatchRun run = watch_launched({"counter", "--patch", "--summary-only"}, scene({"wide"}));
    EXPECT_EQ(run.summary().at("hits"), 500);
    EXPECT_THAT(notices(run, "not-patched"), HasSubstr("more than one aligned word"));
}

TEST(Patches, KeepTheCountOfThinnedText) {
    NEEDS_X86("trampolines");
    const auto last_number = [](const Words& options) {
        const std::string text = run(Words{trapline_command(), "watch", "counter", "--engine", "ptrace"} +
                                     options + Words{"--"} + scene({"mixture", "2000"}))
                                     .err;
        return text.substr(text.rfind("\n\n"));
    };
    EXPECT_EQ(last_number({"--patch"}).substr(0, 40), last_number({}).substr(0, 40));
}

TEST(Patches, AreRefusedWithTheReason) {
    const auto refusal = [](const Words& options) {
        const Outcome outcome =
            run(Words{trapline_command(), "watch", "counter"} + options + Words{"--", "true"});
        EXPECT_NE(outcome.status, 0);
        return outcome.err;
    };
    EXPECT_THAT(refusal({"--patch", "--budget", "5%"}), HasSubstr("--budget only some"));
    EXPECT_THAT(refusal({"--patch-after", "5"}), HasSubstr("needs --patch"));
    EXPECT_TRUE(on_x86 || refusal({"--patch"}).find("only for x86-64") != std::string::npos);
}

}  // namespace
}  // namespace trapline::testing
