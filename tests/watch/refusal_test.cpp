// Bad input is refused with its cause, before the program has run any code of its own.
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

class Refusals : public OnEachEngine {
protected:
    static void expect_refused(const Words& arguments, const Words& causes,
                               const std::vector<int>& statuses = {2, 125}) {
        const Outcome outcome = run(Words{trapline_command(), "watch"} + on_engine({}) + arguments);
        EXPECT_THAT(statuses, ::testing::Contains(outcome.status)) << outcome.err;
        EXPECT_EQ(outcome.out, "");
        for (const std::string& cause : causes) EXPECT_THAT(outcome.err, ::testing::HasSubstr(cause));
    }

    const Words shop{"--", build("watch_shop.c")};
};
ON_EACH_ENGINE(Refusals);

TEST_P(Refusals, OfAnUnknownNameGiveTheNearest) {
    expect_refused(Words{"stokc"} + shop, {"stokc", "stock"});
}

TEST_P(Refusals, OfAMalformedSpecQuoteIt) {
    for (const char* spec :
         {"stock/0", "stock/-1", "stock:z", "0x10000000000000000", "0xfffffffffffffffc/8"}) {
        expect_refused(Words{spec} + shop, {spec});
    }
}

TEST_P(Refusals, OfMoreInstructionsThanThereAreRegisters) {
    expect_refused(Words{"main:x", "trade:x", "restock:x", "set_stock:x", "count_stock:x"} + shop,
                   {"debug register"});
}

TEST_P(Refusals, OfAMissingProcessOrProgram) {
    expect_refused({"stock", "-p", "4194304"}, {"4194304"});
    expect_refused({"stock", "--", "no-such-program"}, {"no-such-program"}, {127});
    expect_refused({"stock", "--", target_source("watch_shop.c")}, {"watch_shop.c"}, {126});
    expect_refused({"stock"}, {"-p"}, {2});
}

TEST_P(Refusals, OfACpuThatIsNotOnline) {
    expect_refused(Words{"stock", "-C", "8191"} + shop, {"CPU 8191 is not online"}, {2});
}

TEST_P(Refusals, OfAnOutputThatCannotBeWritten) {
    expect_refused(Words{"stock", "-o", "/no/such/folder/run.jsonl"} + shop, {"/no/such/folder/run.jsonl"});
}

}  // namespace
}  // namespace trapline::testing
