// Running tests/targets/pages_ledger.c under each way of protecting pages.
#pragma once

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "os/descriptor.hpp"
#include "os/proc.hpp"
#include "support/processor.hpp"
#include "watch/run.hpp"

namespace trapline::testing {

inline std::string ledger() {
    return build("pages_ledger.c");
}

inline bool can_protect_untouched_pages() {
    constexpr std::uint64_t unpopulated = 1 << 13;
    const os::Descriptor file(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC)));
    uffdio_api request{.api = UFFD_API};
    return ioctl(file.get(), UFFDIO_API, &request) == 0 && (request.features & unpopulated) != 0;
}

inline WatchRun exactly(WatchRun run) {
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_EQ(run.summary()["exact"], true) << run.summary();
    return run;
}

inline WatchRun guard(const Words& arguments, const std::string& scenario) {
    return exactly(watch_launched(arguments, {ledger(), scenario}));
}

/// Runs each test by "keys", by "mprotect" and by "userfaultfd", which gives way to `mprotect` where it must.
/// A suffix such as "_bpf" names an engine to use.
class EachWay : public ::testing::TestWithParam<std::string> {
protected:
    static bool by_keys() { return GetParam().starts_with("keys"); }
    static bool by_userfaultfd() { return GetParam().starts_with("userfaultfd"); }
    static std::string engine() { return GetParam().substr(GetParam().find('_') + 1); }

    void SetUp() override {
        setenv("TRAPLINE_PROTECTION_KEYS", by_keys() ? "1" : "0", 1);
        setenv("TRAPLINE_USERFAULTFD", by_userfaultfd() ? "1" : "0", 1);
        NEEDS_ENGINE("ptrace");
        if (by_userfaultfd()) {
            NEEDS_X86("traps after an access");
            NEEDS_ROOT();
            NEEDS(!has_seccomp_filter(), "no seccomp filter, since userfaultfd is not used under one");
            NEEDS_HARDWARE(can_protect_untouched_pages(),
                           "a kernel whose userfaultfd protects untouched pages");
        }
        if (!by_keys()) return;
        NEEDS_HARDWARE(has_protection_keys(), "protection keys");
        NEEDS(!has_seccomp_filter(), "no seccomp filter, since keys are not used under one");
    }
};

}  // namespace trapline::testing

#define IN_THESE_WAYS(suite, ...)                                     \
    INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values(__VA_ARGS__), \
                             [](const auto& each) { return each.param; })
