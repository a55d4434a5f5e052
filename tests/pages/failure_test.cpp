// Whatever ends a run, the program is left without our protections, and never gets a fault of ours.
#include <sys/resource.h>

#include "capture/pages/protection.hpp"
#include "pages/fixture.hpp"

namespace trapline::testing {
namespace {

/// Runs a scenario of the ledger with its arrays protected, until the `last` access.
class ShortRun final : capture::EventSink, control::Client {
public:
    enum class End { sink_throws, source_is_destroyed };

    ShortRun(int last, End end) : left_(last), end_(end) {}

    /// The program's status, which tells whether it has behaved as it would alone.
    int play(const std::string& scenario) {
        const std::string program = ledger();
        control::Controller controller;
        controller.launch(launch({program, scenario}));
        control::Process& process = controller.run_to_libraries(*controller.processes().all().front());
        std::optional<capture::PageProtection> pages(std::in_place, controller, as_sink());
        pages->cover(controller.pause(process), largest_writable_mapping(process.pid), Access::write);
        if (end_ == End::sink_throws) {
            EXPECT_THROW(controller.run(*this), std::bad_alloc);
        } else {
            controller.run(*this);
            pages.reset();
            controller.leave_all();
        }
        EXPECT_LE(left_, 0);
        controller.wait_for_command([] { return false; });
        return controller.exit_status().value().shell_status();
    }

private:
    static Range largest_writable_mapping(Pid pid) {
        const auto size = [](const os::Mapping& each) {
            return (each.protection & PROT_WRITE) != 0 ? each.range.size() : 0;
        };
        return std::ranges::max(os::mappings_of(pid), {}, size).range;
    }

    capture::EventSink& as_sink() { return *this; }

    void on_event(const capture::Event& /*event*/) override {
        if (--left_ <= 0 && end_ == End::sink_throws) throw std::bad_alloc();
    }
    void on_gap(Code /*code*/, const std::string& /*reason*/) override {}

    bool is_done() override { return left_ <= 0; }
    Wait before_wait() override { return {std::chrono::milliseconds(10)}; }

    int left_;
    End end_;
};

class Failures : public EachWay {
protected:
    static void expect_no_harm(ShortRun::End end) {
        const std::map<std::string, int> accesses{{"instructions", 8}, {"calls", 3},  {"sleeping_read", 2},
                                                  {"signal_stack", 2}, {"family", 3}, {"blocked", 2}};
        for (const auto& [scenario, count] : accesses)
            for (int last = 1; last <= count; ++last)
                EXPECT_EQ(ShortRun(last, end).play(scenario), 0) << scenario << ", access " << last;
        // Well into the run, the faults of other threads are waiting to be reported.
        for (int last = 1; last < 400; last += 40)
            EXPECT_EQ(ShortRun(last, end).play("threads"), 0) << "threads, access " << last;
    }

    /// The tracer has too little memory to keep the bytes that `request` has the program overwrite.
    static void run_out_of_memory(const std::string& request) {
        Process program({build("pages_large.c")});
        ASSERT_EQ(program.answer(), "ready");
        const auto mappings = os::mappings_of(program.pid());
        const Tid main_thread = os::main_thread(program.pid());
        RunningWatch watch({"large", "--engine", "ptrace", "-p", std::to_string(program.pid().value)});
        watch.await("start");
        const Tid tracer(std::stoi(os::status_field(main_thread, "TracerPid").value()));
        const rlim_t most = (std::stoull(os::status_field(tracer, "VmData").value()) << 10) + (30 << 20);
        const rlimit limit{most, most};
        ASSERT_EQ(prlimit(tracer.value, RLIMIT_DATA, &limit, nullptr), 0);

        EXPECT_EQ(program.ask(request), "7 7");
        EXPECT_NE(watch.finish().status, 0);
        EXPECT_EQ(os::mappings_of(program.pid()), mappings);
        EXPECT_EQ(program.ask(request), "7 7");
        EXPECT_EQ(program.finish().status, 0);
    }
};
IN_THESE_WAYS(Failures, "keys", "mprotect", "userfaultfd");

TEST_P(Failures, OfTheSinkDoNoHarm) {
    expect_no_harm(ShortRun::End::sink_throws);
}

TEST_P(Failures, ThatDestroyTheSourceBeforeTheControllerLeavesDoNoHarm) {
    expect_no_harm(ShortRun::End::source_is_destroyed);
}

TEST_P(Failures, ToAllocateAtAFaultDoNoHarm) {
    NEEDS_X86("string instructions");
    NEEDS_ATTACH();
    run_out_of_memory("s");
}

TEST_P(Failures, ToAllocateAtTheEndOfASystemCallLoseNoneOfItsOutput) {
    NEEDS_ATTACH();
    run_out_of_memory("r");
}

}  // namespace
}  // namespace trapline::testing
