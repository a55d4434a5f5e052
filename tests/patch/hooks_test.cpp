// `--patch` on the breakpoints of `--heap`, `--at-if` and `--until`: the same answers as with stops, and no
// harm.
#include <random>

#include "heap/block_table.hpp"
#include "os/proc.hpp"
#include "patch/call_reader.hpp"
#include "patch/fixture.hpp"

namespace trapline::testing {
namespace {

using ::testing::Contains;

Words hooked(const Words& arguments) {
    return Words{build("patch_hooks.c", {"-pthread"})} + arguments;
}

Json functions_in(const Json& stack) {
    return stack.is_array() ? Json(functions_of({{"stack", stack}})) : Json();
}

/// The hits and the changes of blocks in their order, without addresses, ids and times.
Json story(const WatchRun& run) {
    Json all{run.status, run.out, pick(run.summary(), {"hits", "lost", "gaps"})};
    for (const Json& record : run.records) {
        if (record.at("type") != "hit" && record.at("type") != "block") continue;
        Json& told =
            all.emplace_back(pick(record, {"event", "number", "size", "new", "freed", "instruction"}));
        const Json block = record.value("block", Json::object());
        told["block"] = pick(block, {"number", "size"});
        for (const Json& stack : {record.at("stack"), record.value("origin", Json()),
                                  block.value("allocated_at", Json()), block.value("freed_at", Json())})
            told["stacks"].push_back(functions_in(stack));
    }
    return all;
}

long calls_without_a_stop(const WatchRun& run) {
    const std::string text = notices(run, "patched");
    const std::size_t at = text.find("breakpoints: ");
    return at == std::string::npos ? 0 : std::stol(text.substr(text.find(' ', at)));
}

/// With the ptrace engine, since the values of the others may depend on timing.
WatchRun expect_same_story(const Words& arguments, const Words& program) {
    const Words plain = arguments + Words{"--engine", "ptrace"};
    const Json expected = story(watch_launched(plain, program));
    WatchRun run = watch_launched(plain + at_once, program);
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_FALSE(run.hits.empty()) << run.err;
    EXPECT_EQ(Json::diff(expected, story(run)), Json::array());
    EXPECT_THAT(notices(run, "patched"), ::testing::HasSubstr("in place of breakpoints")) << run.err;
    EXPECT_EQ(notices(run, "patch-left"), "");
    return run;
}

class Hooks : public ::testing::Test {
protected:
    void SetUp() override { NEEDS_X86("trampolines"); }
};

TEST_F(Hooks, GiveABlockThePastThatStopsGiveIt) {
    const WatchRun run = expect_same_story({"current->value", "--heap"}, hooked({"churn", "3000"}));
    EXPECT_GT(calls_without_a_stop(run), 4000) << run.err;
    EXPECT_EQ(run.hits.back().at("freed"), true);
}

TEST_F(Hooks, KnowTheBytesThatAProgramIsToldItMayUse) {
    const WatchRun run = expect_same_story({"current->value", "--heap"}, hooked({"use_slack", "3000"}));
    EXPECT_GT(calls_without_a_stop(run), 8000) << run.err;
    EXPECT_EQ(run.hits.size(), 11);
    for (const Json& hit : run.hits) EXPECT_FALSE(hit.value("freed", false)) << hit;
}

TEST_F(Hooks, ServeCallsUnderAFrameThatTheyCannotFollow) {
    const WatchRun run =
        watch_launched(Words{"current->value", "--heap"} + at_once, hooked({"realigned", "3000"}));
    EXPECT_GT(calls_without_a_stop(run), 8000) << run.err;
    ASSERT_EQ(run.hits.size(), 11);
    EXPECT_THAT(functions_in(run.hits.back().at("block").at("allocated_at")), Contains("use_slack"));
}

TEST_F(Hooks, ServeAForkedChild) {
    expect_same_story({"current->value", "--heap"}, hooked({"in_child", "1000"}));
}

TEST_F(Hooks, ServeSeveralOwnersAtOnePlace) {
    const Words heap{"--heap", "--at-every", "--until", "free"};
    expect_same_story(heap + Words{"((struct item*)$return)->value", "--at", "malloc:return", "--at-if",
                                   "$return == expected"},
                      hooked({"come_back", "1000"}));
}

class HookedArrivals : public Hooks, public ::testing::WithParamInterface<Words> {};
INSTANTIATE_TEST_SUITE_P(
    , HookedArrivals,
    ::testing::Values(
        Words{"item->value", "--at", "visit", "--at-if", "number == 1800"},
        Words{"item->value", "--at", "visit", "--at-if", "number > 1880 && kind < 196 || number == -95",
              "--at-every"},
        Words{"item->value", "--at", "visit", "--at-if", "item->id == 1950 && number != 0"},
        Words{"item->value", "--at", "visit", "--at-if", "item == expected"},
        Words{"item->value", "--at", "visit", "--at-if", "item->id == 1999 || kind == 250 && number == 1430"},
        // C compares the first pair with a sign, and the second without.
        Words{"item->value", "--at", "visit", "--at-if", "kind <= number"},
        Words{"item->value", "--at", "visit", "--at-if", "(unsigned long)item->id > number"},
        Words{"item->value", "--at", "visit", "--at-if", "kind == 7", "--at-every", "--until", "retire"},
        Words{"$return->value", "--at", "find:return", "--at-if", "$return->id == 1900"},
        Words{"item->id", "--at", "retire", "--at-if", "item->id >= 1950", "--at-every", "--until",
              "find:return"}));

TEST_P(HookedArrivals, AreThoseOfStops) {
    expect_same_story(GetParam(), hooked({"visits", "2000"}));
}

TEST_F(Hooks, LetExceptionsLeaveACall) {
    const Words program{build("patch_throws.cpp", {"-fnon-call-exceptions"}), "1600"};
    expect_same_story(
        {"$return->value", "--at", "pick:return", "--at-if", "$return == 0 || $return->value == 300"},
        program);
}

TEST_F(Hooks, ServeANewThatCallsMalloc) {
    const WatchRun run = expect_same_story(
        {"*kept", "--heap"},
        {build("patch_throws.cpp", {"-fnon-call-exceptions", "-static-libstdc++"}), "1000"});
    // For each turn, two blocks of two layers come and go.
    EXPECT_GT(calls_without_a_stop(run), 6000) << run.err;
}

TEST_F(Hooks, KeepRegistersAndFlagsWhereverASignalComes) {
    for (const std::string place : {"at_branch", "at_jump", "at_global", "at_one_byte", "at_dead_end"}) {
        const WatchRun run =
            watch_launched(Words{"seen[1]", "--at", place, "--at-if", "$rax == 1000001"} + at_once,
                           {build("patch_hooks.c", {"-pthread", place == "at_dead_end" ? "-no-pie" : "-pie"}),
                            "places", "300"});
        EXPECT_EQ(run.status, 0) << place << run.out;
        EXPECT_EQ(run.hits.size(), 1U) << place;
        EXPECT_NE(notices(run, "patched"), "") << place << run.err;
    }
}

TEST_F(Hooks, HideTheFaultOfATestFromTheProgram) {
    expect_same_story({"item->value", "--at", "measure", "--at-if", "item->id == 2000"},
                      hooked({"wild_pointer"}));
}

TEST_F(Hooks, SayWhyAConditionStillStops) {
    const WatchRun run = watch_launched(
        Words{"item->value", "--at", "visit", "--at-if", "number * kind == 0 - number"} + at_once,
        hooked({"visits", "200"}));
    EXPECT_THAT(notices(run, "not-patched"), ::testing::HasSubstr("--at-if needs more than"));
}

class HookedHeap : public PatchTest {};
ON_EACH_ENGINE(HookedHeap);

TEST_P(HookedHeap, KeepsTheOrderOfThreadsUnderSignals) {
    const WatchRun run = patched({"current->value", "--heap"}, hooked({"crowd", "40"}));
    ASSERT_EQ(run.status, 0) << run.out << run.err;
    ASSERT_EQ(run.hits.size(), 40U);
    for (const Json& hit : run.hits) {
        EXPECT_EQ(hit.value("freed", false), false) << hit;
        EXPECT_EQ(hit.at("block").at("size"), 56);
        EXPECT_THAT(functions_of({{"stack", hit.at("block").at("allocated_at")}}), Contains("swap_blocks"));
    }
    EXPECT_GT(calls_without_a_stop(run), 0);
}

TEST_P(HookedHeap, KnowsBlocksFromBeforeTheAttachAndLeavesNothing) {
    NEEDS_ATTACH();
    Process program(hooked({"from_before"}));
    program.ask("r");
    const auto own_mappings = [&] {
        std::vector<os::Mapping> all = os::mappings_of(program.pid());
        std::erase_if(
            all, [](const os::Mapping& each) { return each.path == "[heap]" || each.path == "[uprobes]"; });
        return all;
    };
    const std::vector<os::Mapping> before = own_mappings();
    const WatchRun run = attach(Words{"current->value", "--heap"} + at_once, program.pid(),
                                [&] { EXPECT_EQ(program.ask("g"), "done"); });
    EXPECT_EQ(run.column("freed"), "[true, true]"_json) << run.err;
    EXPECT_GT(calls_without_a_stop(run), 3000);
    EXPECT_EQ(own_mappings(), before);
}

TEST_F(Hooks, LeaveAProgramThatRunsOnAfterOurSigkill) {
    NEEDS_ATTACH();
    NEEDS_PERF();
    Process program(hooked({"on_request"}));
    program.ask("r");
    const std::size_t mappings = os::mappings_of(program.pid()).size();
    RunningWatch watch(Words{"item->value", "--at", "visit", "--at-if", "item->id == 7", "-p",
                             std::to_string(program.pid().value)} +
                       at_once);
    watch.await("start");
    EXPECT_EQ(program.ask("r"), "10000");
    ASSERT_GT(os::mappings_of(program.pid()).size(), mappings + 1) << "there is no trampoline";
    const Tid thread = os::main_thread(program.pid());
    const Tid tracer(std::stoi(os::status_field(thread, "TracerPid").value()));
    kill(os::process_of(tracer).value().value, SIGKILL);
    wait_for([&] { return os::status_field(thread, "TracerPid") == "0"; }, "the tracer's end");
    EXPECT_EQ(program.ask("r"), "15000");
}

// Leaving calls out

using CallEvent = arch::CallTag::Event;

/// Blocks at a few addresses, of sizes that make some of them overlap when the others are free.
std::vector<arch::CallEntry> random_calls(std::mt19937_64& random) {
    std::vector<arch::CallEntry> calls;
    std::map<Address, std::uint64_t> in_use;
    for (std::uint64_t ticks = 1, count = random() % 400; ticks <= count; ++ticks) {
        const Address pointer = 0x1000 + 16 * (random() % 12);
        const std::uint64_t size = random() % 40;
        const auto overlaps_it = [&](const auto& block) {
            return block.first < pointer + size && pointer < block.first + block.second;
        };
        const auto next = in_use.upper_bound(pointer);
        const bool has_room = next == in_use.end() || pointer + size <= next->first;
        if (in_use.contains(pointer) && size > in_use[pointer] && has_room && random() % 2 == 0) {
            in_use[pointer] = size;
            calls.push_back({ticks, pointer, size, {.event = CallEvent::measured}});
        } else if (in_use.erase(pointer) != 0) {
            calls.push_back({ticks, pointer, 0, {.event = CallEvent::released}});
        } else if (std::ranges::none_of(in_use, overlaps_it)) {
            in_use[pointer] = size;
            calls.push_back({ticks, pointer, size, {.event = CallEvent::allocated}});
        }
    }
    return calls;
}

/// What the table says of each byte in the end.
std::vector<std::array<std::uint64_t, 3>> outcome(std::span<const arch::CallEntry> calls,
                                                  std::span<const patch::CallSieve::Kept> kept) {
    heap::BlockTable table;
    for (std::uint64_t number = 0; const auto [index, left_out] : kept) {
        const auto& [ticks, pointer, size, tag] = calls[index];
        if (tag.event == CallEvent::allocated) {
            const heap::Block block{
                .number = number += left_out + 1, .bytes = {pointer, pointer + size}, .allocated = {{ticks}}};
            table.add(std::make_shared<const heap::Block>(block),
                      {pointer, pointer + std::max<std::uint64_t>(size, 1)});
        } else if (tag.event == CallEvent::measured) {
            table.add(table.at(pointer), {pointer, pointer + size});
        } else {
            heap::Block block = *table.at(pointer);
            block.freed = {ticks};
            table.replace(std::make_shared<const heap::Block>(block));
        }
    }
    std::vector<std::array<std::uint64_t, 3>> bytes;
    for (Address address = 0x1000; address < 0x1100; ++address) {
        const heap::BlockPointer block = table.at(address);
        bytes.push_back({block ? block->number : 0, block ? block->allocated->time_ns : 0,
                         block && block->freed ? block->freed->time_ns : 0});
    }
    return bytes;
}

TEST(CallSieve, LeavesOutOnlyWhatChangesNothingInTheEnd) {
    std::size_t given = 0, passed = 0;
    for (std::uint64_t seed = 1; seed <= 300; ++seed) {
        std::mt19937_64 random(seed);
        const std::vector<arch::CallEntry> calls = random_calls(random);
        std::vector<patch::CallSieve::Kept> all;
        for (std::uint32_t index = 0; index < calls.size(); ++index) all.push_back({index});
        patch::CallSieve sieve;
        const auto kept = sieve.sift(calls);
        ASSERT_EQ(outcome(calls, kept), outcome(calls, all)) << "seed " << seed;
        given += calls.size();
        passed += kept.size();
    }
    EXPECT_LT(2 * passed, given);
}

}  // namespace
}  // namespace trapline::testing
