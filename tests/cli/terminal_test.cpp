#include "cli/terminal.hpp"

#include "cli/teller.hpp"

namespace trapline::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* ctrl_c = "\3";
constexpr const char* ctrl_z = "\32";

class JobControl : public OnEachEngine {
protected:
    void start_teller() {
        terminal.type("NO_COLOR=1 trapline watch total --engine " + engine() + " -- " + teller_program() +
                      "\nw\n");
        terminal.await("total 1\n");
    }

    Terminal terminal;
};
ON_EACH_ENGINE(JobControl);

TEST_P(JobControl, CtrlCEndsTheCommandAndTheSummaryFollows) {
    start_teller();
    terminal.type(ctrl_c);
    EXPECT_THAT(terminal.await_prompt(),
                AllOf(HasSubstr("1 write from 1 place"), HasSubstr("killed by SIGINT")));
    EXPECT_THAT(terminal.enter("echo status $?"), HasSubstr("status 130"));
}

TEST_P(JobControl, ACommandThatHandlesCtrlCIsStillWatched) {
    start_teller();
    terminal.type("i\n");
    terminal.await("waiting");
    terminal.type(ctrl_c);
    terminal.await("total 101");
    EXPECT_THAT(terminal.enter("q"), HasSubstr("2 writes from 1 place"));
    EXPECT_THAT(terminal.enter("echo status $?"), HasSubstr("status 7"));
}

TEST_P(JobControl, CtrlZStopsTheJobAndFgContinuesIt) {
    start_teller();
    for (const char* answer : {"total 2\n", "total 3\n"}) {
        terminal.type(ctrl_z);
        EXPECT_THAT(terminal.await_prompt(), HasSubstr("Stopped"));
        terminal.type("fg\n");
        terminal.await_foreground_job();
        terminal.type("w\n");
        terminal.await(answer);
    }
    EXPECT_THAT(terminal.enter("q"), HasSubstr("3 writes from 1 place"));
}

TEST_P(JobControl, ACommandThatIgnoresCtrlZRunsOn) {
    start_teller();
    terminal.type("z\n");
    terminal.await("total 1\n");
    terminal.type(ctrl_z);
    EXPECT_THAT(terminal.enter("wq"), AllOf(HasSubstr("2 writes from 1 place"), Not(HasSubstr("Stopped"))));
}

TEST_P(JobControl, ABackgroundCommandStopsToReadTheTerminal) {
    terminal.enter("set -b; NO_COLOR=1 trapline watch total --engine " + engine() + " -- " +
                   teller_program() + " &");
    terminal.await("Stopped");
    terminal.type("fg\n");
    terminal.await_foreground_job();
    terminal.type("wq\n");
    terminal.await("1 write from 1 place");
}

TEST_P(JobControl, AStoppedTraplineDoesNotHoldUpAnAttachedProcess) {
    Teller teller;
    terminal.type("NO_COLOR=1 trapline watch total --engine " + engine() + " -p " + teller.pid + '\n');
    terminal.await("watching");
    terminal.type(ctrl_z);
    EXPECT_THAT(terminal.await_prompt(), HasSubstr("Stopped"));
    EXPECT_EQ(teller.process.ask("w"), "total 1");
    terminal.type("fg\n");
    terminal.await_foreground_job();
    terminal.type(ctrl_c);
    EXPECT_THAT(terminal.await_prompt(), HasSubstr("1 write from 1 place"));
    EXPECT_THAT(terminal.enter("echo status $?"), HasSubstr("status 0"));
}

class Screen : public OnAnyEngine {
protected:
    Terminal terminal;
};

TEST_F(Screen, HasColourUnlessThatIsRefused) {
    const std::string watch = "trapline watch stock -- " + build("watch_shop.c");
    EXPECT_THAT(terminal.enter(watch), HasSubstr("\x1b[1mstock\x1b[0m"));
    for (const std::string& line : {"NO_COLOR=1 " + watch, "TERM=dumb " + watch, watch + " 2>&1 | cat"})
        EXPECT_THAT(terminal.enter(line), AllOf(HasSubstr("40 -> 52"), Not(HasSubstr("\x1b[0m")))) << line;
}

TEST_F(Screen, ShowsALiveTableOfWriters) {
    Teller teller;
    terminal.type("NO_COLOR=1 trapline watch total --summary-only -p " + teller.pid + '\n');
    terminal.await("0 writes so far");
    teller.process.ask("w");
    terminal.await("1 write so far");
    EXPECT_THAT(terminal.await("\0338"),
                ContainsRegex("count +rate .*last value\n +1 +[0-9,]+/s +add +cli_teller.c:[0-9]+ +1\n"));
    terminal.type(ctrl_c);
    EXPECT_THAT(terminal.await_prompt(), ContainsRegex("\033\\[J\nfinal write.*1 write from 1 place"));
}

TEST_F(Screen, ShowsProgressWhileARecordingIsRead) {
    const Scratch scratch;
    terminal.enter("cd " + scratch / "" +
                   "; mkfifo slow; exec 3<>slow; echo '{\"type\":\"start\",\"format\":1}' >&3");
    terminal.type("trapline report slow -o page.html 3>&-\n");
    terminal.await("reading the recording: ");
}

TEST_F(Screen, GetsNoBinaryProfile) {
    EXPECT_THAT(terminal.enter("trapline watch x --format pprof -- true"), HasSubstr("is a terminal"));
}

}  // namespace
}  // namespace trapline::testing
