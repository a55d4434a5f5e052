// `trapline hunt` as a user runs it, and its findings in every format.
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>

#include "base/text.hpp"
#include "hunt/hunts.hpp"
#include "os/helpers.hpp"
#include "os/proc.hpp"
#include "support/browser.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

Outcome command(const Words& arguments) {
    return run(Words{trapline_command()} + arguments);
}

std::vector<Json> of_type(const std::string& lines, const std::string& type) {
    std::vector<Json> records;
    for (const std::string_view line : split(lines, '\n'))
        if (Json record = Json::parse(line); record["type"] == type) records.push_back(std::move(record));
    return records;
}

/// Hunts in a running case, for longer each time, until `--fail` says that something was found.
std::string record_until_found(const std::string& quarry, const Case& hunted) {
    Prey prey(command_of(hunted));
    Outcome outcome;
    int milliseconds = 50;
    wait_for(
        [&] {
            outcome =
                command({"hunt", quarry, "--fail", "--budget", "100%", "--format", "json", "-d",
                         std::to_string(milliseconds *= 2) + "ms", "-p", std::to_string(prey.pid().value)});
            return outcome.status != 0;
        },
        "a finding");
    EXPECT_EQ(outcome.status, 1) << outcome.err;
    return outcome.out;
}

TEST(HuntCommand, RecordsFindingsThatEveryFormatShows) {
    const std::string recording = record_until_found("sharing", in_c("members"));
    const Json finding = of_type(recording, "finding").at(0);
    EXPECT_EQ(finding["kind"], "false-sharing");
    EXPECT_EQ(of_type(recording, "start").at(0)["hunt"], "sharing");
    EXPECT_GE(of_type(recording, "summary").at(0)["samples"], finding["count"]);
    EXPECT_EQ(of_type(recording, "summary").at(0)["exact"], false);

    const Scratch scratch;
    const std::string path = scratch / "run.jsonl";
    std::ofstream(path) << recording;
    const auto report = [&](const Words& options) { return command(Words{"report", path} + options).out; };
    EXPECT_THAT(report({}), AllOf(HasSubstr("false sharing  traffic."), HasSubstr("note_received"),
                                  HasSubstr("traffic.limit"), HasSubstr("alignas("),
                                  HasSubstr("1 finding in "), HasSubstr("finding nothing proves nothing")));
    EXPECT_THAT(report({"--format", "folded"}), HasSubstr("note_sent "));
    EXPECT_THAT(Json::parse(report({"--format", "trace"})).dump(), HasSubstr("false-sharing"));
    EXPECT_THAT(report({"--not-from", "note_s*"}), HasSubstr("no findings in "));
    EXPECT_THAT(report({"--from", "note_sent"}), HasSubstr("1 finding in "));

    // Two runs add their counts, and average their shares.
    const Json merged = of_type(report({path, "--format", "json"}), "finding").at(0);
    EXPECT_EQ(merged["count"], 2 * finding["count"].get<int>());
    EXPECT_NEAR(merged["share"], finding["share"], 1e-9);
    for (const char* key : {"first", "second", "line", "advice"}) EXPECT_EQ(merged[key], finding[key]) << key;

    NEEDS_PROGRAM(browser_program());
    const std::string shown = run_in_browser({{"hunt", report({"--format", "html"})}},
                                             R"(say((await openPage("hunt")).document.body.innerText);)")
                                  .at(0);
    EXPECT_THAT(shown,
                AllOf(HasSubstr("A hunt for sharing"), HasSubstr("note_sent"), HasSubstr("traffic.limit"),
                      HasSubstr("proves nothing"), Not(HasSubstr("Value over time"))));
    EXPECT_THAT(shown,
                ::testing::ContainsRegex(R"(written by [^ ]+\[[0-9/]+\] in note_sent hunted_threads.c:)"));
}

TEST(HuntCommand, NeedsOnlyPtraceAndNoPrivilege) {
    const Scratch scratch;
    std::filesystem::copy(trapline_command(), scratch / "trapline");
    std::filesystem::copy(command_of(in_c("hot_global")).front(), scratch / "racy");
    const auto confine = [] {
        filter_out(SYS_perf_event_open);
        filter_out(SYS_bpf);
        become_nobody();
    };
    Outcome outcome;
    wait_for(
        [&, tenths = 0]() mutable {
            // The shell is hunted too, and the program in it after a fork and an exec.
            const std::string script = "sleep " + std::to_string(++tenths * 0.2) + " | \"$0\" hot_global";
            outcome = run({scratch / "trapline", "hunt", "races", "--fail", "--budget", "100%", "--", "sh",
                           "-c", script, scratch / "racy"},
                          {}, confine);
            return outcome.status != 0;
        },
        "a race");
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.out, "ready\n");
    EXPECT_THAT(outcome.err, HasSubstr("race  total"));
}

TEST(HuntCommand, LeavesTheProgramUnharmedWhenItIsKilled) {
    for (const char* quarry : {"races", "sharing", "waste"}) {
        Prey prey(command_of(in_c("hot_global")));
        Process hunt(
            {trapline_command(), "hunt", quarry, "--budget", "100%", "-p", std::to_string(prey.pid().value)});
        EXPECT_THAT(hunt.answer(), HasSubstr("hunting"));
        const Tid worker = os::threads_of(prey.pid()).back();
        wait_for([&] { return std::stol(os::status_field(worker, "voluntary_ctxt_switches").value()) > 50; },
                 "stops");
        hunt.signal(SIGKILL);
        wait_for([&] { return os::status_field(worker, "TracerPid").value_or("0") == "0"; }, "the detach");
        EXPECT_EQ(prey.finish().status, 0) << quarry;
    }
}

TEST(HuntCommand, PassesOnTheStatusAndSaysWhenThereWasOneThread) {
    const Outcome outcome = command({"hunt", "races", "--fail", "--", "sh", "-c", "echo out; exit 3"});
    EXPECT_EQ(outcome.status, 3);
    EXPECT_EQ(outcome.out, "out\n");
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("could not look"), Not(HasSubstr("no findings")),
                                   HasSubstr("second thread")));
    EXPECT_EQ(command({"hunt", "waste", "--fail", "--from", "nothing", "--", "true"}).status, 0);
}

TEST(HuntCommand, RunsAgainWithTheSameInputAndWithoutOutput) {
    const Scratch scratch;
    // Only the first run exits with 7.
    const std::string script = R"("$0" | tee -a "$1"; [ $(wc -l <"$1") != 1 ] || exit 7)";
    const Outcome outcome =
        run({"sh", "-c", R"(echo locked | "$@")", "sh", trapline_command(), "hunt", "races", "--runs", "3",
             "--", "sh", "-c", script, build("hunted_briefly.c"), scratch / "log"});
    EXPECT_EQ(outcome.status, 7) << outcome.err;
    EXPECT_EQ(outcome.out, "read locked\n");
    EXPECT_EQ(os::read_file(scratch / "log"), "read locked\nread locked\nread locked\n");
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("from 3 runs"), HasSubstr("seen to touch shared memory")));
}

TEST(HuntCommand, ListsWhatCouldBeAtomicApartAndDoesNotFailForIt) {
    const Scratch scratch;
    const std::string path = scratch / "run.jsonl";
    const Outcome outcome = command({"hunt", "races", "--fail", "--runs", "3", "-o", path, "--",
                                     build("hunted_briefly.c"), "behind_macro"});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(command({"report", path}).out,
                AllOf(HasSubstr("doubtful race  level"), HasSubstr("no findings, and 1 doubtful, in"),
                      HasSubstr("tried 1 of")));
    EXPECT_EQ(of_type(command({"report", path, "--format", "json"}).out, "finding").at(0)["doubtful"], true);
}

TEST(HuntCommand, RefusesBadUsageBeforeTheProgramRuns) {
    const Words program{"--", "echo", "ran"};
    for (const auto& [words, cause] : std::vector<std::pair<Words, std::string>>{
             {program, "races, sharing or waste"},
             {Words{"bugs"} + program, "races, sharing, waste"},
             {Words{"races", "--budget", "0"} + program, "--budget"},
             {Words{"races", "-p", std::to_string(getpid())} + program, "more than one kind of target"},
             {Words{"races", "--runs", "0"} + program, "--runs"},
             {{"races", "--runs", "2", "-p", std::to_string(getpid())}, "only a command"},
             {{"races"}, "no target"}}) {
        const Outcome outcome = command(Words{"hunt"} + words);
        EXPECT_EQ(outcome.status, 2) << cause;
        EXPECT_EQ(outcome.out, "");
        EXPECT_THAT(outcome.err, HasSubstr(cause));
    }
    EXPECT_EQ(command({"hunt", "races", "--", "/no/such/program"}).status, 127);
}

}  // namespace
}  // namespace trapline::testing
