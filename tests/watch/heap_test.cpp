// --heap and --allocator, and what a crash tells.
#include <map>

#include "os/descriptor.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;

const Words first_item{"((struct item *)$return)->value", "--at", "keep:return", "--heap"};
const Words plain_story{"allocated", "use", "freed", "stray freed", "allocated", "use", "freed"};

const std::map<std::string, Words> allocator_flags{
    {"glibc", {}},
    {"static", {"-static"}},
    {"jemalloc", {"-Wl,--no-as-needed", "-l:libjemalloc.so.2"}},
    {"tcmalloc", {"-Wl,--no-as-needed", "-l:libtcmalloc_minimal.so.4"}},
};

std::string heap_scenes(const Words& flags = {}) {
    return build("heap_scenes.c", Words{"-pthread"} + flags);
}

/// The changes of blocks and the hits, in order. Hits that are on no block are left out.
Words story_of(const WatchRun& run) {
    Words story;
    for (const Json& record : run.records) {
        if (record["type"] == "block") story.push_back(record["event"]);
        if (record["type"] == "hit" && record.contains("block"))
            story.push_back(functions_of(record).front() + (record.contains("freed") ? " freed" : ""));
    }
    return story;
}

class Heap : public OnEachEngine {};
ON_EACH_ENGINE(Heap);

TEST_P(Heap, TellsTheLifeOfEachBlockAmongTheHits) {
    const WatchRun run = launch(first_item, {heap_scenes()});
    ASSERT_EQ(story_of(run), plain_story);
    const auto blocks = run.all("block");
    EXPECT_EQ(blocks[0]["size"], 40);
    EXPECT_THAT(functions_of(blocks[1]), Contains("drop"));
    EXPECT_EQ(run.hits[1]["block"]["freed_at"], blocks[1]["stack"]);
    EXPECT_EQ(run.summary()["exact"], true);
    // The same line has written to two tenants.
    EXPECT_EQ(run.summary()["sites"].size(), 3);
}

class Allocator : public ::testing::TestWithParam<std::string> {
protected:
    void SetUp() override {
        const Words& flags = allocator_flags.at(GetParam());
        if (flags.size() != 2) return;
        const std::string library = flags.back().substr(3);
        NEEDS(run({"gcc", "-print-file-name=" + library}).out.starts_with('/'), "the library " << library);
    }
};

TEST_P(Allocator, IsFollowedThroughNewAndDelete) {
    const WatchRun run = watch_launched({"item->value", "--at", "keep", "--heap"},
                                        {build("heap_objects.cpp", allocator_flags.at(GetParam()))});
    EXPECT_EQ(story_of(run), (Words{"allocated", "freed", "stray freed", "allocated", "main"}));
}

TEST_P(Allocator, BlamesNeitherItselfNorACorrectProgram) {
    const WatchRun run =
        watch_launched({"*(struct item *)$return", "--at", "keep:return", "--at-every", "--heap"},
                       {heap_scenes(allocator_flags.at(GetParam())), "threads"});
    EXPECT_EQ(std::ranges::count(story_of(run), "use"), 151);
    EXPECT_THAT(run.column("freed"), Each(nullptr));
}

TEST_P(Allocator, FreesABlockFromBeforeTheAttach) {
    NEEDS_ATTACH();
    Process target({heap_scenes(allocator_flags.at(GetParam())), "attach"});
    target.answer();
    const WatchRun run =
        watch_attached({"current->value", "--heap"}, target.pid(), [&] { target.ask("\n"); });
    EXPECT_EQ(story_of(run), Words(plain_story.begin() + 2, plain_story.end()));
    EXPECT_EQ(run.summary()["exact"], true);
    target.send("\n");
    EXPECT_EQ(target.finish().status, 0);
}

INSTANTIATE_TEST_SUITE_P(, Allocator, ::testing::Values("glibc", "static", "jemalloc", "tcmalloc"),
                         [](const auto& each) { return each.param; });

TEST(Blocks, AreMovedByRealloc) {
    const WatchRun run = watch_launched(first_item, {heap_scenes(), "realloc"});
    ASSERT_EQ(story_of(run), (Words{"allocated", "use", "moved", "stray freed"}));
    EXPECT_TRUE(run.all("block")[1].contains("moved_to"));
}

TEST(Blocks, AForkHasItsOwn) {
    EXPECT_EQ(story_of(watch_launched(first_item, {heap_scenes(), "fork"})),
              (Words{"allocated", "use", "freed", "stray freed", "use"}));
}

TEST(Blocks, MemoryThatIsMappedAnewIsNotFreed) {
    const WatchRun run = watch_launched(first_item + Words{"--at-every"}, {heap_scenes(), "unmapped"});
    EXPECT_EQ(run.column("new"), "[1, 2]"_json);
    EXPECT_THAT(run.column("freed"), Each(nullptr));
}

TEST(Blocks, OfAPoolAreFollowedWithOrWithoutItsDebugInformation) {
    for (const auto& [flag, spec] :
         {std::pair("-g", first_item[0]), std::pair("-g0", std::string("((long *)$return)[4]"))})
        EXPECT_EQ(story_of(watch_launched({spec, "--at", "keep:return", "--allocator", "pool_get,pool_put"},
                                          {heap_scenes({flag}), "pool"})),
                  (Words{"allocated", "use", "freed", "allocated", "use", "freed", "stray freed"}))
            << flag;
}

TEST(Blocks, AreKeptWithTheLastHits) {
    EXPECT_EQ(story_of(watch_launched(first_item + Words{"--last", "2"}, {heap_scenes()})),
              (Words{"stray freed", "allocated", "use", "freed"}));
}

TEST(Blocks, AreTheSameInAReplay) {
    const Scratch scratch;
    run(Words{trapline_command(), "watch"} + first_item +
        Words{"-o", scratch / "live", "-o", scratch / "live.jsonl", "--", heap_scenes()});
    const std::string live = os::read_file(scratch / "live").value();
    EXPECT_THAT(live, HasSubstr("AFTER FREE"));
    EXPECT_THAT(live, HasSubstr("1 after a free"));
    EXPECT_EQ(run({trapline_command(), "report", scratch / "live.jsonl"}).out, live);
    EXPECT_THAT(run({trapline_command(), "report", scratch / "live.jsonl", "--format", "html"}).out,
                HasSubstr("\"freedAt\":"));
}

TEST(Blocks, WhatCannotBeFollowedIsSaid) {
    const auto refusal = [](const std::string& pool) {
        return run({trapline_command(), "watch", "current", "--allocator", pool, "--", heap_scenes()}).err;
    };
    EXPECT_THAT(refusal("pool_get"), HasSubstr("is not two functions"));
    EXPECT_THAT(refusal("pool_get,pool_putt"), HasSubstr("did you mean"));
    const WatchRun stripped = watch_launched({"0x400000", "--heap"}, {heap_scenes({"-static", "-s"})});
    EXPECT_EQ(stripped.summary()["gap_codes"], Json::array({"no-allocator"}));
}

TEST(Crashes, HaveTheirInstructionRegistersAndAddress) {
    NEEDS_X86("addresses that are not canonical");
    for (const auto& [scene, address, instruction] :
         {std::tuple("wild", "0x4141414141414120", "mov"),
          std::tuple("wild_call", "0x4242424242424242", "call")}) {
        const Json crash = watch_launched({"current", "--last", "1"}, {heap_scenes(), scene}).only("crash");
        EXPECT_EQ(crash["address"], address);
        EXPECT_THAT(crash["instruction"].get<std::string>(), ::testing::StartsWith(instruction));
        EXPECT_EQ(crash["registers"]["rip"], crash["stack"][0]["address"]);
    }
}

}  // namespace
}  // namespace trapline::testing
