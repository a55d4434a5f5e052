// Locals, parameters and places in the code.
#include <fmt/format.h>

#include "expr/debuggee.hpp"

namespace trapline::testing {
namespace {

std::string marked_line(const std::string& mark) {
    return fmt::format("names_frames.c:{}", line_of("names_frames.c", mark));
}

class Frames : public ::testing::TestWithParam<Toolchain> {
protected:
    /// Runs on to where `spec` starts to live, and gives its place there.
    Range at_next_call(const std::string& spec) {
        const expr::Bound bound = program.bind(spec);
        EXPECT_EQ(bound.needs().lives_in.size(), 1);
        EXPECT_TRUE(program.run_to(bound.needs().lives_in.at(0).address));
        return bound.locate(program.moment()).place.value_or(expr::Place{}).range;
    }

    expr::Scope arrive_at(const std::string& where) {
        const expr::CodePoint point = program.code(where);
        EXPECT_TRUE(program.run_to(point.address));
        return {point};
    }

    Debuggee program{{GetParam().build("names_frames.c")}};
};

TEST_P(Frames, EachCallHasItsOwnLocals) {
    const Range outer = at_next_call("parse::errors");
    const Range inner = at_next_call("parse::errors");
    const Range slice = program.place("parse::field[8..16]").range;
    const Range aligned = at_next_call("aligned::block");
    program.run_to_stop();
    const auto claims = program.claims();
    EXPECT_EQ(inner, claims.at(0).range);
    EXPECT_EQ(slice, claims.at(1).range);
    EXPECT_EQ(outer, claims.at(2).range);
    EXPECT_EQ(aligned, claims.at(4).range);
}

/// Each test as "VALUE in INTERVALS", with the value that its operand has now.
std::string tests_now(Debuggee& program, const std::string& condition, const expr::Scope& scope) {
    const expr::Moment now = program.moment();
    const arch::Registers& registers = now.walk->registers.front().registers;
    std::string text;
    for (const auto& [operand, intervals, comparison, or_else] :
         program.bind_expression(condition, scope).precondition_at(program.space(), registers.ip())) {
        std::uint64_t value = operand.base ? registers.general.at(*operand.base) : 0;
        for (const auto& [offset, size] : operand.loads) {
            const Address address = std::exchange(value, 0) + offset;
            EXPECT_EQ(now.memory.read_some(address, std::as_writable_bytes(std::span(&value, 1)).first(size)),
                      size);
        }
        text += fmt::format("{}{}{} in ", text.empty() ? "" : "; ",
                            comparison        ? "compared "
                            : or_else.empty() ? ""
                                              : "either ",
                            value >> operand.shift << (64 - operand.bits) >> (64 - operand.bits));
        for (const auto& [low, high] : intervals) text += fmt::format("[{:x},{:x}]", low, high);
    }
    return text;
}

TEST_P(Frames, APreconditionTestsWhatTheConditionReads) {
    const expr::Scope scope = arrive_at("publish");
    const bool is_native = program.space().abi() == arch::Abi::native;
    for (const auto& [condition, tests] : std::initializer_list<std::pair<std::string, std::string>>{
             {"flags == 5 || flags < 0", "7 in [5,5][80000000,ffffffff]"},
             {"flags < turns", "compared 7 in "},
             {"node->key == 9 && turns > 4 && weight > 1", "42 in [9,9]; 3 in [5,7fffffff]"},
             {"!node->next", "0 in [0,0]"},
             {"(unsigned char)flags >= 16", "7 in [10,ff]"},
             {"flags == 5 || node->key == 9", "either 7 in [5,5]"},
             {"flags == 5 || weight > 1", ""},
             {"flags + 1 == 5", ""},
             {"(_Bool)flags == 1", ""}})
        EXPECT_EQ(tests_now(program, condition, scope), is_native ? tests : "") << condition;
}

TEST_P(Frames, TheReturnAddressIsWhereTheCallerResumes) {
    EXPECT_TRUE(program.bind("parse::$return_address").needs().return_address);
    at_next_call("parse::$return_address");
    const expr::Place slot = program.place("parse::$return_address");
    EXPECT_EQ(program.read(slot), fmt::format("{:#x}", program.moment().walk->frames.at(1).pc));
    EXPECT_EQ(slot.path, "parse::$return_address");
}

TEST_P(Frames, ParametersHaveTheirValuesAtTheFunction) {
    const expr::Scope scope = arrive_at("publish");
    const expr::Located key = program.bind("node->key", scope).locate(program.moment());
    EXPECT_EQ(key.place.value_or(expr::Place{}).range, program.place("root.key").range);
    EXPECT_EQ(key.through, program.place("root").range.begin);
    EXPECT_EQ(program.show("flags == 7 && node == &root && publish::flags == 7", scope), "true");
    EXPECT_EQ(program.place("$rdi/8", scope).range, program.place("root.key").range);
    EXPECT_EQ(program.bind("*(long *)($rdi + 8)", scope).locate(program.moment()).through, key.through);
}

TEST_P(Frames, AFunctionThatStartsWithALoopIsReachedOnceInACall) {
    const expr::Scope scope = arrive_at("spin");
    EXPECT_EQ(program.show("*left", scope), "3");
    EXPECT_FALSE(program.run_to(program.code("spin").address));
}

TEST_P(Frames, TheReturnedValueHasTheFunctionsType) {
    const expr::CodePoint make = program.code("make_node");
    ASSERT_TRUE(program.run_to(make.entry));
    program.run_to_return();
    const expr::Place next = program.place("$return->next", {make, true});
    EXPECT_EQ(next.range, program.place("root.next").range);
    EXPECT_EQ(next.path, "$return->next");
    EXPECT_EQ(program.place("$return", {make, true}).range, program.place("root").range);
    const expr::CodePoint minus = program.code("minus_one");
    ASSERT_TRUE(program.run_to(minus.entry));
    program.run_to_return();
    EXPECT_EQ(program.show("$return", {minus, true}), "-1");
}

TEST_P(Frames, AHitSeesTheVariablesOfEveryFrame) {
    const expr::Bound length = program.bind_expression("outer::length");
    EXPECT_FALSE(is_known(length.value(program.moment())));
    EXPECT_TRUE(length.needs().frames);
    EXPECT_FALSE(length.needs().pointers);
    arrive_at("leaf");
    arrive_at("leaf");
    EXPECT_EQ(to_string(length.value(program.moment())), "32");
    EXPECT_EQ(program.show("helper::step"), "101");
    EXPECT_EQ(program.show("outer::i"), "1");
    EXPECT_EQ(program.show("parse::errors"), "?");
    // Optimised code has lost it, but gcc says what the caller passed.
    EXPECT_THAT(program.show("outer::unused"), ::testing::AnyOf("77", GetParam().clang ? "?" : "77"));
}

TEST_P(Frames, ALineSeesItsBlock) {
    EXPECT_EQ(program.code(marked_line("blank")).address, program.code(marked_line("loop")).address);
    arrive_at(marked_line("loop"));
    const expr::Scope scope = arrive_at(marked_line("loop"));
    EXPECT_EQ(program.show("length * 10 + i + level", scope), "323");
}

INSTANTIATE_TEST_SUITE_P(Toolchains, Frames,
                         ::testing::Values(Toolchain{"gcc"}, Toolchain{"gcc_O0", false, {"-O0"}},
                                           Toolchain{
                                               "gcc_dwarf4", false, {"-gdwarf-4", "-fstack-protector-all"}},
                                           Toolchain{"gcc_split", false, {"-gsplit-dwarf"}},
                                           Toolchain{"clang", true}, Toolchain{"clang_O0", true, {"-O0"}}),
                         ::testing::PrintToStringParamName());

TEST(Code, MembersOfThisNeedNoQualifying) {
    Debuggee program({Toolchain{"", false, {"-O0"}}.build("names_classes.cpp", "names_classes_other.cpp")});
    const expr::CodePoint sell = program.code("Store::sell");
    EXPECT_EQ(sell.function, "shop::Store::sell");
    ASSERT_TRUE(program.run_to(sell.address));
    EXPECT_EQ(program.place("items[amount]", {sell}).range, program.place("store.items[3]").range);
}

TEST(Code, LibcsFunctionsGoByAnyOfTheirNames) {
    Debuggee program({build("names_frames.c", {"-g0", "-fno-builtin"})});
    const expr::CodePoint allocate = program.code("malloc");
    EXPECT_EQ(program.code("libc.so.6::__libc_malloc").entry, allocate.entry);
    ASSERT_TRUE(program.run_to(program.code("strdup").address));
    ASSERT_TRUE(program.run_to(allocate.address));
    program.run_to_return();
    const Range block = program.place("$return/16", {allocate, true}).range;
    const expr::CodePoint release = program.code("free");
    ASSERT_TRUE(program.run_to(release.address));
    EXPECT_EQ(program.place("$rdi/16", {release}).range, block);
    EXPECT_EQ(type_name(program.bind("*(long *)$return", {program.code("make_node"), true}).shape()), "long");
}

TEST(Code, WhatCannotWorkIsRefusedInAdvance) {
    Debuggee program({build("names_frames.c")});
    const auto at = [&](const std::string& where) { return refusal([&] { program.code(where); }); };
    EXPECT_THAT(at("helper"), says("usage", "only inlined", "FILE:LINE"));
    EXPECT_THAT(at("publsh"), says("not_found", "'publish'"));
    EXPECT_THAT(at("names_frame.c:10"), says("not_found", "'names_frames.c'"));
    EXPECT_THAT(at("names_frames.c:9999"), says("usage", "no code"));
    EXPECT_THAT(at("names_frames.c:0"), says("usage", "from 1"));
    EXPECT_THAT(at("parse+1"), says("usage", "column 6"));
    const auto refused = [&](const std::string& spec, const expr::Scope& scope) {
        return refusal([&] { program.bind(spec, scope); });
    };
    EXPECT_THAT(refused("outer::length", {}), says("usage", "only in a register"));
    EXPECT_THAT(refused("helper::step", {}), says("usage", "only in a register"));
    EXPECT_THAT(refused("helper::$return_address", {}), says("usage", "only inlined"));
    EXPECT_THAT(refused("parse::erors", {}), says("usage", "'errors'"));
    EXPECT_THAT(refused("$return_address", {}), says("usage", "FUNC::$return_address"));
    EXPECT_THAT(refused("$return->key", {}), says("usage", "$return", ":return"));
    EXPECT_THAT(refused("$return->key", {program.code("make_node")}), says("usage", ":return"));
    EXPECT_THAT(refused("$return", {program.code("leaf"), true}), says("usage", "returns nothing"));
    EXPECT_THAT(refused("$return.key", {program.code("minus_one"), true}), says("usage", "not a struct"));
    EXPECT_THAT(refused("$return.key", {program.code("copy_node"), true}),
                says("usage", "an integer or a pointer"));
    EXPECT_THAT(refused("left", {program.code("spin")}), says("usage", "register", "*left"));
    EXPECT_THAT(refused("lefty", {program.code("spin")}), says("not_found", "'left'"));
    EXPECT_THAT(refused("field[errors]", {program.code("parse")}), says("usage", "no value yet"));
    EXPECT_THAT(refused("$rdx2", {program.code("spin")}), says("usage", "'$rdx'"));
}

}  // namespace
}  // namespace trapline::testing
