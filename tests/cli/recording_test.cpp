#include <filesystem>

#include "cli/teller.hpp"

namespace trapline::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class Recordings : public OnAnyEngine {
protected:
    Scratch scratch;
};

TEST_F(Recordings, ReplayAsTheLiveRunReadWithoutTheProgram) {
    std::filesystem::copy(build("watch_shop.c"), scratch / "shop");
    Words watch{"watch", "stock", "-o", scratch / "run.jsonl.zst"};
    Words report{"report", scratch / "run.jsonl.zst"};
    const Words endings{".txt", ".jsonl", ".folded", ".html", ".pb.gz", ".trace.json"};
    for (const std::string& ending : endings) {
        watch = watch + Words{"-o", scratch / "live" + ending};
        report = report + Words{"-o", scratch / "replayed" + ending};
    }
    ASSERT_EQ(trapline(watch + Words{"--", scratch / "shop"}).status, 0);
    std::filesystem::remove(scratch / "shop");
    ASSERT_EQ(trapline(report).status, 0);
    EXPECT_THAT(os::read_file(scratch / "live.folded").value(), HasSubstr(";main;trade;set_stock 2\n"));
    for (const std::string& ending : endings)
        EXPECT_EQ(os::read_file(scratch / "replayed" + ending), os::read_file(scratch / "live" + ending))
            << ending;
}

TEST_F(Recordings, AreSelectedFromAndMerged) {
    const std::string path = scratch / "run.jsonl";
    trapline({"watch", "stock", "-o", path, "--", build("watch_shop.c")});
    EXPECT_THAT(
        trapline({"report", path, "-", "--if", "new == 49", "--by", "caller"}, *os::read_file(path)).out,
        AllOf(ContainsRegex("4 writes from 1 caller.*100% +trade"), Not(HasSubstr("restock"))));
    const Outcome misspelt = trapline({"report", path, "--from", "restok", "--format", "folded"});
    EXPECT_EQ(misspelt.out, "");
    EXPECT_THAT(misspelt.err, HasSubstr("did you mean 'restock'"));
    EXPECT_THAT(trapline({"report", path, "-o", path}).err, HasSubstr("both read and written"));
}

TEST_F(Recordings, TextGoesWhereTheCommandsOutputDoesNot) {
    const Outcome outcome = trapline({"watch", "total", "--last", "2", "--", teller_program()}, "wwwc");
    EXPECT_EQ(outcome.status,
              128 + (std::string(outcome.err).find("SIGILL") != std::string::npos ? SIGILL : SIGTRAP));
    EXPECT_THAT(outcome.out, Not(HasSubstr("watching")));
    EXPECT_THAT(outcome.err,
                AllOf(ContainsRegex("crash: SIG.*main.*1 -> 2.*2 -> 3.*3 writes"), Not(HasSubstr("0 -> 1"))));
}

}  // namespace
}  // namespace trapline::testing
