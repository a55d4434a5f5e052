// Names and values as C++, Rust, Go and Fortran write them, checked against where each compiler says that
// things are.
#include <fmt/format.h>

#include <map>
#include <random>
#include <set>

#include "base/text.hpp"
#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/symbolize/symbolizer.hpp"
#include "debuginfo/types/type.hpp"
#include "expr/address_names.hpp"
#include "expr/debuggee.hpp"
#include "expr/text.hpp"
#include "report/wording.hpp"
#include "select/pattern.hpp"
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

/// The same property for functions: the name that a stack prints for one, in full or short, leads `--at` to
/// that function, and is matched by `--from`.
void expect_function_names_to_be_places(Debuggee& program, int count) {
    std::mt19937_64 random(19);  // NOLINT(cert-msc*): a failure must be repeatable.
    const debuginfo::LoadedModule loaded = program.space().modules().front();
    const auto symbols = loaded.module->symbols();
    debuginfo::Symbolizer symbolizer;
    while (count > 0) {
        const debuginfo::Symbol& symbol = symbols[random() % symbols.size()];
        if (symbol.kind != debuginfo::Symbol::Kind::function || !entry_of(*loaded.module, symbol)) continue;
        // No source has the functions with which clang constructs globals, or gfortran copies a type.
        if (symbol.name.starts_with("__cxx_global_var_init") ||
            symbol.name.find("_MOD___") != std::string_view::npos)
            continue;
        --count;
        const debuginfo::RawFrame step{loaded.bias + symbol.address};
        const Stack stack = symbolizer.symbolize(program.space(), {&step, 1});
        const Frame& frame = stack[stack.size() - 1];
        for (const std::string& name : std::set{frame.function, report::short_function_of(frame)}) {
            std::vector<expr::CodePoint> points;
            EXPECT_EQ(refusal([&] { points = expr::find_code(program.space(), name); }), "no error");
            EXPECT_NE(std::ranges::count(points, step.pc, &expr::CodePoint::entry), 0) << name;
            EXPECT_TRUE(select::matches(name, frame)) << name;
        }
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
    expect_claims_and_their_paths(program, 33);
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
                  {"triple", R"({97, {id = 0, tag = "ab", weight = 0.1}, 3})"},
                  {"abs(queue[0]) + fabs(-0.5)", "70.5"},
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
    std::set<Address> overloads;
    for (const std::string name :
         {"Meter::add(int)", "Meter::add(double)", "Meter::add(const std::vector<int>&, size_t)",
          "Meter::add(vector<int> &, unsigned long)", "Meter::operator+=(const std::string&)"}) {
        overloads.insert(program.code(name).entry);
        EXPECT_EQ(program.place(name + ":x").range.begin, program.code(name).entry) << name;
    }
    EXPECT_EQ(overloads.size(), 5U);
    expect_refused(program, {{"Meter::add(const std::vector<long>&, size_t):x", "no overload"}});
    EXPECT_THAT(program.bind("prices").doubt(), says("'prices[..]'", "--show"));
    expect_function_names_to_be_places(program, 10);

    Hit hit;
    std::vector<std::byte> before(program.place("chosen").range.size());
    std::vector<std::byte> after = before;
    program.moment().memory.read_all(program.place("chosen").range.begin, after);
    expr::describe_values(hit, program.place("chosen"), before, after);
    EXPECT_EQ(hit.old_text + " -> " + hit.new_text, R"(nullopt -> {id = 9, tag = "ab", weight = 0.1})");

    // A subscript could lead anywhere, but not from one mapping to another far off.
    expr::AddressNames names(program.space(), "section[i].size = 0;");
    const Range second = program.place("section[1].size").range;
    names.add_global_pointer(program.place("section").range.begin, program.place("*section").range.begin);
    EXPECT_EQ(names.at(second).value().path, "section[1].size");
    EXPECT_FALSE(names.at({second.begin + (1ULL << 36), second.end + (1ULL << 36)}));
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
                           {"*main::locked.lock().unwrap()", "(1, 2)"},
                           {"main::prices.last().unwrap() - *main::prices.first().unwrap()", "2"},
                           {"LIMIT == Some(5) && LIMIT != Some(4)", "true"},
                           {"main::shapes[2] == Shape::Circle(3)", "false"},
                           {"LIMIT", "Some(5)"},
                           {"LIMIT != None && LIMIT.0 == 5 && main::shapes[0] == Empty", "true"}});
    expect_nowhere(program, {"main::prices[3]", "inspect::part[2]", "main::ring[2]", "main::shapes[1].side"});
    EXPECT_EQ(program.code("Account::drop").entry,
              program.code("<languages::Account as core::ops::drop::Drop>::drop").entry);
    // The standard library has functions of that name too.
    EXPECT_EQ(program.code("drop").entry, program.code("Account::drop").entry);

    const Hit hit{.size = 8, .old_value = std::uint64_t{0}, .new_value = std::uint64_t{7} << 32 | 1};
    const expr::Scope on_limit{.at_hit = true, .hit_type = program.place("LIMIT").type};
    EXPECT_EQ(program.bind_expression("new == Some(7) && old == None && new.unwrap() > 6", on_limit)
                  .holds(program.moment(&hit)),
              true);
    expect_function_names_to_be_places(program, 8);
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
                           {"main.prices != nil && main.store != nil && main.failure == nil", "true"},
                           {R"(main.store.name == "corner")", "true"}});
    expect_nowhere(program, {"main.prices[3]"});
    expect_refused(program, {{"main.ages[1]", "cannot find an element"}, {"main.grid[3]", "past the end"}});
    EXPECT_EQ(program.code("main").function, "main.main");
    const expr::CodePoint write = program.code("os.(*File).Write");
    EXPECT_EQ(program.place("os.(*File).Write:x").range.begin, write.entry);
    EXPECT_EQ(program.place("syscall.Errno.Error:x").range.begin, program.code("syscall.Errno.Error").entry);
    for (const char* name : {"File.Write", "os.File.Write", "(*File).Write"})
        EXPECT_EQ(program.code(name).entry, write.entry) << name;
    // A call that has to grow its stack comes to the first instruction twice.
    EXPECT_GT(program.place("os.(*File).Write:x", {.every_entry = true}).range.begin, write.entry);
    expect_function_names_to_be_places(program, 10);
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
                  {"lbound(temp,1) + 10 * ubound(table,2) + 100 * size(table,1)", "229"},
                  {"1.5_8 .gt. 1.0_dp .and. abs(-2) .eq. 2", "true"},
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
    EXPECT_EQ(program.place("cells(1)%marks(1,1)").path, "ocean::cells(1)%marks(1,1)");
    const debuginfo::RawFrame in_step{program.code("step").entry};
    EXPECT_EQ(debuginfo::Symbolizer().symbolize(program.space(), {&in_step, 1}).front().function,
              "ocean::step");
    expect_function_names_to_be_places(program, 8);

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
