// The syntax of SPECs and expressions.
#include <fmt/format.h>
#include <rapidcheck.h>

#include "base/text.hpp"
#include "expr/debuggee.hpp"
#include "expr/node.hpp"

namespace trapline::testing {
namespace {

/// The tree, with every operation in parentheses.
std::string shape_of(const expr::Node& node) {
    static constexpr std::array kinds{"",  "",      ".", "->", "[]",   "..",    "*",
                                      "&", "unary", "",  "?",  "cast", "sizeof"};
    static constexpr std::array operators{"*", "/", "%",  "+", "-",  "<<", ">>", "&",  "^",
                                          "|", "<", "<=", ">", ">=", "==", "!=", "&&", "||"};
    if (node.kind == expr::Node::Kind::literal) return to_string(node.literal.value);
    if (node.kind == expr::Node::Kind::name)
        return fmt::format("{}|{}|{}", node.name.module, node.name.file, join(node.name.path, "|"));
    std::string text = node.kind == expr::Node::Kind::binary ? operators.at(static_cast<std::size_t>(node.op))
                                                             : kinds.at(static_cast<std::size_t>(node.kind));
    for (const expr::Node& operand : node.operands) text += " " + shape_of(operand);
    return "(" + text + (node.name.path.empty() ? "" : " " + node.name.text()) + ")";
}

std::string parsed(const std::string& text) {
    return shape_of(*expr::parse_expression(text).root);
}

std::string parsed_spec(const std::string& text) {
    const expr::Spec spec = expr::parse_spec(text);
    return fmt::format("{} {} {}", spec.what.text, spec.length.value_or(0), to_string(spec.access));
}

template <typename Property>
void check_seeded(const Property& property) {
    rc::detail::TestParams parameters;
    parameters.seed = 5;
    parameters.maxSuccess = 500;
    const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata{}, parameters);
    std::ostringstream message;
    rc::detail::printResultMessage(result, message);
    EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << message.str();
}

TEST(Parser, SpecsHaveALengthAndAnAccess) {
    EXPECT_EQ(parsed_spec("balance"), "balance 0 write");
    EXPECT_EQ(parsed_spec("server+0x40/0x10:rw"), "server+0x40 16 read-write");
    EXPECT_EQ(parsed_spec("src/cache.c::size/4:r"), "src/cache.c::size 4 read");
    EXPECT_EQ(parsed_spec("table[8/2]/3"), "table[8/2] 3 write");
    EXPECT_EQ(parsed_spec("shop::x:x"), "shop::x 0 execute");
    EXPECT_EQ(parsed_spec("*(long*)$rdi/8"), "*(long*)$rdi 8 write");
}

TEST(Parser, PerfsSpellingHasPerfsDefaults) {
    EXPECT_EQ(parsed_spec("mem:0x1000"), "0x1000 4 read-write");
    EXPECT_EQ(parsed_spec("mem:0x1000/8:w"), "0x1000 8 write");
    EXPECT_EQ(parsed_spec("mem:latest:w"), "latest 0 write");
    EXPECT_EQ(parsed_spec("mem:r"), "mem 0 read");
    EXPECT_EQ(parsed_spec("mem::used"), "mem::used 0 write");
}

TEST(Parser, ScopesAreToldFromOperators) {
    EXPECT_EQ(parsed("libc.so.6::main_arena.top"), "(. libc.so.6||main_arena top)");
    EXPECT_EQ(parsed("libstdc++.so.6::a-b.cc::n::x"), "libstdc++.so.6|a-b.cc|n|x");
    EXPECT_EQ(parsed("libplugin.so+0x10"), "(+ libplugin.so|| 16)");
    EXPECT_EQ(parsed("'my-program'::'count.0'"), "my-program||count.0");
    EXPECT_EQ(parsed("python3.11::x"), "python3.11||x");
    EXPECT_EQ(parsed("a.c"), "(. ||a c)");
    EXPECT_EQ(parsed("new-parse::x"), "(- ||new ||parse|x)");
    EXPECT_EQ(parsed("a.Base::x"), "(. ||a Base::x)");
    EXPECT_EQ(parsed("(anonymous namespace)::x"), "||x");
    EXPECT_EQ(parsed("a[1..2]"), "(.. ||a 1 2)");
}

TEST(Parser, TemplatesAreToldFromComparisons) {
    EXPECT_EQ(parsed("Map<int, Box<char *>>::size<3"), "(< ||Map<int, Box<char *>>|size 3)");
    EXPECT_EQ(parsed("limit<int>==3"), "(== ||limit<int> 3)");
    EXPECT_EQ(parsed("a<b&&c>::d"), "(&& (< ||a ||b) (> ||c ||d))");
    EXPECT_EQ(parsed("a<b>>1"), "(< ||a (>> ||b 1))");
    EXPECT_EQ(parsed("a<b->c"), "(< ||a (-> ||b c))");
}

TEST(Parser, CastsAreToldFromParentheses) {
    EXPECT_EQ(parsed("(shop::Item *)p->q"), "(cast (-> ||p q))");
    EXPECT_EQ(parsed("(Item)x"), "(cast ||x)");
    EXPECT_EQ(parsed("(uint8_t)-1"), "(cast (unary 1))");
    EXPECT_EQ(parsed("(a)-1"), "(- ||a 1)");
    EXPECT_EQ(parsed("(a * b)"), "(* ||a ||b)");
    EXPECT_EQ(parsed("(a[2]) != 1"), "(!= ([] ||a 2) 1)");
}

TEST(Parser, TheTextAloneTellsSomeThings) {
    EXPECT_TRUE(uses_returned_value(expr::parse_expression("((struct conn *)$return)->fd")));
    EXPECT_FALSE(uses_returned_value(expr::parse_expression("parse::$return_address")));
    EXPECT_TRUE(names_a_library(expr::parse_expression("*libplugin.so::calls")));
    EXPECT_FALSE(names_a_library(expr::parse_expression("cache.c::size")));
    EXPECT_EQ(plain_address(expr::parse_spec("0XAbC+4/8").what), 0xac0);
    EXPECT_FALSE(plain_address(expr::parse_spec("server+4").what));
}

TEST(Parser, ErrorsPointAtTheColumn) {
    const auto spec = [](const std::string& text) { return refusal([&] { expr::parse_spec(text); }); };
    const auto expression = [](const std::string& text) {
        return refusal([&] { expr::parse_expression(text); });
    };
    EXPECT_THAT(expression("new <"), says("usage", "'new <'", "column 6"));
    EXPECT_THAT(expression("new = 3"), says("column 5", "=="));
    EXPECT_THAT(expression("größe #"), says("column 7"));
    EXPECT_THAT(expression("a[1"), says("column 4", "']'"));
    EXPECT_THAT(expression("\"text"), says("column 6"));
    EXPECT_THAT(expression("f(1"), says("column 4", "expected ')'"));
    EXPECT_THAT(expression("a \x1b[2J"), says("\\x1b"));
    EXPECT_THAT(spec(""), says("column 1"));
    EXPECT_THAT(spec("balance/0"), says("'balance/0'", "column 9", "at least 1"));
    EXPECT_THAT(spec("balance/-1"), says("column 9", "length"));
    EXPECT_THAT(spec("balance:q"), says("'balance:q'", "column 9", "w, r, rw or x"));
    EXPECT_THAT(spec("0x1ffffffffffffffff"), says("0x1ffffffffffffffff", "64 bits"));
    EXPECT_THAT(spec("0xffffffffffffffff/8"), says("address space"));
    EXPECT_THAT(spec("7ffd8c7dae28"), says("malformed", "0x"));
    EXPECT_THAT(spec("0000000000404028"), says("leading zero", "0x"));
}

TEST(Parser, LengthAndNestingAreLimited) {
    const auto nested = [](std::size_t depth) {
        return std::string(depth, '(') + "x" + std::string(depth, ')');
    };
    EXPECT_EQ(parsed(nested(expr::max_nesting)), "||x");
    std::string sum = "1";
    while (sum.size() < 1000) sum += "+1";
    for (const std::string& text :
         {nested(expr::max_nesting + 1), nested(50000), std::string(2000, '*') + "x", sum}) {
        const std::string message = refusal([&] { expr::parse_spec(text); });
        EXPECT_THAT(message, says("usage", "...", text.size() > expr::max_length ? "4096" : "128"));
        EXPECT_LT(message.size(), 300);
    }
}

TEST(ParserProperties, AnyTextIsParsedOrRefusedAsBadUsage) {
    check_seeded([] {
        const auto word = rc::gen::elementOf(std::vector<std::string>{
            "a", "new", "0",       "0x",     "1.5",  "9e999",  "::",  ":",    "/",   ".",    "..", "->", "(",
            ")", "[",   "]",       "<",      ">",    "*",      "&",   "-",    "+",   "?",    "'",  "\"", "\\",
            " ", "int", "struct ", "sizeof", "$rdi", "lib.so", "a.c", "mem:", "(*)", "\xff", "\n"});
        const std::string text =
            join(*rc::gen::scale(0.15, rc::gen::container<std::vector<std::string>>(word)), "");
        for (const std::string& outcome :
             {refusal([&] { expr::parse_spec(text); }), refusal([&] { expr::parse_expression(text); })}) {
            RC_ASSERT(outcome == "no error" || outcome.starts_with("usage: cannot parse"));
            RC_ASSERT(outcome == printable(outcome));
        }
    });
}

/// An expression with only the parentheses that C needs, and its shape.
struct Written {
    std::string text;
    std::string shape;
    int precedence = 11;
};

Written written_tree(int depth) {
    if (depth == 0 || *rc::gen::inRange(0, 4) == 0) {
        const std::string number = std::to_string(*rc::gen::arbitrary<std::uint64_t>());
        return *rc::gen::element(Written{number, number}, Written{"a", "||a"},
                                 Written{"n::b.c", "(. ||n|b c)"},
                                 Written{"*p->q[1]", "(* ([] (-> ||p q) 1))"});
    }
    const auto [symbol, precedence] =
        *rc::gen::elementOf(std::vector<std::pair<std::string, int>>{{"||", 1},
                                                                     {"&&", 2},
                                                                     {"|", 3},
                                                                     {"^", 4},
                                                                     {"&", 5},
                                                                     {"==", 6},
                                                                     {"!=", 6},
                                                                     {"<", 7},
                                                                     {">=", 7},
                                                                     {">", 7},
                                                                     {"<<", 8},
                                                                     {">>", 8},
                                                                     {"+", 9},
                                                                     {"-", 9},
                                                                     {"*", 10},
                                                                     {"/", 10},
                                                                     {"%", 10}});
    const Written left = written_tree(depth - 1);
    const Written right = written_tree(depth - 1);
    const auto wrapped = [](const Written& side, bool wrap) {
        return wrap ? "(" + side.text + ")" : side.text;
    };
    return {fmt::format("{} {} {}", wrapped(left, left.precedence < precedence), symbol,
                        wrapped(right, right.precedence <= precedence)),
            fmt::format("({} {} {})", symbol, left.shape, right.shape), precedence};
}

TEST(ParserProperties, AWrittenTreeIsReadBack) {
    check_seeded([] {
        const Written tree = written_tree(4);
        RC_ASSERT(parsed(tree.text) == tree.shape);
    });
}

TEST(ParserProperties, AnAddressAndALengthAreReadBackUnlessTheyOverflow) {
    check_seeded([] {
        const auto address = *rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint64_t>());
        const auto length = *rc::gen::nonZero<std::uint64_t>();
        const std::string text = *rc::gen::element(fmt::format("{:#x}/{}", address, length),
                                                   fmt::format("mem:{:#X}/{:#x}:r", address, length),
                                                   fmt::format("{}/{}:w", address, length));
        if (address + length < address) {
            RC_ASSERT_THROWS_AS(expr::parse_spec(text), Error);
            return;
        }
        RC_ASSERT(plain_address(expr::parse_spec(text).what).value_or(~address) == address);
        RC_ASSERT(expr::parse_spec(text).length.value_or(0) == length);
    });
}

}  // namespace
}  // namespace trapline::testing
