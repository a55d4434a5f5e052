// From made-up accesses, by real x86 instructions, to hits.
#include "resolve/hit_builder.hpp"

#include "resolve/made_up.hpp"
#include "resolve/raw_traps.hpp"

namespace trapline::resolve {
namespace {

using select::Verdict;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// The only instruction of a function. Each but the last has its address in rdi.
struct Code {
    Address address = 0;
    std::vector<std::uint8_t> bytes;

    Address end() const { return address + bytes.size(); }
};
const Code store_rax{0x1000, {0x48, 0x89, 0x07}};
const Code load_rax{0x1100, {0x48, 0x8b, 0x07}};
const Code increment{0x1200, {0x48, 0xff, 0x07}};
const Code store_8_of_xmm0{0x1300, {0xf2, 0x0f, 0x11, 0x07}};
const Code store_16_of_xmm0{0x1400, {0x0f, 0x11, 0x07}};
const Code rep_stosq{0x1500, {0xf3, 0x48, 0xab}};
const Code store_al{0x1700, {0x88, 0x07}};
const Code enter_kernel{0x1600, {0x0f, 0x05}};

// DWARF's numbers.
constexpr int rax = 0;
constexpr int rcx = 2;
constexpr int rdi = 5;

struct Trap {
    Tid tid = first_thread;
    std::uint64_t rax = 0;
    Address slot = data;
    std::optional<std::uint64_t> word;  ///< If the engine reads memory.
    bool stopped = false;
};

class Hits : public MadeUpProcess {
protected:
    Hits() {
        for (const Code& code : {store_rax, load_rax, increment, store_8_of_xmm0, store_16_of_xmm0, rep_stosq,
                                 store_al, enter_kernel}) {
            memory.put(code.address, std::vector<std::byte>(0x100, std::byte{0x90}));
            memory.put(code.address, std::as_bytes(std::span(code.bytes)));
        }
    }

    capture::Event event_of(const Code& code, const Trap& trap) const {
        capture::MemoryAccess record{.where = capture::FiredSlot{trap.slot, trap.word},
                                     .stopped = trap.stopped,
                                     .reads_memory = trap.word.has_value()};
        record.registers.set_ip(code.end());
        record.registers.set_sp(0x7000'0000);
        record.registers.general[rax] = trap.rax;
        record.registers.general[rdi] = data;
        return {now_ns, process.pid, trap.tid, record};
    }

    void give(const Code& code, const Trap& trap = {}) { builder.on_access(process, event_of(code, trap)); }

    /// `inc` leaves flags that fit a result of 1, 2 or 4: not zero, not negative, of odd parity.
    void give_increment(Tid tid, std::optional<std::uint64_t> word = {}, bool stopped = false) {
        give(increment, {.tid = tid, .word = word, .stopped = stopped});
    }

    /// The trap after `done` of the `count` elements of a `rep stosq`.
    void give_element(std::uint64_t done, std::uint64_t count, std::uint64_t value) {
        capture::Event event = event_of(rep_stosq, {.rax = value, .slot = data + 8 * (done - 1)});
        arch::Registers& registers = std::get<capture::MemoryAccess>(event.what).registers;
        registers.general[rdi] = data + 8 * done;
        registers.general[rcx] = count - done;
        if (done != count) registers.set_ip(rep_stosq.address);
        builder.on_access(process, event);
    }

    /// What page protection gives for a write of `value` to the word at `address`, which held 0.
    void give_touched(const Code& code, Address address, std::uint64_t value,
                      capture::TouchedRanges how = {}) {
        const std::array<std::byte, 8> before{};
        const capture::TouchedRange touched{{address, address + 8}, Access::write, before};
        how.ranges = {&touched, 1};
        memory.put(address, value);
        capture::MemoryAccess record{
            .where = how, .timing = capture::Timing::registers_before, .stopped = true};
        record.registers.set_ip(code.address);
        builder.on_access(process, {now_ns, process.pid, first_thread, record});
    }

    void pass(std::uint64_t span_ns) { builder.advance(now_ns += span_ns); }

    /// Of the hits so far; "~" marks an approximate one.
    std::vector<std::string> changes() const {
        std::vector<std::string> all;
        for (const Hit& hit : hits)
            all.push_back(change_of(hit.old_value, hit.new_value) + (hit.approximate ? "~" : ""));
        return all;
    }

    std::vector<std::string> unseen_so_far() const {
        std::vector<std::string> all;
        all.reserve(unseen_changes.size());
        for (const Unseen& change : unseen_changes)
            all.push_back(change_of(change.old_value, change.new_value));
        return all;
    }

    std::vector<std::string> all_changes() {
        builder.flush();
        return changes();
    }

    void set_condition(std::string_view text) {
        settings.has_condition = true;
        expressions.condition.emplace(expr::parse_expression(text));
    }

    stacks::StackService stacks;
    HitBuilder builder{settings, values, stacks, *this};
};

TEST_F(Hits, OfAStoreNameItsInstructionAndNeedNotWait) {
    watch();
    give(store_rax, {.rax = 5});
    give(store_rax, {.rax = 6});
    ASSERT_THAT(changes(), ElementsAre("0>5", "5>6"));
    EXPECT_EQ(hits[0].ip, store_rax.address);
    EXPECT_THAT(hits[0].instruction, ::testing::StartsWith("mov"));
    EXPECT_EQ(hits[0].comm, "worker");
    EXPECT_EQ(hits[0].watch, "x");
}

TEST_F(Hits, UnderAWatchOfReadsLeaveOutWritesButLearnFromThem) {
    watch(8, Access::read);
    give(store_8_of_xmm0, {.word = 5});
    give(load_rax, {.rax = 5});
    EXPECT_THAT(all_changes(), ElementsAre("5>5"));
    EXPECT_EQ(hits.at(0).access, Access::read);
}

TEST_F(Hits, AreKeptIfTheThreadWasStoppedOrTheRunIsEnding) {
    watch();
    give(store_rax);
    give(store_rax, {.stopped = true});
    builder.keep_all();
    give(store_rax);
    EXPECT_THAT(kept, ElementsAre(false, true, true));
}

TEST_F(Hits, OfOneInstructionOnTwoSlotsAreOne) {
    watch(16);
    give(store_16_of_xmm0, {.word = 1});
    EXPECT_THAT(hits, IsEmpty());
    give(store_16_of_xmm0, {.slot = data + 8, .word = 2});
    ASSERT_EQ(hits.size(), 1U);
    EXPECT_EQ(hits[0].size, 16U);
    EXPECT_EQ(
        hits[0].new_value,
        expr::value_of({{data, data + 16}},
                       std::as_bytes(std::span<const std::uint64_t>(std::array<std::uint64_t, 2>{1, 2}))));
    EXPECT_FALSE(hits[0].approximate);
}

TEST_F(Hits, OfTwoExecutionsWithTheSameRegistersStayApart) {
    watch(16);
    for (int round = 0; round < 2; ++round) {
        give(store_16_of_xmm0, {.word = 1});
        give(store_16_of_xmm0, {.slot = data + 8, .word = 2});
    }
    EXPECT_EQ(all_changes().size(), 2U);
}

TEST_F(Hits, WaitTenMillisecondsForTheTrapOfAnotherSlot) {
    watch(16);
    give(store_16_of_xmm0, {.word = 1});
    pass(9 * ms);
    EXPECT_THAT(hits, IsEmpty());
    pass(ms);
    EXPECT_EQ(hits.size(), 1U);
}

TEST_F(Hits, OfAStringInstructionAreOneHoweverLongItIsPreempted) {
    watch(24);
    give_element(1, 3, 9);
    builder.close_finished_hits();
    pass(999 * ms);
    give_element(2, 3, 9);
    builder.close_finished_hits();
    EXPECT_THAT(hits, IsEmpty());
    give_element(3, 3, 9);
    builder.close_finished_hits();
    ASSERT_EQ(hits.size(), 1U);
    EXPECT_EQ(hits[0].size, 24U);
    EXPECT_EQ(hits[0].ip, rep_stosq.address);
    EXPECT_FALSE(hits[0].approximate);
    give_element(1, 3, 9);
    pass(1000 * ms);
    EXPECT_EQ(hits.size(), 2U) << "one that never goes on is given up after a second";
}

TEST_F(Hits, OfOneThreadThatComputeTheirValueAreExactAtOnce) {
    watch();
    give_increment(first_thread);
    give_increment(first_thread);
    EXPECT_THAT(changes(), ElementsAre("0>1", "1>2"));
}

TEST_F(Hits, ThatComputeTheirValueWaitFiftyMillisecondsForARival) {
    watch();
    process.has_other_threads = true;
    give_increment(first_thread);
    pass(49 * ms);
    EXPECT_THAT(hits, IsEmpty());
    pass(ms);
    EXPECT_THAT(changes(), ElementsAre("0>1"));
}

TEST_F(Hits, DoNotWaitIfTheThreadIsToStayStopped) {
    watch();
    process.has_other_threads = settings.without_delay = true;
    give_increment(first_thread);
    EXPECT_THAT(changes(), ElementsAre("0>1"));
}

TEST_F(Hits, OfRivalsWithinAMillisecondAreApproximate) {
    watch();
    process.has_other_threads = true;
    give_increment(first_thread);
    pass(ms - 1);
    give_increment(second_thread);
    EXPECT_THAT(all_changes(), ElementsAre("0>1~", "1>2~"));
}

TEST_F(Hits, OfRivalsAMillisecondApartAreExact) {
    watch();
    process.has_other_threads = true;
    give_increment(first_thread);
    pass(ms);
    give_increment(second_thread);
    EXPECT_THAT(all_changes(), ElementsAre("0>1", "1>2"));
}

TEST_F(Hits, OfRivalsThatAreReadAtTheTrapAreExactUntilTwoShowTheSameValue) {
    watch();
    process.has_other_threads = true;
    give(store_8_of_xmm0, {.word = 1});
    give(store_8_of_xmm0, {.tid = second_thread, .word = 2});
    pass(50 * ms);
    give(store_8_of_xmm0, {.word = 3});
    give(store_8_of_xmm0, {.tid = second_thread, .word = 5});
    give(store_8_of_xmm0, {.word = 5});
    pass(50 * ms);
    give(store_8_of_xmm0, {.tid = second_thread, .word = 5});
    EXPECT_THAT(all_changes(), ElementsAre("0>1", "1>2", "2>3~", "3>5~", "5>5~", "5>5"));
}

TEST_F(Hits, OfRivalsThatAreReadAtTheTrapAreApproximateOnceAStoreIsFoundOverwritten) {
    watch();
    process.has_other_threads = true;
    give(store_8_of_xmm0, {.word = 7, .stopped = true});
    pass(20 * ms);
    give(store_rax, {.tid = second_thread, .rax = 2, .word = 7, .stopped = true});
    EXPECT_THAT(all_changes(), ElementsAre("0>7~", "7>2"));
}

TEST_F(Hits, OfRivalsAreExactWhereMemoryConfirmsTheComputedValue) {
    watch();
    process.has_other_threads = true;
    give_increment(first_thread, 1);
    give_increment(second_thread, 2);
    EXPECT_THAT(all_changes(), ElementsAre("0>1", "1>2"));
}

TEST_F(Hits, OfRivalsAreApproximateOnceMemoryContradictsOne) {
    watch();
    process.has_other_threads = true;
    give_increment(first_thread, 1);
    pass(20 * ms);
    give_increment(second_thread, 4);
    EXPECT_THAT(all_changes(), ElementsAre("0>1~", "3>4~"));
}

TEST_F(Hits, ThatComputeTheirValueAreApproximateIfAThreadIsNotWatched) {
    watch();
    process.has_unwatched_threads = true;
    give_increment(first_thread);
    give(store_rax, {.rax = 7});
    EXPECT_THAT(all_changes(), ElementsAre("0>1~", "?>7"));
}

TEST_F(Hits, AfterAnUnseenWriteTakeTheirOldValueFromTheResult) {
    watch();
    give_increment(first_thread, 4);
    EXPECT_THAT(changes(), ElementsAre("3>4"));
    EXPECT_THAT(unseen_so_far(), ElementsAre("0>3"));
}

TEST_F(Hits, OfANarrowStoreTakeTheOtherBytesFromMemory) {
    watch();
    give(store_al, {.rax = 1, .word = 0x201});
    give(store_al, {.rax = 2, .word = 0x202});
    EXPECT_THAT(changes(), ElementsAre("?>513", "513>514"));
    EXPECT_THAT(unseen_so_far(), ElementsAre("0>?"));
}

TEST_F(Hits, ThatFindARivalsWriteAheadOfItsTrapLeaveItItsOldValue) {
    watch();
    process.has_other_threads = true;
    give(store_al, {.rax = 1, .word = 0x201});
    give(store_rax, {.tid = second_thread, .rax = 0x201, .word = 0x201});
    EXPECT_THAT(all_changes(), ElementsAre("?>513~", "1>513"));
    EXPECT_THAT(unseen_so_far(), IsEmpty());
}

TEST_F(Hits, ThatRestOnTheLastValueSeenWaitForMemoryToConfirmThem) {
    watch();
    process.sees_kernel = false;
    memory.put(data, 2);
    give_increment(first_thread);
    give_increment(first_thread);
    EXPECT_THAT(hits, IsEmpty());
    pass(ms);
    EXPECT_THAT(changes(), ElementsAre("0>1", "1>2"));
}

TEST_F(Hits, ThatRestOnTheLastValueSeenAreApproximateIfMemoryDiffers) {
    watch();
    process.sees_kernel = false;
    memory.put(data, 0x301);
    give(store_al, {.rax = 1});
    pass(ms);
    EXPECT_THAT(changes(), ElementsAre("0>1~"));
}

TEST_F(Hits, ThatRestOnTheLastValueSeenAreNotConfirmedPastAStore) {
    watch();
    process.sees_kernel = false;
    memory.put(data, 1);
    give_increment(first_thread);
    give(store_rax, {.rax = 1});
    pass(ms);
    EXPECT_THAT(changes(), ElementsAre("0>1~", "?>1"));
}

TEST_F(Hits, OfAStringInstructionThatHasEndedWaitNoLongerThanOthers) {
    watch(24);
    give_element(1, 1, 9);
    pass(10 * ms);
    EXPECT_EQ(hits.size(), 1U);
}

TEST_F(Hits, WhoseValueIsReadLateAreApproximate) {
    watch();
    memory.put(data, 5);
    give(store_8_of_xmm0);
    pass(ms);
    give(store_rax, {.rax = 6});
    EXPECT_THAT(changes(), ElementsAre("0>5~", "5>6"));
}

TEST_F(Hits, LoseAValueThatWasReadAfterTheNextWrite) {
    watch();
    const capture::Event first = event_of(store_8_of_xmm0, {});
    now_ns += ms;
    const capture::Event second = event_of(store_rax, {.rax = 6});
    now_ns += 5 * ms;
    memory.put(data, 6);
    builder.on_access(process, first);
    builder.on_access(process, second);
    builder.flush();
    ASSERT_EQ(hits.size(), 2U);
    EXPECT_FALSE(is_known(hits[0].new_value));
    EXPECT_EQ(changes()[1], "?>6");
}

TEST_F(Hits, AfterADropHaveNoOldValue) {
    watch();
    give(store_rax, {.rax = 1});
    ValueTracker::forget(ranges);
    give(store_rax, {.rax = 3});
    give(store_rax, {.rax = 4});
    EXPECT_THAT(all_changes(), ElementsAre("0>1", "?>3", "3>4"));
}

TEST_F(Hits, DoNotTrustAValueThatWasReadWhileTheirTrapWasOnItsWay) {
    watch();
    const capture::Event event = event_of(store_rax, {.rax = 6});
    memory.put(data, 6);
    now_ns += ms;
    values.read_while_running(ranges, memory);
    builder.on_access(process, event);
    EXPECT_THAT(all_changes(), ElementsAre("?>6"));
}

TEST_F(Hits, AreUndecidedIfTheConditionNeedsAValueThatIsUnknown) {
    watch();
    set_condition("old > 1");
    give(store_rax, {.rax = 2});
    give(store_rax, {.rax = 3});
    ValueTracker::forget(ranges);
    give(store_rax, {.rax = 4});
    EXPECT_THAT(verdicts, ElementsAre(Verdict::fails, Verdict::holds, Verdict::undecided));
}

TEST_F(Hits, AreUndecidedIfTheConditionNeedsAValueThatTurnsOutApproximate) {
    watch();
    process.has_other_threads = true;
    set_condition("new == 1");
    give_increment(first_thread);
    give_increment(second_thread);
    builder.flush();
    EXPECT_THAT(verdicts, ElementsAre(Verdict::undecided, Verdict::undecided));
}

TEST_F(Hits, AreJudgedAgainWhenTheyLoseTheirValue) {
    watch();
    set_condition("new == 6");
    const capture::Event first = event_of(store_8_of_xmm0, {});
    const capture::Event second = event_of(store_rax, {.rax = 6});
    now_ns += 5 * ms;
    memory.put(data, 6);
    builder.on_access(process, first);
    builder.on_access(process, second);
    builder.flush();
    EXPECT_THAT(verdicts, ElementsAre(Verdict::undecided, Verdict::holds));
}

TEST_F(Hits, FromPageProtectionAreExactAndOnlyOnTheWatchedBytes) {
    watch(4096, Access::write, Cover::pages);
    give_touched(store_rax, data + 4096, 1);
    give_touched(store_rax, data + 64, 5);
    give_touched(enter_kernel, data + 128, 6, {.by_syscall = true});
    ASSERT_THAT(changes(), ElementsAre("0>5", "0>6"));
    EXPECT_EQ(hits[0].address, data + 64);
    EXPECT_EQ(hits[0].ip, store_rax.address);
    EXPECT_FALSE(hits[0].kernel);
    EXPECT_TRUE(hits[1].kernel);
    EXPECT_THAT(kept, ElementsAre(true, true));
}

TEST_F(Hits, FromPageProtectionLeaveOutTheCodeThatIsExcluded) {
    watch(4096, Access::write, Cover::pages);
    for (const bool user : {true, false}) {
        settings.exclude_user = user;
        settings.exclude_kernel = !user;
        give_touched(store_rax, data, 5);
        give_touched(enter_kernel, data + 8, 6, {.by_syscall = true});
    }
    EXPECT_THAT(changes(), ElementsAre("0>6", "0>5"));
}

TEST_F(Hits, ThatBypassTheDebugRegistersComeInOrderAndKeepTheValueCurrent) {
    watch();
    process.has_other_threads = true;
    give_touched(store_rax, data, 0);
    EXPECT_THAT(hits, IsEmpty()) << "the debug register reports this one";
    give(store_8_of_xmm0, {.word = 0});
    give_touched(store_rax, data, 5, {.bypassed_slots = true});
    give(store_rax, {.rax = 6});
    EXPECT_THAT(changes(), ElementsAre("0>0", "0>5", "5>6"));
}

TEST_F(Hits, OfRawTrapsAreOneForEachTrapAndStandAfterTheInstruction) {
    watch(16);
    report_raw_trap(builder, process, event_of(store_16_of_xmm0, {.word = 1}));
    report_raw_trap(builder, process, event_of(store_16_of_xmm0, {.slot = data + 8, .word = 2}));
    ASSERT_THAT(changes(), ElementsAre("?>?", "?>?"));
    EXPECT_EQ(hits[0].ip, store_16_of_xmm0.end());
}

}  // namespace
}  // namespace trapline::resolve
