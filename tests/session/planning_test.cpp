// The parts of a session that decide, and touch no process.
#include <gmock/gmock.h>

#include <random>

#include "support/processor.hpp"
#include "trapline/error.hpp"
#include "watch/plan.hpp"
#include "watch/throttle.hpp"

namespace trapline::watch {
namespace {

constexpr Address page = 0x1000;

WatchedRange range_at(Address address, std::uint64_t size, Access access = Access::write) {
    return {.place = {{address, address + size}, "x"}, .access = access};
}

TEST(Planning, ReadsAndCodeGetTheRegistersFirst) {
    Plan plan;
    std::vector<WatchedRange> ranges;
    for (Address i = 1; i <= 4; ++i) ranges.push_back(range_at(i * page, 8));
    ranges.push_back(range_at(5 * page, 8, Access::read));
    ranges.push_back(range_at(6 * page, 1, Access::execute));
    std::vector<Cover> covers;
    for (const WatchedRange::Id id : plan.add_all(ranges)) covers.push_back(plan.find(id)->cover);
    using enum WatchInfo::Cover;
    // On arm64, code has registers of its own.
    EXPECT_EQ(covers, (std::vector{registers, registers, testing::on_x86 ? pages : registers, pages,
                                   registers, registers}));
}

TEST(Planning, AWordOnAProtectedPageGivesUpItsRegister) {
    Plan plan;
    const WatchedRange::Id word = plan.add(range_at(page, 8)).id;
    plan.add(range_at(page + 64, 1000));
    EXPECT_EQ(plan.find(word)->cover, Cover::pages);
    EXPECT_THAT(plan.slots(Tid(1), WatchedRange::Role::data), ::testing::IsEmpty());
}

TEST(Planning, AFifthInstructionIsRefused) {
    Plan plan;
    for (Address i = 1; i <= 4; ++i) plan.add(range_at(i * page, 1, Access::execute));
    EXPECT_THROW(plan.add(range_at(5 * page, 1, Access::execute)), Error);
}

TEST(Planning, WhateverComesAndGoesEveryCellIsCoveredAndNoThreadNeedsAFifthRegister) {
    std::mt19937 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (const bool one_owner : {false, true}) {
        Plan plan({.one_owner = one_owner});
        std::vector<WatchedRange::Id> live;
        for (int step = 0; step < 3000; ++step) {
            if (live.size() > random() % 12) {
                std::swap(live[random() % live.size()], live.back());
                plan.remove(live.back());
                live.pop_back();
                continue;
            }
            WatchedRange watched = range_at((1 + random() % 40) * page + random() % 32, 1 + random() % 16);
            watched.role = random() % 4 == 0 ? WatchedRange::Role::pointer : WatchedRange::Role::data;
            watched.owner = Tid(static_cast<int>(random() % 3));
            watched.owner_only = watched.owner != Tid() && random() % 2 == 0;
            live.push_back(plan.add(watched).id);

            for (const Tid thread : {Tid(1), Tid(2), Tid(3)}) {
                const auto guards = plan.slots(thread, WatchedRange::Role::pointer);
                ASSERT_LE(
                    plan.slots(thread, WatchedRange::Role::data).size() + (one_owner ? 0 : guards.size()),
                    4U);
                for (const WatchedRange::Id id : live) {
                    const WatchedRange& each = *plan.find(id);
                    const auto slots = plan.slots(thread, each.role);
                    const auto is_covered = [&](Address byte) {
                        return std::ranges::any_of(slots,
                                                   [&](auto& slot) { return slot.range.contains(byte); }) ||
                               !plan.ranges().on_pages({byte, byte + 1}).empty();
                    };
                    for (Address byte = each.place.range.begin; byte < each.place.range.end; ++byte)
                        ASSERT_TRUE(!each.applies_to(thread) || is_covered(byte)) << step;
                }
            }
        }
    }
}

TEST(Planning, RotationFavoursNoWord) {
    Plan plan({.sample = true});
    plan.add(range_at(page, 800));
    std::map<Address, int> counts;
    for (std::uint64_t seed = 0; seed < 5000; ++seed) {
        plan.rotate(std::mt19937_64(seed));
        ASSERT_EQ(plan.coverage().covered * 25, plan.coverage().wanted);
        for (const arch::Slot& slot : plan.slots(Tid(1), WatchedRange::Role::data))
            ++counts[slot.range.begin];
    }
    ASSERT_EQ(counts.size(), 100U);
    for (const auto& [address, count] : counts) EXPECT_NEAR(count, 200, 60);
}

struct Throttled {
    double slowdown = 0;
    double share_on = 0;
};

/// Ten simulated seconds of a program that, unwatched, would trap every `gap_ns`.
Throttled simulate(double budget, double gap_ns) {
    constexpr std::uint64_t cost_ns = 10'000;
    constexpr double length_ns = 10e9;
    Throttle throttle(budget, cost_ns, 0);
    double traps = 0;
    double on_ns = 0;
    for (std::uint64_t now = 0; static_cast<double>(now) < length_ns;) {
        const auto passed = static_cast<double>(throttle.due_ns() - now);
        now = throttle.due_ns();
        if (!throttle.is_on()) {
            throttle.turn_on(now);
            continue;
        }
        on_ns += passed;
        const auto before =
            static_cast<std::uint64_t>(std::exchange(traps, traps + passed / (gap_ns + cost_ns)));
        throttle.account(static_cast<std::uint64_t>(traps) - before, now);
    }
    return {traps * cost_ns / (length_ns - traps * cost_ns), on_ns / length_ns};
}

TEST(Throttling, SpendsMostOfTheBudgetAndNoMore) {
    for (const double budget : {0.005, 0.02, 0.25}) {
        for (const double gap_ns : {1.0, 1e3, 2e4}) {
            const double slowdown = simulate(budget, gap_ns).slowdown;
            EXPECT_LE(slowdown, budget) << gap_ns;
            EXPECT_GE(slowdown, budget / 3) << gap_ns;
        }
    }
}

/// How many looks, each finding `traps`, the first window after a flood lasts.
int looks_in_window(std::uint64_t trap_cost_ns, std::uint64_t traps) {
    Throttle throttle(0.02, trap_cost_ns, 0);
    throttle.account(1000, throttle.due_ns());
    throttle.turn_on(throttle.due_ns());
    int looks = 0;
    for (; throttle.is_on() && looks < 1000; ++looks) throttle.account(traps, throttle.due_ns());
    return looks;
}

TEST(Throttling, ExtendsAWindowOnlyWhileSlowTrapsKeepComing) {
    EXPECT_GE(looks_in_window(65'000, 1), 8);
    EXPECT_LE(looks_in_window(65'000, 1), 24);
    EXPECT_EQ(looks_in_window(65'000, 0), 1);
    EXPECT_EQ(looks_in_window(10'000, 1), 1);
}

TEST(Throttling, LeavesAnAffordableWatchOn) {
    EXPECT_GE(simulate(0.02, 2e6).share_on, 1);
}

}  // namespace
}  // namespace trapline::watch
