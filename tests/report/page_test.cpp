#include <fmt/format.h>
#include <gmock/gmock.h>

#include "report/runs.hpp"
#include "support/browser.hpp"
#include "support/needs.hpp"

namespace trapline::testing {
namespace {

const std::string planted_markup = "</script><b id=injected>";

Frame frame_in_libc(const std::string& function) {
    return {.function = function, .module = "/usr/lib/libc.so.6", .address = 0x7f00};
}

Records flood_with_losses() {
    Records records = flood_run(40'000);
    records.insert(records.end() - 1, Lost{5, made_up_start_ns + 100'000'000});
    summary_in(records).lost = 5;
    summary_in(records).gaps = {planted_markup};
    return records;
}

/// Two watches, eleven threads, a deep stack, long names, and frames of the C++ library.
Records run_of_two_watches() {
    Start start = bank_start();
    start.watches.push_back({.watch = "state", .address = 0x4050, .size = 4, .type = "enum State"});
    Records hits;
    const auto add = [&](const Stack& stack) -> Hit& {
        const auto number = std::ssize(hits);
        return std::get<Hit>(hits.emplace_back(write_by(stack, number, number + 1, 1000 * (number + 1))));
    };
    std::vector<std::pair<std::string, int>> deep{{"add", 1}};
    for (int depth = 0; depth < 200; ++depth) deep.emplace_back(depth == 60 ? "deepest" : "descend", 2);
    for (int i = 0; i < 3; ++i) add(stack_of(deep));
    for (int i = 0; i < 10; ++i) {
        Hit& hit = add(stack_of({{"add", 1}, {"work", 3}}));
        hit.tid = Tid(50 + i);
        hit.comm = "worker";
    }
    for (const std::string verb : {"credit", "debit"}) {
        Frame frame =
            frame_at("accounting::ledger::NightlyReconciliationOfForeignAccounts::apply_" + verb, 7);
        frame.source = fmt::format(
            "balance += converted_amount(entry.currency, entry.amount, rates_at_close) * {};", verb);
        add(Stack({frame, frame_at("main", 9)}));
    }
    const std::string vector =
        "std::vector<std::pair<std::basic_string<char>, std::basic_string<char> > >::push_back";
    add(stack_of({{"std::construct_at", 1}, {"std::inner", 2}, {vector, 3}, {"enlist", 4}}));
    const std::vector<Enumerator> states{{"Closed", 0}, {"Open", 1}, {"Frozen", 1000}};
    for (int i = 0; i < 6; ++i) {
        Hit& hit = add(stack_of({{"set_state", 5}, {"main", 10}}));
        hit.watch = hit.path = "state";
        hit.watch_index = 1;
        hit.old_value = states[i % 3];
        hit.new_value = states[(i + 1) % 3];
    }
    return run_of(hits, {}, start);
}

/// By way of a recording, which must keep the hits' numbers.
Records run_that_aborts() {
    const Stack deposit = stack_of({{"deposit", 11}, {"main", 35}});
    Records records;
    for (int i = 1; i <= 8000; ++i) records.emplace_back(write_by(deposit, i - 1, i, i * 1000ULL));
    records.emplace_back(write_by(stack_of({{"wipe", 19}, {"main", 37}}), 8000, 0, 8'001'000));
    const Stack stack({frame_in_libc("__pthread_kill_implementation"), frame_in_libc("raise"),
                       frame_in_libc("abort"), frame_at("audit", 21), frame_at("main", 38)});
    records.emplace_back(
        Crash{"SIGABRT", {}, made_up_start_ns + 11'001'000, 42, Tid(42), planted_markup, stack});
    return replayed({render(run_of(records, {.last = 50}), Format::json, {.last_hits = true})});
}

Records hunt_with(const Records& findings) {
    Start start = bank_start();
    start.watches.clear();
    start.hunt = "sharing";
    Records records = run_of(findings, {}, start);
    summary_in(records).samples = 52;
    return replayed({render(records, Format::json)});
}

Finding false_sharing() {
    const Stack count = stack_of({{"count", 5}, {"work", 3}});
    Finding finding{.kind = Finding::Kind::false_sharing, .count = 9, .share = 0.5};
    for (int i = 0; Hit * side : {&finding.first, &finding.second}) {
        const Tid tid(50 + i);
        *side = {.path = fmt::format("crowded[{}]", 2 + i),
                 .pid = 42,
                 .tid = tid,
                 .comm = "worker",
                 .stack = count};
        finding.line.push_back({side->path, 0x4040 + 8ULL * i++, 8, {}, {tid}, {{tid, "worker", count}}});
    }
    finding.line.back().readers = {Tid(52)};
    finding.line.back().users.push_back(
        {Tid(52), "monitor", Stack({frame_in_libc("memcpy"), frame_at("poll", 8)})});
    return finding;
}

Records run_of_why() {
    Start start = bank_start();
    start.watches.clear();
    start.why = true;
    Records records = run_of({}, {}, start);
    const Stack wipe({frame_in_libc("memset"), frame_at("wipe", 19), frame_at("main", 37)});
    summary_in(records).explanation =
        Explanation{.verdict = Explanation::Verdict::found,
                    .runs = 4,
                    .symptom = "SIGSEGV: the pointer next was 0x41414141",
                    .stack = stack_of({{"walk", 30}, {"main", 39}}),
                    .causes = {{.hit = write_by(stack_of({{"relink", 25}, {"main", 38}}), 0, 0x41414141)},
                               {.kind = Cause::Kind::stray_write,
                                .blamed = true,
                                .hit = write_by(wipe, 0, 0x41414141),
                                .reason = "it ran past the end of name"}},
                    .watch_arguments = {"node->next"}};
    return records;
}

TEST(Page, StaysSmallAndLoadsNothing) {
    const std::string page = render(flood_run(50'000), Format::html);
    EXPECT_LT(page.size(), 2'500'000);
    for (const char* reference : {"http:", "https:", "src=", "href=", "url(", "@import"})
        EXPECT_EQ(page.find(reference), std::string::npos) << reference;
}

TEST(Page, NamesNoValuesOfAStructWhoseMembersDiffer) {
    Hit state = write_by({}, 0, 0);
    state.new_value = Enumerator{"Open", 1};
    Hit count = write_by({}, 0, 1);
    EXPECT_THAT(render(run_of({state, count}), Format::html),
                ::testing::HasSubstr(R"("valueNames":[[1,"Open"]])"));
    count.path = "balance.count";
    EXPECT_THAT(render(run_of({state, count}), Format::html), ::testing::HasSubstr(R"("valueNames":[])"));
}

// One test, since a browser takes longer to start than all the cases do to run.
TEST(Page, DoesWhatEachCaseAsksInABrowser) {
    NEEDS_PROGRAM(browser_program());
    const Records bank = bank_run();
    const std::map<std::string, Records> runs{
        {"flood", flood_with_losses()}, {"watches", run_of_two_watches()},
        {"crash", run_that_aborts()},   {"summary", {bank.front(), bank.back()}},
        {"no-hits", run_of({})},        {"hunt", hunt_with({false_sharing()})},
        {"no-findings", hunt_with({})}, {"why", run_of_why()}};
    std::map<std::string, std::string> pages;
    for (const auto& [name, records] : runs) pages[name] = render(records, Format::html);
    const auto results = run_in_browser(pages, content_of(REPORT_TEST_FILES "/page_cases.js"));
    EXPECT_FALSE(results.empty());
    for (const std::string& result : results) EXPECT_TRUE(result.starts_with("ok: ")) << result;
}

}  // namespace
}  // namespace trapline::testing
