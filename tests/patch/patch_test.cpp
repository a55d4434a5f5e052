// `--patch` on writes: the same answers as without it, and no harm. TRAPLINE_CYCLES lengthens the test of
// cycles.
#include <sys/resource.h>

#include <filesystem>

#include "os/proc.hpp"
#include "patch/fixture.hpp"

namespace trapline::testing {
namespace {

using ::testing::HasSubstr;

Words scene(const Words& arguments) {
    return Words{build("patch_scenes.c", {"-pthread"})} + arguments;
}

std::string scene_library() {
    return build("patch_scenes.c", {"-shared", "-fPIC", "-Wl,-Bsymbolic", "-DAS_LIBRARY"});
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

class Patching : public PatchTest {};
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

/// Without `--patch`, the bpf engine's traps are summed up in the same way once their stacks are known.
TEST(RepeatedTraps, SumUpToWhatSingleHitsDo) {
    NEEDS_X86("instructions");
    NEEDS_ENGINE("bpf");
    const Words program = scene({"mixture", "600"});
    for (const Words& watch :
         {Words{"counter", "--by", "stack"}, Words{"mixed.hits", "mixed.weight", "counter"}}) {
        const Words options = watch + Words{"--summary-only", "--engine"};
        EXPECT_EQ(Json::diff(answers(watch_launched(options + Words{"ptrace"}, program)),
                             answers(watch_launched(options + Words{"bpf"}, program))),
                  Json::array());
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
    for (const std::string how :
         {"heap", "discard", "discard_in_child", "replace", "protect", "null", "move"}) {
        SCOPED_TRACE(how);
        expect_every_write(patched({"*pointer", "--summary-only"}, scene({"memory", how})));
    }
}

TEST_P(Patching, SurvivesTheUnloadingOfAPatchedLibrary) {
    expect_every_write(patched({"counter", "--summary-only"}, scene({"unload", scene_library()})));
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

TEST_P(Patching, LetsExceptionsPassAndBeThrownFromAFault) {
    const WatchRun run = patched({"counter", "--summary-only"},
                                 {build("patch_throws.cpp", {"-fnon-call-exceptions"}), "3000"});
    EXPECT_EQ(run.out, "601\n") << run.err;
    EXPECT_EQ(run.summary().at("hits"), 3000);
}

TEST(Patches, AreNotInACoreDump) {
    NEEDS_X86("trampolines");
    NEEDS_PROGRAM("gdb");
    NEEDS_HARDWARE(os::read_file("/proc/sys/kernel/core_pattern") == "core\n",
                   "core dumps in the working folder");
    const Scratch scratch;
    const std::string program = scene({}).front();
    RunningWatch watch(
        Words{"counter", "--summary-only", "--engine", "ptrace"} + at_once + Words{"--", program, "abort"},
        [folder = scratch / ""] {
            setenv("ASAN_OPTIONS", "disable_coredump=0", 1);
            const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
            if (chdir(folder.c_str()) != 0 || setrlimit(RLIMIT_CORE, &unlimited) != 0) _exit(1);
        });
    const WatchRun crashed = watch.finish();
    ASSERT_EQ(crashed.status, 128 + SIGABRT) << crashed.err;
    EXPECT_GT(writes_without_a_trap(crashed), 0);
    ASSERT_FALSE(std::filesystem::is_empty(scratch / ""));
    const std::string shown =
        run({"gdb", "-nx", "-batch", "-ex", "x/i bump", "-ex", "print counter", "-ex", "info proc mappings",
             program, std::filesystem::directory_iterator(scratch / "")->path()})
            .out;
    EXPECT_THAT(shown, HasSubstr("incq   (%rdi)"));
    EXPECT_THAT(shown, HasSubstr("$1 = " + crashed.summary().at("hits").dump() + '\n'));
    EXPECT_THAT(shown, ::testing::Not(HasSubstr("trapline-patch")));
}

TEST(Patches, LeaveGoAndAJvmToTrap) {
    NEEDS_X86("trampolines");
    NEEDS_PROGRAM("go");
    const Scratch scratch;
    ASSERT_EQ(
        run({"env", "GOPROXY=off", "go", "build", "-o", scratch / "counts", target_source("patch_counts.go")})
            .err,
        "");
    const Words options = Words{"--summary-only", "--engine", "ptrace"} + at_once;
    const WatchRun go = watch_launched(Words{"main.counter"} + options, {scratch / "counts"});
    EXPECT_EQ(go.summary().at("hits"), 100);
    EXPECT_THAT(notices(go, "not-patched"), HasSubstr("Go's runtime"));

    // A JVM is known by the name of its library.
    std::filesystem::copy(scene_library(), scratch / "libjvm.so");
    const WatchRun jvm =
        watch_launched(Words{"counter"} + options, scene({"with_library", scratch / "libjvm.so"}));
    EXPECT_EQ(jvm.summary().at("hits"), 100);
    EXPECT_THAT(notices(jvm, "not-patched"), HasSubstr("a JVM"));
}

// Stores beside the watched bytes, on a protected page

class Neighbours : public ::testing::Test {
protected:
    void SetUp() override { NEEDS_HARDWARE(has_protection_keys(), "protection keys"); }

    static void expect_only_the_watched_writes(const std::string& spec, const Words& program) {
        const WatchRun run = watch_launched(Words{spec, "--summary-only"} + at_once, program);
        ASSERT_EQ(run.status, 0) << run.out << run.err;
        EXPECT_EQ(run.summary().at("hits"), std::stol(run.out));
        EXPECT_EQ(run.summary().at("exact"), true) << run.summary().at("gaps");
        EXPECT_EQ(run.all("unseen").size(), 0U);
        EXPECT_THAT(notices(run, "patched"), HasSubstr("beside the watched bytes"));
    }
};

TEST_F(Neighbours, KeepRegistersFlagsAndRightsWhereverASignalComes) {
    expect_only_the_watched_writes("paged.table", scene({"forms_beside", "500"}));
}

TEST_F(Neighbours, HideNoWatchedWrite) {
    for (const std::string how : {"threads", "straddle", "own_keys", "protect", "fork"}) {
        SCOPED_TRACE(how);
        expect_only_the_watched_writes("paged.table", scene({"beside", how}));
    }
    expect_only_the_watched_writes("paged.table:rw", scene({"beside", "threads"}));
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
