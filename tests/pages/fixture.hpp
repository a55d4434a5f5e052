// Running tests/targets/pages_ledger.c under each way of guarding pages.
#pragma once

#include <sys/mman.h>

#include <cstdlib>

#include "os/proc.hpp"
#include "support/processor.hpp"
#include "watch/run.hpp"

namespace trapline::testing {

inline std::string ledger() {
    return build("pages_ledger.c");
}

inline WatchRun exactly(WatchRun run) {
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_EQ(run.summary()["exact"], true) << run.summary();
    return run;
}

inline WatchRun guard(const Words& arguments, const std::string& scenario) {
    return exactly(watch_launched(arguments, {ledger(), scenario}));
}

/// It does not ask trapline.
inline bool machine_has_keys() {
    if (!on_x86) return false;  // Others are not used.
    const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return key > 0 && pkey_free(key) == 0;
}

/// Runs each test by "keys" and by "mprotect". A suffix such as "_bpf" names an engine to use.
class EachWay : public ::testing::TestWithParam<std::string> {
protected:
    static bool by_keys() { return GetParam().starts_with("keys"); }
    static std::string engine() { return GetParam().substr(GetParam().find('_') + 1); }

    void SetUp() override {
        setenv("TRAPLINE_PROTECTION_KEYS", by_keys() ? "1" : "0", 1);
        if (const auto obstacle = obstacle_to("ptrace"); !obstacle.empty()) GTEST_SKIP() << obstacle;
        if (by_keys() && !machine_has_keys()) GTEST_SKIP() << "this machine has no protection keys";
        if (by_keys() && os::status_field(Tid(gettid()), "Seccomp").value_or("0") != "0")
            GTEST_SKIP() << "keys are not used under a seccomp filter";
    }
};

}  // namespace trapline::testing

#define IN_THESE_WAYS(suite, ...)                                     \
    INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values(__VA_ARGS__), \
                             [](const auto& each) { return each.param; })
