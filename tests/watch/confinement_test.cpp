// Without privilege, in containers, and short of what the kernel hands out.
#include <linux/hw_breakpoint.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <filesystem>

#include "os/helpers.hpp"
#include "os/permissions.hpp"
#include "watch/service.hpp"

namespace trapline::testing {
namespace {

using ::testing::HasSubstr;

/// Watches the shop as an ordinary user, from copies that such a user can reach.
WatchRun watch_as_nobody(const Words& options, const std::function<void()>& prepare = {}) {
    const Scratch scratch;
    std::filesystem::copy(trapline_command(), scratch / "trapline");
    std::filesystem::copy(build("watch_shop.c"), scratch / "shop");
    const auto in_child = [&] {
        if (prepare) prepare();
        become_nobody();
    };
    return RunningWatch(options + Words{"stock", "--", scratch / "shop"}, in_child, {scratch / "trapline"})
        .finish();
}

void forbid_perf_and_bpf() {
    filter_out(SYS_perf_event_open);
    filter_out(SYS_bpf);
}

TEST(Auto, TakesTheFirstEngineThatWorks) {
    const Words engines{"bpf", "ptrace", "perf"};
    const auto first = std::ranges::find(engines, "", obstacle_to);
    NEEDS(first != engines.end(), "permission to use some engine");
    EXPECT_EQ(watch_launched({"stock"}, {build("watch_shop.c")}).start()["engine"], *first);
}

TEST(Auto, AnswersAnOrdinaryUserAndSaysWhatIsNotSeen) {
    const WatchRun run = watch_as_nobody({});
    EXPECT_EQ(run.column("new"), "[52, 49, 49]"_json);
    EXPECT_NE(run.start()["engine"], "bpf");
    if (os::kernel_setting("perf_event_paranoid").value_or(2) >= 2) {
        EXPECT_EQ(run.start()["sees_kernel"], false);
    }
}

TEST(Auto, FallsBackToPtraceUnderSeccomp) {
    const WatchRun run = watch_as_nobody({}, forbid_perf_and_bpf);
    EXPECT_EQ(run.column("new"), "[52, 49, 49]"_json);
    EXPECT_EQ(run.start()["engine"], "ptrace");
}

TEST(Auto, CopesWithNoLockedMemory) {
    const WatchRun run = watch_as_nobody({}, [] {
        const rlimit none{0, 0};
        setrlimit(RLIMIT_MEMLOCK, &none);
    });
    EXPECT_EQ(run.column("new"), "[52, 49, 49]"_json);
}

TEST(ChosenEngine, IsRefusedWithTheCauseAndNeverSwapped) {
    const WatchRun perf = watch_as_nobody({"--engine", "perf"}, forbid_perf_and_bpf);
    EXPECT_THAT(perf.err, HasSubstr("seccomp"));
    const WatchRun bpf = watch_as_nobody({"--engine", "bpf"});
    EXPECT_THAT(bpf.err, HasSubstr("CAP_"));
    for (const WatchRun* run : {&perf, &bpf}) {
        EXPECT_EQ(run->status, 125);
        EXPECT_EQ(run->out, "");
    }
}

class Confinement : public OnEachEngine {
protected:
    const Words unshare{"unshare", "--pid", "--fork", "--kill-child", "--mount-proc"};
    bool can_unshare() const { return run(unshare + Words{"true"}).status == 0; }
};
ON_EACH_ENGINE(Confinement);

TEST_P(Confinement, ATargetInOtherNamespacesHasOurIdsAndItsOwnFiles) {
    NEEDS(can_unshare(), "permission to make namespaces");
    const Scratch hidden;
    Service service(unshare +
                    Words{"sh", "-c",
                          R"(mount -t tmpfs none "$1" && cp "$0" "$1/service" && exec "$1/service")",
                          build("watch_service.c"), hidden / ""});
    const Pid pid = std::stoi(
        os::read_file("/proc/" + service.id() + "/task/" + service.id() + "/children").value_or(""));
    const WatchRun run = attach({"served"}, pid, [&] { service.serve("mn"); });
    ASSERT_EQ(run.changes(), "[[100, 101], [101, 102]]"_json);
    EXPECT_EQ(run.column("pid"), Json({pid.value, pid.value}));
    EXPECT_EQ(run.hits[0]["tid"], pid.value);
    EXPECT_EQ(run.hits[1]["stack"][0]["line"], line_of("watch_service.c", "serve"));
}

TEST_P(Confinement, InsideANamespaceIdsAreThatNamespaces) {
    NEEDS(can_unshare(), "permission to make namespaces");
    const Words program{build("watch_shop.c"), "exec", "sh", "-c", "echo $$"};
    const WatchRun run =
        RunningWatch(on_engine({"stock"}) + Words{"--"} + program, {}, unshare + Words{trapline_command()})
            .finish();
    ASSERT_EQ(run.column("new"), "[52, 49, 49]"_json);
    EXPECT_EQ(run.out, "stock 49\n" + run.hits[0]["pid"].dump() + "\n");
}

TEST_P(Confinement, AThreadWithNoFreeDebugRegisterIsAnErrorAndNotAGap) {
    NEEDS_ENGINE("perf");
    Service service;
    std::vector<os::PerfEvent> taken;
    for (std::uint64_t i = 0; i < 4; ++i) {
        perf_event_attr attributes{.type = PERF_TYPE_BREAKPOINT};
        attributes.exclude_kernel = 1;
        attributes.bp_type = HW_BREAKPOINT_W;
        attributes.bp_addr = 0x1000 + 8 * i;
        attributes.bp_len = 8;
        taken.push_back({attributes, {.thread = Tid(std::stoi(service.worker))}});
    }
    const WatchRun run = RunningWatch(on_engine({"served", "-d", "1s", "-p", service.id()})).finish();
    EXPECT_EQ(run.status, 125);
    EXPECT_THAT(run.err, HasSubstr("debug register"));
    service.expect_left_alone();
}

}  // namespace
}  // namespace trapline::testing
