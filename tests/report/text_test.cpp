#include <gmock/gmock.h>

#include <algorithm>
#include <csignal>

#include "base/text.hpp"
#include "report/runs.hpp"

namespace trapline::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

std::size_t occurrences(std::string_view text, std::string_view part) {
    std::size_t count = 0;
    for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
    return count;
}

TEST(Text, TellsAShortRunInFull) {
    EXPECT_EQ(render(bank_run(), Format::text),
              R"(watching balance (int, 4 bytes, at 0x4040) for writes, by debug register, with the bpf engine

#1  balance  100 -> 150   bank[42]  0.000001 s
      mov dword ptr [rax], edi
      apply    bank.c:7   (inlined)  balance += delta;
      deposit  bank.c:11
      main     bank.c:35

#2  balance  150 -> 120   bank[42]  0.000002 s   apply bank.c:7, as in #1

#3  balance  120 -> 120 (unchanged)   bank[42]  0.000003 s
      mov dword ptr [rax], edi
      restate  bank.c:15
      main     bank.c:36

#4  balance  120 -> 0   bank[42]  0.000004 s
      mov dword ptr [rax], edi
      memset  libc.so.6
      wipe    bank.c:19
      main    bank.c:37

final write:  balance  120 -> 0   bank[42]  0.000004 s   memset libc.so.6, as in #4

4 writes from 3 places, none lost
  count  share  function  place      mostly via               net
      2    50%  apply     bank.c:7   deposit bank.c:11        +20
      1    25%  restate   bank.c:15  main bank.c:36     unchanged
      1    25%  memset    libc.so.6  wipe bank.c:19          -120
)");
}

TEST(Text, ThinsAFloodYetShowsANewStackAndAccountsForEveryHit) {
    const std::string text = render(flood_run(3000), Format::text);
    EXPECT_THAT(text, AllOf(HasSubstr("#1501  balance"), HasSubstr("3,000 writes from 3 places")));
    std::uint64_t accounted = occurrences(text, "\n#");
    EXPECT_LT(accounted, 300);
    for (const std::string_view line : split(text, '\n')) {
        if (!line.starts_with("... not shown: ")) continue;
        std::string digits(split(line, ' ')[3]);
        std::erase(digits, ',');
        accounted += std::stoull(digits);
    }
    EXPECT_EQ(accounted, 3000);
}

TEST(Text, ShowsEveryStackOrNoHitWhenAsked) {
    EXPECT_EQ(occurrences(render(flood_run(400), Format::text, {.every_stack = true}), "      main "), 401);
    const std::string summary = render(bank_run(), Format::text, {.summary_only = true});
    EXPECT_THAT(summary, AllOf(Not(HasSubstr("#")), ContainsRegex("final write.*\n.*\n +memset")));
}

TEST(Text, SaysWhatIsNotKnown) {
    Start start = bank_start();
    start.sees_kernel = false;
    start.watches.push_back({.watch = "table", .cover = WatchInfo::Cover::pages, .size = 8000});
    Hit late = write_by(stack_of({{"f", 1}}), 1, 2);
    late.approximate = late.stack_truncated = true;
    Hit blind = write_by({}, 2, 0);
    blind.new_value = {};
    Records run = run_of({late, Lost{7, made_up_start_ns}, blind,
                          Unseen{"balance", "balance", std::int64_t{3}, std::int64_t{4}}},
                         {}, start);
    summary_in(run).gaps = {"a thread slipped through"};
    summary_in(run).watched_share = 0.125;
    const std::string text = render(run, Format::text);
    for (const char* part : {"table (8,000 bytes) for writes, by page protection", "writes by system calls",
                             "1 -> 2 (approximate)", "outer frames are missing", "2 -> ? (value unknown)",
                             "(stack unknown)", "lost: 7 hits", "7 lost", "3 -> 4  changed with no hit",
                             "not exact: a thread slipped through", "watched 12.5%"})
        EXPECT_THAT(text, HasSubstr(part));
}

TEST(Text, PutsTheCrashBeforeTheLastWritesAndTheirOrigin) {
    Hit hit = write_by(stack_of({{"overflow", 3}}), 1, 2);
    hit.origin = stack_of({{"conn_new", 8}});
    hit.show = {{"length", std::int64_t{32}}};
    hit.registers = {{"rdi", 0xbeef}};
    Records run =
        run_of({hit, Crash{"SIGSEGV", 0, 0, 42, Tid(42), "shop", stack_of({{"victim", 4}})}}, {.last = 5});
    summary_in(run).exit = ExitStatus{.signal = SIGSEGV};
    EXPECT_THAT(
        render(run, Format::text, {.registers = true, .last_hits = true}),
        ContainsRegex("crash: SIGSEGV at address 0x0  in shop.42.*victim.*the last writes.*length = 32.*rdi  "
                      "000000000000beef.*overflow.*"
                      "watched since:.*conn_new.*killed by SIGSEGV"));
}

TEST(Text, ShowsAnOriginWholeOnlyOnce) {
    Hit first = write_by(stack_of({{"one", 3}}), 1, 2);
    Hit second = write_by(stack_of({{"other", 4}}), 2, 3);
    first.origin = second.origin = stack_of({{"conn_new", 8}, {"accept_all", 9}});
    const std::string text = render(run_of({first, second}), Format::text);
    EXPECT_THAT(text, ContainsRegex("accept_all.*#2.*watched since: conn_new[^\n]*as in #1\n"));
}

TEST(Text, FoldsDeepRecursion) {
    std::vector<std::pair<std::string, int>> places(500, {"descend", 3});
    places.emplace_back("main", 9);
    EXPECT_EQ(to_text(stack_of(places)),
              "      descend  bank.c:3\n      ... 499 more of the same\n      main     bank.c:9\n");
}

TEST(Text, ThinsAFloodOfStacksYetNamesEveryWriter) {
    Records hits;
    for (int i = 1; i <= 500; ++i)
        hits.emplace_back(write_by(stack_of({{"push", 1}, {"parse", 2}, {"outer", i}}), 0, i));
    for (int i = 1; i <= 300; ++i) hits.emplace_back(write_by(stack_of({{"writer", i}, {"main", 9}}), 0, i));
    const std::string text = render(run_of(hits), Format::text);
    EXPECT_EQ(occurrences(text, "      outer "), 31);
    EXPECT_EQ(occurrences(text, "\n#"), 331);
    EXPECT_THAT(text, AllOf(HasSubstr("not shown: 469 writes"),
                            HasSubstr("writer bank.c:300, via main bank.c:9"), HasSubstr("... 261 more;")));
    EXPECT_EQ(occurrences(render(run_of(hits), Format::text, {.summary_only = true}), "%  writer"), 300);
}

TEST(Text, LeavesOutStartUpCodeAndTheMiddleOfALongStack) {
    std::vector<std::pair<std::string, int>> places;
    for (int i = 1; i <= 100; ++i) places.emplace_back("step", i);
    places.insert(places.end(), {{"main", 9}, {"__libc_start_main", 1}, {"_start", 1}});
    const Records run = run_of({write_by(stack_of(places), 0, 1)});
    EXPECT_THAT(render(run, Format::text),
                AllOf(ContainsRegex("c:25\n +... 71 more; -g shows all\n +step +bank.c:97\n"),
                      Not(HasSubstr("_start"))));
    EXPECT_EQ(occurrences(render(run, Format::text, {.every_stack = true}), "      step "), 100);
}

TEST(Text, HasNoEscapeCodesButItsOwnColours) {
    const std::string evil = "\x1b[2J";
    Hit hit = write_by(
        Stack({{.function = evil, .file = evil, .source = evil}, {.module = evil, .offset = 1}}), 0, 0);
    hit.watch = hit.instruction = hit.comm = evil;
    hit.path = evil + ".x";
    hit.new_value = Enumerator{evil};
    hit.show = {{evil, evil}};
    hit.registers = {{evil, 0}};
    const Start start{.engine = evil, .watches = {{.watch = evil, .type = evil}, {}}};
    Records run = run_of({hit, hit, Moved{evil}, Unseen{evil, evil, evil}, Crash{evil}, Notice{true, evil}},
                         {.by = GroupBy::thread}, start);
    summary_in(run).gaps = {evil};
    EXPECT_THAT(render(run, Format::text, {.registers = true}), Not(HasSubstr("\x1b")));
    EXPECT_THAT(render(run, Format::text, {.colour = true}),
                AllOf(HasSubstr("\x1b[1m"), Not(HasSubstr(evil))));
}

}  // namespace
}  // namespace trapline::testing
