#include "capture/rings/backlog.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <deque>
#include <numeric>

namespace trapline::capture {
namespace {

/// Mostly from a few values, so that records have words in common.
std::vector<std::uint64_t> some_words() {
    return *rc::gen::container<std::vector<std::uint64_t>>(
        rc::gen::oneOf(rc::gen::inRange<std::uint64_t>(0, 3), rc::gen::arbitrary<std::uint64_t>()));
}

void pops_what_was_pushed() {
    Backlog backlog;
    std::deque<Record> expected;
    Record record;
    const auto pop = [&] {
        backlog.pop(record);
        RC_ASSERT(record == expected.front());
        expected.pop_front();
    };
    for (int steps = *rc::gen::inRange(0, 30); steps > 0; --steps) {
        record = {.time_ns = *rc::gen::arbitrary<std::uint64_t>(),
                  .lost = *rc::gen::arbitrary<std::uint64_t>(),
                  .thread = *rc::gen::inRange<std::uint32_t>(0, 16),
                  .repeats = *rc::gen::arbitrary<std::uint32_t>(),
                  .fields = some_words(),
                  .stack_address =
                      *rc::gen::oneOf(rc::gen::inRange<Address>(0, 400), rc::gen::arbitrary<Address>()),
                  .stack = some_words()};
        expected.push_back(record);
        backlog.push(record);
        if (*rc::gen::arbitrary<bool>()) pop();
    }
    while (!expected.empty()) pop();
    RC_ASSERT(backlog.empty());
    RC_ASSERT(backlog.size() == 0U);
}

TEST(Backlog, GivesBackAnyRecordsInOrder) {
    const auto result = rc::detail::checkTestable(pops_what_was_pushed, rc::detail::TestMetadata{},
                                                  rc::detail::TestParams{.seed = 1, .maxSuccess = 40});
    EXPECT_TRUE(result.is<rc::detail::SuccessResult>());
}

TEST(Backlog, StoresSimilarStacksOfChangingDepthInFewBytes) {
    constexpr std::size_t count = 5000;
    std::vector<std::uint64_t> memory(2048);
    std::iota(memory.begin(), memory.end(), 0x7f0000000000);
    const auto record_number = [&](std::size_t i) {
        const auto depth = static_cast<std::ptrdiff_t>(i % 3);
        return Record{.time_ns = i * 5000,
                      .fields = {i, 42},
                      .stack_address = 0x1000 + 8 * (i % 3),
                      .stack = {memory.begin() + depth, memory.end()}};
    };
    Backlog backlog;
    Record record;
    for (std::size_t i = 0; i < count; ++i) backlog.push(record = record_number(i));
    EXPECT_LE(backlog.size(), count * 64);
    for (std::size_t i = 0; i < count; ++i) {
        backlog.pop(record);
        ASSERT_EQ(record, record_number(i));
    }
}

}  // namespace
}  // namespace trapline::capture
