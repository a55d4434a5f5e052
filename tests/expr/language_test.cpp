// Names and values as C++, Rust, Go and Fortran write them, checked against where each compiler says that
// things are.
#include <fmt/format.h>

#include <map>
#include <random>

#include "base/text.hpp"
#include "debuginfo/types/type.hpp"
#include "expr/debuggee.hpp"
#include "expr/text.hpp"
#include "support/needs.hpp"
#include "support/process.hpp"

namespace trapline::testing {
namespace {

using Pairs = std::vector<std::pair<std::string, std::string>>;

const expr::Scope anywhere_on_stack{.on_stack = true};

/// As the text of a report shows it.
std::string shown(Debuggee& program, const std::string& expression) {
    const expr::Bound bound = program.bind_expression(expression, {.at_hit = true, .with_text = true});
    const std::string text = bound.text(program.moment());
    return text.empty() ? to_string(bound.value(program.moment())) : text;
}

void expect_shown(Debuggee& program, const Pairs& expected) {
    for (const auto& [expression, text] : expected) {
        std::string actual;
        const std::string error = refusal([&, &typed = expression] { actual = shown(program, typed); });
        EXPECT_EQ(actual, text) << expression << ": " << error;
    }
}

void expect_refused(Debuggee& program, const Pairs& expected, const expr::Scope& scope = anywhere_on_stack) {
    for (const auto& [spec, words] : expected)
        EXPECT_THAT(refusal([&, &typed = spec] { program.bind(typed, scope); }), says(words)) << spec;
}

void expect_nowhere(Debuggee& program, const std::vector<std::string>& specs) {
    for (const std::string& spec : specs)
        EXPECT_FALSE(program.bind(spec, anywhere_on_stack).locate(program.moment()).place) << spec;
}

/// Does `spec` come to that range?
void expect_place(Debuggee& program, const std::string& spec, Range range) {
    Range found;
    EXPECT_EQ(refusal([&] { found = program.place(spec, anywhere_on_stack).range; }), "no error");
    EXPECT_EQ(found, range) << spec;
}

/// The property: whichever bytes of these an access touches, the path that is printed for it can be typed
/// back in, and names the same memory.
void expect_paths_to_be_specs(Debuggee& program, const std::vector<std::string>& specs) {
    std::mt19937_64 random(19);  // NOLINT(cert-msc*): a failure must be repeatable.
    for (const std::string& spec : specs) {
        const expr::Place whole = program.place(spec, anywhere_on_stack);
        std::map<std::string, Range> printed{{whole.path, whole.range}};
        for (int trial = 0; trial < 12; ++trial) {
            const std::uint64_t size = std::uint64_t{1} << random() % 5;
            const Address begin = whole.range.begin + random() % whole.range.size() / size * size;
            const expr::Place part = part_of(whole, {begin, begin + size});
            printed.emplace(part.type ? part.path : fmt::format("{}/{}", part.path, part.range.size()),
                            part.range);
        }
        for (const auto& [path, range] : printed) expect_place(program, path, range);
    }
}

/// Checks the claims that the program has printed, and the property for each.
void expect_claims_and_their_paths(Debuggee& program, std::size_t count) {
    const auto claims = program.claims();
    EXPECT_EQ(claims.size(), count);
    for (const Claim& claim : claims) {
        expect_place(program, claim.spec, claim.range);
        if (!::testing::Test::HasFailure()) expect_paths_to_be_specs(program, {claim.spec});
    }
}

std::string compiled(const Scratch& scratch, std::vector<std::string> command, const std::string& source) {
    command.insert(command.end(), {"-o", scratch / "program", target_source(source)});
    const Outcome built = run(command);
    if (built.status != 0) throw std::runtime_error(built.err);
    return scratch / "program";
}

class CppLibraries : public ::testing::TestWithParam<Toolchain> {
protected:
    void SetUp() override {
        NEEDS(!GetParam().clang ||
                  run({"clang++", "-stdlib=libc++", "-E", "-include", "version", "-xc++", "/dev/null"})
                          .status == 0,
              "clang++ with libc++");
    }
};

TEST_P(CppLibraries, HaveContainersThatAreNamedAndShownAsInTheSource) {
    Debuggee program({GetParam().build("languages.cpp")});
    expect_claims_and_their_paths(program, 31);
    expect_paths_to_be_specs(program, {"items[..]", "both", "prices", "prices.size()", "shared.use_count()"});
    expect_shown(program,
                 {{"prices", "{3, 4, 5}"},
                  {"items[..1]", R"({{id = 7, tag = "ab", weight = 0.1}})"},
                  {"prices.size() + chain.size() + primes.size() + grades.size()", "11"},
                  {"queue.size()", "1270"},
                  {"seats.size() == 100 && !ages.empty()", "true"},
                  {"prices.data() == &prices[0] && brief.data() == &brief[0]", "true"},
                  {"chain", "{1, 2}"},
                  {"primes", "{2, 3, 5}"},
                  {"grades", "{{3, 99}, {2, 98}, {1, 97}}"},
                  {"ages[prices[0]]", "1"},
                  {"limit", "nullopt"},
                  {"chosen.has_value() && chosen.value().id == 9", "true"},
                  {"measure", "2.5"},
                  {"measure.index()", "1"},
                  {"shared.use_count()", "2"},
                  {"brief", R"("text")"},
                  {"brief.size() + lengthy.length()", "304"},
                  {"lengthy", '"' + std::string(expr::longest_text, 'x') + "\"..."},
                  {R"(view == "ell")", "true"},
                  {"section->name", R"(".rodata")"},
                  {"isnan(nan) && isinf(-inf) && !isinf(nan) && isfinite(items[0].weight)", "true"}});
    EXPECT_THAT(shown(program, "queue"),
                ::testing::AllOf(::testing::StartsWith("{-70, -69, "), ::testing::EndsWith(", ...}")));
    EXPECT_THAT(shown(program, "greeting"), ::testing::EndsWith(R"( "hello")"));
    expect_nowhere(program, {"prices[3]", "queue[1270]", "ages[1]", "seats[1]", R"(stock["nu"])", "*limit",
                             "std::get<0>(measure)", "window[3]"});
    expect_refused(program, {{"flags[0]", "layout"},
                             {"chain[0]", "--at"},
                             {"stock[1]", "keys"},
                             {"prices.pop_back()", "size"},
                             {"prices.empty()", "--show"},
                             {"Meter::live::count", "Meter::live(char const*)::count"},
                             {"Meter::live(char)::count", "(char const*)"}});
    const expr::Place id = program.place("both.id");
    EXPECT_THAT(part_of(program.place("both"), id.range).path, "both.id");
    EXPECT_EQ(program.place("Meter::add(int):x").range.begin, program.code("Meter::add(int)").entry);
    EXPECT_NE(program.code("Meter::add(int)").entry, program.code("Meter::add(double)").entry);
}

INSTANTIATE_TEST_SUITE_P(, CppLibraries,
                         ::testing::Values(Toolchain{"gcc", false, {"-O0"}},
                                           Toolchain{"clang", true, {"-O0", "-stdlib=libc++"}}),
                         ::testing::PrintToStringParamName());

TEST_P(CppLibraries, LeaveALambdaItsCapturesAndConditionsTheVariablesOfTheirSpec) {
    Debuggee program({GetParam().build("languages.cpp")});
    const expr::CodePoint line =
        program.code(fmt::format("languages.cpp:{}", line_of("languages.cpp", "lambda")));
    ASSERT_TRUE(program.run_to(line.address));
    for (const char* spec : {"total", "this->total"})
        EXPECT_EQ(program.place(spec, {.at = line}).range, program.place("meter.total").range) << spec;
    const auto beside = program.bind("total", {.at = line}).frames_seen();
    EXPECT_EQ(program.show("step + total", {.at_hit = true, .beside = beside}), "2");
    auto two = program.bind("Meter::run:x").frames_seen();
    EXPECT_EQ(program.show("step", {.at_hit = true, .beside = two}), "2");
    two.push_back(line);
    EXPECT_THAT(refusal([&] { program.show("step", {.at_hit = true, .beside = two}); }),
                says("both", "Meter::run::step"));
}

TEST(Languages, AStructThatClangHasSplitKeepsItsMembers) {
    NEEDS_PROGRAM("clang");
    const std::string path = build("languages_split.c", {}, "clang");
    Debuggee program({path});
    EXPECT_EQ(program.place("settings.limit").range.begin, program.place("'settings.1'").range.begin);
    expect_shown(program, {{"settings.limit", "5"}, {"settings.port", "1"}});
    expect_refused(program, {{"settings", "name its members"}});
}

TEST(Languages, Rust) {
    NEEDS_PROGRAM("rustc");
    const Scratch scratch;
    Debuggee program({compiled(scratch, {"rustc", "-g"}, "languages.rs")});
    expect_claims_and_their_paths(program, 13);
    expect_paths_to_be_specs(program, {"main::shapes", "Rc::strong_count(&main::copy)"});
    expect_shown(program, {{"main::prices", "[3, 4, 5]"},
                           {"main::ring", "[1, 2]"},
                           {"main::prices.len() + inspect::part.len() + inspect::whole.len()", "8"},
                           {"inspect::label", R"("label")"},
                           {R"(main::account.borrow().owner == "ann")", "true"},
                           {"main::account", R"(Account { balance: 7, owner: "ann" })"},
                           {"Rc::strong_count(&main::account)", "2"},
                           {"Rc::weak_count(&main::account)", "1"},
                           {"Arc::strong_count(&main::locked)", "1"},
                           {"main::locked", "(1, 2)"},
                           {"main::shapes", "[Empty, Circle(2), Square { side: 3, filled: true }]"},
                           {"LIMIT", "Some(5)"},
                           {"LIMIT != None && LIMIT.0 == 5 && main::shapes[0] == Empty", "true"}});
    expect_nowhere(program, {"main::prices[3]", "inspect::part[2]", "main::ring[2]", "main::shapes[1].side"});
}

TEST(Languages, Go) {
    NEEDS_PROGRAM("go");
    const Scratch scratch;
    Debuggee program({compiled(scratch, {"env", "GOPROXY=off", "go", "build"}, "languages.go")});
    expect_claims_and_their_paths(program, 4);
    expect_paths_to_be_specs(program, {"*main.store", "main.prices[..]", "len(main.prices)", "utf8.first"});
    expect_place(program, "unicode/utf8.first[3]/1", program.place("utf8.first[3]").range);
    expect_shown(program, {{"main.prices", "{3, 4, 5}"},
                           {"len(main.prices) * cap(main.prices) + len(main.ages)", "25"},
                           {"*main.store", R"({counter: {hits: 2}, name: "corner", items: {7, 8}})"},
                           {R"(main.store.name == "corner")", "true"}});
    expect_nowhere(program, {"main.prices[3]"});
    expect_refused(program, {{"main.ages[1]", "cannot find an element"}, {"main.grid[3]", "past the end"}});
    EXPECT_EQ(program.code("main").function, "main.main");
    EXPECT_EQ(program.place("os.(*File).Write:x").range.begin, program.code("os.(*File).Write").entry);
    EXPECT_EQ(program.place("syscall.Errno.Error:x").range.begin, program.code("syscall.Errno.Error").entry);
}

TEST(Languages, Fortran) {
    NEEDS_PROGRAM("gfortran");
    const Scratch scratch;
    Debuggee program({compiled(scratch, {"gfortran", "-g", "-J", scratch / ""}, "languages.f90")});
    expect_claims_and_their_paths(program, 16);
    expect_paths_to_be_specs(program, {"table", "cells", "grid", "sim::wide"});
    EXPECT_EQ(part_of(program.place("grid"), program.place("grid(4,2)").range).path, "ocean::grid(4,2)");
    expect_shown(program,
                 {{"table", "[[11, 21], [12, 22], [13, 23]]"},
                  {"temp", "[1, 2, 3]"},
                  {"deep%next", R"(cell(depth=1.5, marks=[[0, 0], [0, 0], [0, 0]], tag="reef  "))"},
                  {"2 * cells(1)%depth + 0.5d0", "3.5"},
                  {"size(grid) + size(grid, 2) + size(table)", "18"},
                  {"allocated(temp) .AND. .not. allocated(unused) .and. associated(deep%next)", "true"},
                  {"cells(1)%tag == 'reef' .and. second /= 0 .and. table(1,1).gt.10", "true"}});
    // A pointer to every third element has gaps, which a watch would cover too.
    expect_nowhere(program, {"temp(2)", "temp(-2)", "grid(1,1)", "unused", "unused(1)", "row"});
    expect_refused(program, {{"table[1]", "parentheses"},
                             {"table(3,1)", "dimension(2,3)"},
                             {"table(1)", "2 subscripts"},
                             {"table(1,:)", "side by side"},
                             {"deep%dept", "'depth'"},
                             {"scratch", "ocean::step::scratch"}});
    expect_refused(program, {{"step::scratch(1)", "not known when the call starts"}}, {});
    EXPECT_EQ(program.code("OUTSIDE").function, "outside");

    // An argument's bounds are worked out after the prologue.
    const expr::CodePoint step = program.code("ocean::step");
    ASSERT_TRUE(program.run_to(step.entry));
    EXPECT_EQ(program.show("step::n"), "2");
    ASSERT_TRUE(program.run_to(step.address));
    EXPECT_EQ(program.place("sized(1,2)", {.at = step}).range, program.place("Square(1,2)").range);
    program.run_to_stop();
    expect_claims_and_their_paths(program, 4);
    expect_shown(program, {{"step::label", R"("tide")"}, {"step::scratch", "[2, 2]"}});
}

TEST(Texts, OfAWideChangeGiveThePartsThatDiffer) {
    const auto texts = [](const debuginfo::TypePtr& type) {
        std::vector<std::byte> before(400);
        std::vector<std::byte> after = before;
        after[8] = std::byte{1};
        after[396] = std::byte{2};
        Hit hit;
        expr::describe_values(hit, {{0x1000, 0x1000 + before.size()}, "table", type}, before, after);
        return hit.old_text + " -> " + hit.new_text;
    };
    EXPECT_EQ(texts(debuginfo::array_of(debuginfo::builtin_type("int"), 100)),
              "{[2] = 0, [99] = 0} -> {[2] = 1, [99] = 2}");
    EXPECT_EQ(texts(nullptr), "{+0x8 = 0, +0x18c = 0} -> {+0x8 = 1, +0x18c = 2}");
}

}  // namespace
}  // namespace trapline::testing
