// Thread-local variables.
#include "expr/debuggee.hpp"

namespace trapline::testing {
namespace {

/// Checks the claims of one thread, the first of which gives its thread pointer.
void expect_claims_of_thread(Debuggee& program) {
    const auto claims = program.claims();
    ASSERT_EQ(claims.size(), 4);
    expr::Moment moment = program.moment();
    moment.thread_pointer = claims.front().range.begin;
    for (const Claim& claim : std::span(claims).subspan(1)) {
        const expr::Bound bound = program.bind(claim.spec);
        const expr::Located located = bound.locate(moment);
        EXPECT_TRUE(bound.needs().thread_pointer);
        EXPECT_EQ(located.place.value_or(expr::Place{}).range, claim.range) << claim.spec;
        EXPECT_TRUE(located.pointers.empty());
    }
}

class ThreadLocals : public ::testing::TestWithParam<Toolchain> {};

TEST_P(ThreadLocals, AreEachThreadsOwn) {
    Debuggee program({GetParam().build("names_threads.c")});
    expect_claims_of_thread(program);
    program.run_to_stop();
    expect_claims_of_thread(program);
    EXPECT_EQ(type_name(program.place("errno")), "int");
    EXPECT_EQ(program.show("mark + state.depth"), "1");
    EXPECT_FALSE(program.bind("errno").locate({program.moment().memory}).place);
}

INSTANTIATE_TEST_SUITE_P(Toolchains, ThreadLocals,
                         ::testing::Values(Toolchain{"gcc"},
                                           Toolchain{"gcc_static", false, {"-static", "-DSTATIC"}},
                                           Toolchain{"gcc_split", false, {"-gsplit-dwarf"}},
                                           Toolchain{"clang", true}),
                         ::testing::PrintToStringParamName());

std::vector<Address> words_at(Debuggee& program, const std::vector<Range>& ranges) {
    std::vector<Address> words(ranges.size());
    std::ranges::transform(ranges, words.begin(),
                           [&](Range range) { return program.moment().memory.read<Address>(range.begin); });
    return words;
}

TEST(LoadedLater, ALibrarysBlockIsAwaitedUntilTheThreadHasOne) {
    Debuggee program(
        {build("names_threads.c"), build("names_plugin.c", {"-shared", "-fPIC"}, "", "libnames.so")});
    EXPECT_THAT(refusal([&] { program.bind("plugin_depth"); }), says("not_found", "plugin_depth"));
    program.run_to_stop();
    program.claims();
    for (int round = 0; round < 2; ++round) {
        program.run_to_stop();
        const expr::Located before = program.bind("plugin_depth").locate(program.moment());
        EXPECT_FALSE(before.place);
        ASSERT_EQ(before.pointers.size(), 2);
        const auto words = words_at(program, before.pointers);
        program.run_to_stop();
        if (round == 0) {
            EXPECT_NE(words_at(program, before.pointers), words);
        }
        program.expect_claims(2);
    }
}

TEST(LoadedLater, ALibraryMayTakeItsBlockFromTheStaticOne) {
    const std::string library =
        build("names_plugin.c", {"-shared", "-fPIC", "-ftls-model=initial-exec"}, "", "libnames.so");
    Debuggee program({build("names_threads.c"), library});
    program.run_to_stop();
    program.run_to_stop();
    program.claims();
    program.run_to_stop();
    program.expect_claims(2);
}

}  // namespace
}  // namespace trapline::testing
