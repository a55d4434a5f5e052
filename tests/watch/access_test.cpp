// Which accesses are reported, with which instruction and which values.
#include <fmt/format.h>

#include <map>
#include <set>

#include "os/proc.hpp"
#include "support/processor.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::StartsWith;

class Accesses : public OnEachEngine {
protected:
    static WatchRun play(const Words& specs, const std::string& scene) {
        return launch(specs, {build("watch_accesses.c"), scene});
    }

    /// That takes the vector registers, or the memory just after the store.
    static bool sees_vector_stores() { return engine() == "ptrace" || (engine() == "bpf" && on_x86); }
};
ON_EACH_ENGINE(Accesses);

TEST_P(Accesses, EveryWriteIsReportedEvenIfItChangesNothing) {
    const WatchRun run = launch({"stock"}, {build("watch_shop.c")});
    EXPECT_EQ(run.changes(), "[[40, 52], [52, 49], [49, 49]]"_json);
    EXPECT_THAT(run.culprits(), ElementsAre("adjust", "set_stock", "set_stock"));
    EXPECT_EQ(run.records.front(), run.start());
    EXPECT_EQ(run.records.back(), run.summary());
    EXPECT_EQ(run.start()["engine"], engine());
    EXPECT_EQ(run.summary()["hits"], 3);
    EXPECT_EQ(run.summary()["exact"], true);
    EXPECT_EQ(run.summary()["sites"][0]["function"], "set_stock");
    EXPECT_EQ(run.summary()["sites"][0]["net"], -3);
}

TEST_P(Accesses, AHitNamesTheInstructionThatMadeIt) {
    const std::string program = build("watch_shop.c", {"-no-pie", "-fcf-protection=none"});
    const Json hit = launch({"stock"}, {program}).hits.at(1);
    // arm64 takes one instruction to form the address.
    EXPECT_EQ(hit["ip"], fmt::format("{:#x}", address_of(program, "set_stock") + (on_x86 ? 0 : 4)));
    EXPECT_THAT(hit["instruction"].get<std::string>(),
                StartsWith(on_x86 ? "mov dword ptr [rip+" : "str w0, [x1"));
    EXPECT_EQ(hit["stack"][0]["line"], line_of("watch_shop.c", "set_stock"));
    EXPECT_EQ(hit["address"], fmt::format("{:#x}", address_of(program, "stock")));
    EXPECT_EQ(hit["size"], 4);
    EXPECT_EQ(hit["comm"], "watch_shop");
    EXPECT_EQ(hit["kernel"], false);
}

TEST_P(Accesses, EachSpellingOfAnAddressFindsIt) {
    const std::string program = build("watch_shop.c", {"-no-pie", "-fcf-protection=none"});
    const Address address = address_of(program, "stock");
    const Words specs{fmt::format("{}/4", address), fmt::format("{:#X}/2:w", address),
                      fmt::format("mem:{:#x}/4:w", address), "stock+0/1"};
    for (const std::string& spec : specs) {
        const WatchRun run = launch({spec}, {program});
        EXPECT_EQ(run.column("new"), "[52, 49, 49]"_json) << spec;
        EXPECT_EQ(run.hits.at(0)["watch"], spec);
    }
}

TEST_P(Accesses, ReadsAreToldFromWrites) {
    const WatchRun reads = launch({"stock:r"}, {build("watch_shop.c")});
    EXPECT_THAT(reads.culprits(), ElementsAre("adjust", "count_stock"));
    EXPECT_EQ(reads.column("new"), "[40, 49]"_json);
    EXPECT_EQ(launch({"stock:rw"}, {build("watch_shop.c")}).column("access"),
              R"(["read", "write", "write", "write", "read"])"_json);
}

TEST_P(Accesses, SeveralWatchesMayShareAnAddressOrBeOnCode) {
    const WatchRun run = launch({"stock:w", "stock:r", "restock:x"}, {build("watch_shop.c")});
    EXPECT_EQ(run.column("watch"),
              R"(["restock:x", "stock:r", "stock:w", "stock:w", "stock:w", "stock:r"])"_json);
    EXPECT_EQ(run.hits.at(0)["access"], "execute");
    EXPECT_THAT(functions_of(run.hits.at(0)), Contains("trade"));
}

TEST_P(Accesses, ValuesFollowTheirTypes) {
    EXPECT_EQ(play({"door", "lit", "level", "cursor"}, "typed").changes(),
              R"([["closed", "ajar"], [false, true], [0, -3], ["0x0", "0xbeef0"]])"_json);
}

TEST_P(Accesses, AFloatingPointValueIsKnownWhereTheEngineCanKnowIt) {
    const WatchRun run = play({"ratio"}, "typed");
    ASSERT_EQ(run.hits.size(), 1);
    const Json& hit = run.hits[0];
    EXPECT_EQ(hit["old"], 0.0);
    if (!sees_vector_stores() && hit["new"].is_null()) return;
    EXPECT_TRUE(hit["new"].is_number_float()) << hit;
    EXPECT_EQ(hit["new"], 0.25);
    EXPECT_FALSE(sees_vector_stores() && hit.contains("approximate")) << hit;
}

TEST_P(Accesses, CxxNamesAreQualified) {
    const WatchRun run = launch({"depot::Gate::passed"}, {build("watch_scoped.cpp")});
    EXPECT_EQ(run.changes(), "[[0, 6]]"_json);
    EXPECT_THAT(run.culprits(), ElementsAre(StartsWith("depot::Gate::admit")));
}

TEST_P(Accesses, OfTwoCopiesOfASymbolTheOneInUseIsWatched) {
    const WatchRun run = launch({"optind", "--changes"}, {"ls", "-d", "-i", "/"});
    EXPECT_THAT(run.column("new"), Contains(3));
    EXPECT_EQ(run.status, 0);
}

TEST_P(Accesses, EachThreadsOwnValueIsReportedInARace) {
    const WatchRun run = launch({"last_id"}, {build("watch_family.c"), "race"});
    std::map<int, std::vector<int>> by_thread;
    for (const Json& hit : run.hits) by_thread[hit["tid"]].push_back(hit["new"]);
    ASSERT_EQ(by_thread.size(), 3);
    for (const auto& [tid, values] : by_thread) {
        ASSERT_EQ(values.size(), 300);
        for (int i = 0; i < 300; ++i) ASSERT_EQ(values[i], values[0] / 1000 * 1000 + i);
    }
}

TEST_P(Accesses, FetchAndAddGivesBothValuesInARace) {
    NEEDS_HARDWARE(on_x86 || engine() == "ptrace", "traps that come after the instruction");
    std::set<int> olds;
    for (const Json& hit : launch({"serial"}, {build("watch_family.c"), "race"}).hits) {
        olds.insert(hit["old"].get<int>());
        ASSERT_EQ(hit["new"], hit["old"].get<int>() + 1);
        ASSERT_EQ(hit["access"], "read-write");
    }
    EXPECT_EQ(olds.size(), 900);
}

TEST_P(Accesses, ConstructorsAndChildrenAreWatchedUntilTheyExec) {
    // Without PIE the variable is at the same address after the exec, where the constructor writes it again.
    const WatchRun run = launch({"phase"}, {build("watch_family.c", {"-no-pie"}), "fork"});
    ASSERT_EQ(run.changes(), "[[0, 1], [1, 20], [20, 21], [1, 2]]"_json);
    EXPECT_EQ(run.culprits()[0], "before_main");
    EXPECT_EQ(run.hits[0]["pid"], run.hits[3]["pid"]);
    EXPECT_NE(run.hits[0]["pid"], run.hits[1]["pid"]);
    EXPECT_EQ(run.status, 0);
}

TEST_P(Accesses, AStringInstructionIsOneHit) {
    NEEDS_X86("string instructions");
    EXPECT_EQ(play({"slab+8192/4"}, "repeat").culprits(), Words(3, "fill"));
    const std::string program = build("watch_accesses.c", {"-no-pie"});
    const WatchRun run =
        launch({fmt::format("{}/4", address_of(program, "slab") + 8192)}, {program, "repeat"});
    EXPECT_EQ(run.changes(), Json({{0, 0x22222222}, {0x22222222, 0x33333333}, {0x33333333, 0x33333333}}));
}

TEST_P(Accesses, AStoreAcrossSeveralRegistersIsOneHit) {
    const std::string program = build("watch_accesses.c", {"-no-pie"});
    const WatchRun run =
        launch({fmt::format("{}/8", address_of(program, "slab") + 5)}, {program, "straddle"});
    EXPECT_EQ(run.changes(), Json({{0, 0x0807060504030201}, {0x0807060504030201, 0x07060504030201}}));
    EXPECT_THAT(run.culprits(), ElementsAre("store_unaligned", "straddle"));
}

TEST_P(Accesses, AVectorStoreCoversAField) {
    const std::string program = build("watch_accesses.c", {"-no-pie"});
    const WatchRun run = launch({fmt::format("{}/4", address_of(program, "slab") + 8)}, {program, "vectors"});
    ASSERT_EQ(run.hits.size(), 2);
    EXPECT_THAT(functions_of(run.hits[0]), Contains("store_vector"));
    EXPECT_TRUE(!sees_vector_stores() ? may_have_stored(run.hits[0], 33) : run.hits[0]["new"] == 33)
        << run.hits[0];
    EXPECT_EQ(run.hits[1]["new"], 0);
    EXPECT_FALSE(run.hits[1].contains("approximate"));
}

TEST_P(Accesses, CallsJumpsAndPushesThroughMemoryAreBlamed) {
    NEEDS_X86("jumps through memory");
    const WatchRun run = play({"handler:r"}, "transfers");
    ASSERT_THAT(run.culprits(), ElementsAre("call_handler", "jump_to_handler", "push_handler"));
    EXPECT_EQ(run.hits[0]["stack"][0]["line"], line_of("watch_accesses.c", "call_handler"));
    for (const Json& hit : run.hits) EXPECT_EQ(functions_of(hit).at(1), "transfers");
}

TEST_P(Accesses, ACallWritesAReturnAddressAndAReturnReadsIt) {
    NEEDS_X86("calls that push");
    const std::string program = build("watch_accesses.c", {"-no-pie"});
    const WatchRun run =
        launch({fmt::format("{}/8:rw", address_of(program, "slab") + 8184)}, {program, "return-address"});
    ASSERT_THAT(run.culprits(), ElementsAre("call_on_slab", "do_nothing"));
    EXPECT_EQ(run.column("access"), R"(["write", "read"])"_json);
    EXPECT_EQ(run.hits[1]["instruction"], "ret");
    EXPECT_EQ(run.hits[0]["new"], run.hits[1]["new"]);
}

TEST_P(Accesses, ASystemCallsWriteIsReportedOrSaidToBeUnseen) {
    const WatchRun run = play({"word"}, "receive");
    if (engine() == "bpf" && arch::traps_in_syscalls) {
        EXPECT_EQ(run.start()["sees_kernel"], true);
        EXPECT_EQ(run.changes(), "[[0, 7007]]"_json);
        EXPECT_TRUE(run.hits.at(0)["instruction"].is_string());
    }
    if (run.start()["sees_kernel"] == false) {
        EXPECT_EQ(run.hits.size(), 0);
        return;
    }
    ASSERT_EQ(run.hits.size(), 1);
    EXPECT_EQ(run.hits.back()["kernel"], true);
    EXPECT_TRUE(may_have_stored(run.hits.back(), 7007));
    EXPECT_THAT(functions_of(run.hits.back()), Contains("receive"));
}

TEST_P(Accesses, CodeMadeAtRunTimeIsDecodedAndNamed) {
    RunningWatch watch(on_engine({"word"}) + Words{"--", build("watch_accesses.c"), "generated"});
    watch.await("hit");
    const WatchRun run = watch.finish();
    EXPECT_EQ(run.changes(), "[[0, 61]]"_json);
    EXPECT_THAT(run.culprits(), ElementsAre("generated_store"));
    EXPECT_EQ(run.hits.at(0)["instruction"], on_x86 ? "mov qword ptr [rdi], rsi" : "str x1, [x0]");
}

TEST_P(Accesses, AChangeWithNoHitIsReportedSoonOrOnLeaving) {
    const std::string program = build("watch_accesses.c", {"-no-pie"});
    RunningWatch watch(on_engine({fmt::format("{}/8", address_of(program, "shared_page"))}) +
                       Words{"--", program, "alias"});
    watch.process().answer();
    watch.process().ask("x");
    watch.await("unseen");
    EXPECT_EQ(watch.finish().only("unseen")["new"], 1);

    Process target({program, "alias"});
    target.answer();
    const WatchRun run = attach({"shared_page[0]"}, target.pid(), [&] { target.ask("x"); });
    EXPECT_EQ(run.only("unseen")["old"], 0);
    EXPECT_EQ(run.only("unseen")["new"], 1);
    EXPECT_EQ(run.hits.size(), 0);
}

// ptrace waits for the reader, and the rings of perf may be small.
TEST(BpfHits, AreKeptForAReaderThatBeginsAfterTheProgramHasEnded) {
    NEEDS_ENGINE("bpf");
    Process watch({trapline_command(), "watch", "last_id", "--format", "json", "-o", "-", "--",
                   build("watch_family.c"), "flood", "25000"});
    const Pid program = Json::parse(watch.answer())["pids"][0].get<int>();
    wait_for([&] { return !os::live_thread_of(program); }, "the program's end");
    const std::string out = watch.finish().out;
    const Json summary = Json::parse(out.substr(out.rfind(R"({"type":"summary")")));
    EXPECT_EQ(summary["hits"], 25000);
    EXPECT_EQ(summary["lost"], 0);
}

/// The last descendant of the command, when that starts no program.
Pid helper_of(Pid command) {
    const std::string children =
        os::read_file(os::proc_path(command.value, fmt::format("task/{}/children", command.value)))
            .value_or("");
    return children.empty() ? command : helper_of(std::stoi(children));
}

/// Has the program make so many stores, from deep stacks, while trapline's helper process is stopped.
WatchRun flood_unread(const Words& options, int count) {
    Process program({build("timed_stores.c", {"-pthread"}), std::to_string(count), "stacks=50", "pause"});
    program.answer();
    RunningWatch watch(Words{"total", "--engine", "bpf", "-p", std::to_string(program.pid().value)} +
                       options);
    watch.await("start");
    const Pid helper = helper_of(watch.process().pid());
    kill(helper.value, SIGSTOP);
    program.close_input();
    program.answer();
    kill(helper.value, SIGCONT);
    program.finish();
    return watch.finish();
}

TEST(BpfHits, AreCountedByInstructionWhenTheRingIsFull) {
    NEEDS_ENGINE("bpf");
    const WatchRun run = flood_unread({"--summary-only"}, 20'000);
    EXPECT_EQ(run.summary()["hits"], 20'000);
    EXPECT_EQ(run.summary()["lost"], 0);
    EXPECT_EQ(run.summary()["gap_codes"], Json{"hits-counted-only"});
    ASSERT_EQ(run.summary()["sites"].size(), 1);
    const Json& site = run.summary()["sites"][0];
    EXPECT_EQ(site["function"], "store_along");
    EXPECT_EQ(site["count"], 20'000);
    EXPECT_EQ(site["net"], nullptr);
    EXPECT_THAT(run.all("unseen"), ::testing::IsEmpty());
}

TEST(BpfHits, AreLostRatherThanCountedIfAFilterNeedsTheirDetails) {
    NEEDS_ENGINE("bpf");
    const WatchRun run = flood_unread({"--summary-only", "--not-from", "absent"}, 20'000);
    EXPECT_GT(run.summary()["lost"], 0);
    EXPECT_EQ(run.summary()["hits"].get<int>() + run.summary()["lost"].get<int>(), 20'000);
}

// The summary takes several messages from the helper, and several writes.
TEST_P(Accesses, EachOfManyDeepStacksIsASiteOfItsOwn) {
    const WatchRun run = launch({"total", "--summary-only", "--by", "stack"},
                                {build("timed_stores.c", {"-pthread"}), "300", "stacks=300"});
    std::set<std::string> stacks;
    for (const Json& site : run.summary()["sites"]) {
        ASSERT_EQ(site["count"], 1);
        ASSERT_THAT(functions_of(site), Contains("main"));
        stacks.insert(site["stack"].dump());
    }
    EXPECT_EQ(stacks.size() + run.summary()["lost"].get<std::size_t>(), 300);
}

// No ring outlasts a host that takes the reader's processor away. The benchmark `loss` bounds how often it
// does.
TEST_P(Accesses, EachStoreOfATightLoopIsAHitOrCountedAsLost) {
    // Each hit stops the program under ptrace, where there is no ring to overflow.
    const int count = engine() == "ptrace" ? 2000 : 100'000;
    const WatchRun run =
        launch({"last_id", "--summary-only"}, {build("watch_family.c"), "flood", std::to_string(count)});
    const int lost = run.summary()["lost"];
    EXPECT_EQ(run.summary()["hits"], count - lost);
    const bool has_every_detail = lost == 0 && run.summary()["gap_codes"] != Json{"hits-counted-only"};
    EXPECT_EQ(run.summary()["exact"], has_every_detail);
    EXPECT_TRUE(has_every_detail || engine() != "ptrace") << lost;
    const int from_second_site = run.summary()["sites"].at(1)["count"];
    EXPECT_LE(from_second_site, count / 10);
    EXPECT_GE(from_second_site, count / 10 - lost);
    EXPECT_EQ(run.hits.size(), 0);
}

}  // namespace
}  // namespace trapline::testing
