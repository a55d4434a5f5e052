#include "os/perf_event.hpp"

#include <gmock/gmock.h>

#include "os/helpers.hpp"

namespace trapline::testing {
namespace {

Range range_of_word(const volatile long& word) {
    return {reinterpret_cast<Address>(&word), reinterpret_cast<Address>(&word + 1)};
}

perf_event_attr writes_to(const volatile long& word) {
    auto attributes = os::breakpoint_attributes(range_of_word(word), Access::write);
    attributes.exclude_kernel = 1;
    return attributes;
}

}  // namespace

TEST(PerfEvent, CountsWhereItHasBeenMovedWhileEnabled) {
    NEEDS_PERF();
    volatile long first = 0;
    volatile long second = 0;
    os::PerfEvent event(writes_to(first), {.thread = Tid(0)});
    first = 1;
    ASSERT_EQ(event.move(range_of_word(second), Access::write, true), 0);
    first = 2;
    second = 1;
    event.disable();
    second = 2;
    EXPECT_EQ(event.count(), 2);
}

TEST(PerfEvent, MovesAfterExecHasEnabledIt) {
    NEEDS_PERF();
    volatile long word = 0;
    auto attributes = writes_to(word);
    attributes.disabled = 1;
    attributes.enable_on_exec = 1;
    auto child = launch({"true"});
    os::PerfEvent event(attributes, {.thread = Tid(child.pid().value)});
    std::move(child).resume().wait();
    EXPECT_EQ(event.move({0x1000, 0x1004}, Access::write, true), 0);
}

TEST(PerfEvent, SaysWhenTheDebugRegistersRunOut) {
    NEEDS_PERF();
    volatile long word = 0;
    std::vector<os::PerfEvent> events;
    const Error error = error_from([&] {
        while (events.size() < 64)
            events.emplace_back(writes_to(word), os::PerfEvent::Scope{.thread = Tid(0)});
    });
    EXPECT_EQ(error.kind(), Error::Kind::exhausted);
    EXPECT_THAT(error.what(), ::testing::HasSubstr("debug register"));
}

}  // namespace trapline::testing
