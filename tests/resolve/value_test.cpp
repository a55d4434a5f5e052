// Values, apart from any instruction: their sources, forks, and changes that no trap explains.
#include "resolve/made_up.hpp"
#include "resolve/unseen.hpp"

namespace trapline::resolve {
namespace {

constexpr Range whole_word{data, data + 8};

KnownBytes word_of(std::uint64_t value) {
    KnownBytes bytes{whole_word};
    bytes.set(data, std::as_bytes(std::span(&value, 1)));
    return bytes;
}

bool holds(const KnownBytes& bytes, std::uint64_t value) {
    return bytes.known == 0xff && bytes.differences(word_of(value)) == 0;
}

static_assert(!std::is_copy_assignable_v<TrackedValue>, "only the tracker may replace a value");

TEST(Transitions, AValueFromTheRegistersBeatsOneFromMemory) {
    const arch::Effect store{.touched = whole_word, .after = {data, 0xff, {std::byte{5}}}};
    Transition transition;
    transition.start(word_of(1));
    transition.add({{whole_word}, &store, 9});
    EXPECT_TRUE(holds(transition.after(), 5));
    EXPECT_EQ(transition.trust(), Trust::certain);
}

TEST(Transitions, AValueThatWasReadLateIsDoubtful) {
    Transition transition;
    transition.start(word_of(1));
    transition.add({{whole_word}, nullptr, std::nullopt});
    EXPECT_EQ(transition.missing(), 0xffU);
    transition.complete_from(word_of(9));
    EXPECT_TRUE(holds(transition.after(), 9));
    EXPECT_EQ(transition.trust(), Trust::doubtful);
}

class Values : public MadeUpProcess {
protected:
    /// A write by an unknown instruction, whose trap came with the word.
    void write(WatchedRange& watched, Tid tid, std::uint64_t value) {
        memory.put(data, value);
        Transition transition;
        values.start(watched, transition, {data}, capture::Timing::after, now_ns);
        transition.add({{whole_word}, nullptr, value});
        ValueTracker::note_write(watched, transition, {tid, now_ns}, false);
        values.commit(watched, transition, process);
    }

    std::vector<std::string> look_and_confirm(const std::function<void()>& meanwhile = [] {}) {
        finder.look({&process, 1});
        meanwhile();
        finder.confirm({&process, 1});
        std::vector<std::string> changes;
        for (const Unseen& change : std::exchange(unseen_changes, {}))
            changes.push_back(change_of(change.old_value, change.new_value));
        return changes;
    }

    std::uint64_t traps = 0;
    std::uint64_t last_word = 0;
    UnseenFinder finder{
        settings, values, *this, {[this] { return traps; }, [this](Pid, Address) { return last_word; }}};
};

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST_F(Values, AreInheritedByAForkedChildAndThenItsOwn) {
    WatchedRange& parent = watch();
    write(parent, first_thread, 7);
    WatchedRange child = parent;
    ValueTracker::inherit(child);
    EXPECT_TRUE(holds(child.value.bytes(), 7));
    EXPECT_EQ(child.value.writes(), 0U);
    write(child, second_thread, 8);
    EXPECT_TRUE(holds(parent.value.bytes(), 7));
}

TEST_F(Values, InASharedMappingHaveOneHistoryAtAnyAddress) {
    const auto shared_at = [](Address address, std::uint64_t inode) {
        return std::vector<os::Mapping>{{.range = {address, address + 4096}, .shared = true, .inode = inode}};
    };
    WatchedRange& first = watch();
    values.note_mappings(ranges, shared_at(data, 7), false);
    WatchedRange child = first;
    ValueTracker::inherit(child);

    const auto elsewhere = std::make_shared<WatchedRange>(WatchedRange{.cover = Cover::registers});
    ValueTracker::track(*elsewhere, {2 * data, 2 * data + 8});
    RangeSet of_stranger;
    of_stranger.insert(elsewhere);
    values.note_mappings(of_stranger, shared_at(2 * data, 7), false);
    write(child, second_thread, 8);
    EXPECT_TRUE(holds(first.value.bytes(), 8));
    EXPECT_TRUE(holds(elsewhere->value.bytes(), 8));

    values.note_mappings(of_stranger, shared_at(2 * data, 9), true);
    write(first, first_thread, 3);
    EXPECT_TRUE(holds(child.value.bytes(), 3));
    EXPECT_FALSE(elsewhere->value.shares_history_with(first.value));
}

TEST_F(Values, ThatAFilterHasLeftBehindAreNotInherited) {
    WatchedRange child = watch();
    child.filtered = true;
    ValueTracker::inherit(child);
    EXPECT_EQ(child.value.bytes().known, 0U);
}

TEST_F(Values, AreForgottenByteByByte) {
    const WatchedRange& watched = watch();
    ValueTracker::forget(ranges, {data + 4, data + 100});
    EXPECT_EQ(watched.value.bytes().known, 0x0fU);
}

TEST_F(Values, ThatChangeWithNoTrapAreReportedOnce) {
    watch();
    EXPECT_THAT(look_and_confirm(), IsEmpty());
    memory.put(data, 3);
    EXPECT_THAT(look_and_confirm(), ElementsAre("0>3"));
    EXPECT_THAT(look_and_confirm(), IsEmpty());
}

TEST_F(Values, ThatAreOnlyAheadOfTheirTrapAreNotReported) {
    WatchedRange& watched = watch();
    memory.put(data, 3);
    EXPECT_THAT(look_and_confirm([&] { write(watched, first_thread, 4); }), IsEmpty());
    EXPECT_TRUE(holds(watched.value.bytes(), 4));
}

TEST_F(Values, OfAWatchThatHasEndedMeanwhileAreNotReported) {
    const WatchedRange& watched = watch();
    memory.put(data, 3);
    EXPECT_THAT(look_and_confirm([&] { ranges.erase(watched); }), IsEmpty());
}

TEST_F(Values, AreCorrectedInSilenceAfterRivalWrites) {
    WatchedRange& watched = watch();
    write(watched, first_thread, 1);
    now_ns += ms;
    write(watched, second_thread, 2);
    memory.put(data, 1);
    EXPECT_THAT(look_and_confirm(), IsEmpty());
    memory.put(data, 5);
    EXPECT_THAT(look_and_confirm(), ElementsAre("1>5"));
}

TEST_F(Values, AreCorrectedInSilenceAfterALateRead) {
    const WatchedRange& watched = watch();
    values.read_while_running(ranges, memory);
    memory.put(data, 1);
    EXPECT_THAT(look_and_confirm(), IsEmpty());
    EXPECT_TRUE(holds(watched.value.bytes(), 1));
}

TEST_F(Values, ThatAFilterHasSkippedAreNoUnseenChanges) {
    watch().filtered = true;
    traps = 1;
    memory.put(data, last_word = 6);
    EXPECT_THAT(look_and_confirm(), IsEmpty());
    memory.put(data, 7);
    EXPECT_THAT(look_and_confirm(), ElementsAre("6>7"));
}

}  // namespace
}  // namespace trapline::resolve
