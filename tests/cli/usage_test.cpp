#include "base/text.hpp"
#include "cli/teller.hpp"

namespace trapline::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

Words words_in(std::string_view line) {
    const auto pieces = split(line, ' ');
    return {pieces.begin(), pieces.end()};
}

TEST(Usage, MistakesAreNamedBeforeAnythingRuns) {
    const std::vector<std::pair<const char*, const char*>> mistakes{
        {"", "Usage"},
        {"wacth", "did you mean 'watch'"},
        {"watch -- echo ran", "nothing to watch"},
        {"watch x", "no target"},
        {"watch x --", "no command follows"},
        {"watch x -p 1 -- echo ran", "more than one kind of target"},
        {"watch x -p one", "'one' is not a process"},
        {"watch x -p 99999999999", "'99999999999' is not a process"},
        {"watch x --chnages -- echo ran", "did you mean '--changes'"},
        {"watch x --summary -- echo ran", "no option --summary"},
        {"watch x -Z -- echo ran", "no option -Z"},
        {"watch x --changes=1 -- echo ran", "takes no value"},
        {"watch x -n -- echo ran", "-n needs a value"},
        {"watch x -n 0 -- echo ran", "'0' is not a count"},
        {"watch x -n 9999999999G -- echo ran", "is not a count"},
        {"watch x --last 0 -- echo ran", "--last"},
        {"watch x -d soon -- echo ran", "'soon' is not a duration"},
        {"watch x --budget 101% -- echo ran", "is not a percentage"},
        {"watch x -C 3-1 -- echo ran", "is not a list of CPUs"},
        {"watch x --by line -- echo ran", "site, caller, stack, thread"},
        {"watch x --engine fast -- echo ran", "auto, bpf, perf, ptrace"},
        {"watch x --if 1 --if 2 -- echo ran", "--if: given twice"},
        {"watch x -o - -o - -- echo ran", "given twice"},
        {"watch x --from libc.so.6:: -- echo ran", "--from: 'libc.so.6::' names no function"},
        {"hunt races --from libc.so.6:: -- echo ran", "--from: 'libc.so.6::' names no function"},
        {"report - --not-from libc.so.6::", "--not-from: 'libc.so.6::' names no function"},
        {"report", "no recording to read"},
        {"breakpoint -p 1", "no address"},
        {"breakpoint 0x10/3 -- echo ran", "not 1, 2, 4 or 8"},
        {"breakpoint 0x10:q -- echo ran", "r, w and x"},
        {"breakpoint balance -- echo ran", "no decimal or hex number"},
        {"breakpoint 1 2 3 4 5 -- echo ran", "more than four"},
        {"breakpoint 1 --watermark 50 -- echo ran", "no option --watermark"},
        {"breakpoint 1 --exclude-user --exclude-kernel -- echo ran", "nothing to see"},
    };
    for (const auto& [line, complaint] : mistakes) {
        const Outcome outcome = trapline(words_in(line));
        EXPECT_EQ(outcome.status, 2) << line;
        EXPECT_EQ(outcome.out, "") << line;
        EXPECT_THAT(outcome.err, HasSubstr(complaint)) << line;
    }
}

TEST(Usage, AnArgumentStaysTextInAComplaint) {
    EXPECT_THAT(trapline({"watch", "x", "-n", "\x1b[2J"}).err,
                AllOf(HasSubstr("\\x1b[2J"), ::testing::Not(HasSubstr("\x1b"))));
}

}  // namespace
}  // namespace trapline::testing
