// How many programs are harmed when every process of trapline gets SIGKILL at a random moment: while it
// attaches, watches or leaves.
//
// survival_bench [TRIALS [ENGINE]]
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include "base/text.hpp"
#include "os/proc.hpp"
#include "size.hpp"
#include "support/build.hpp"
#include "support/process.hpp"

namespace trapline::benchmarks {
namespace {

using testing::Process;
using Words = std::vector<std::string>;

struct Mode {
    std::string name;
    Words arguments;
    bool needs_root = false;
};

/// The process and its descendants, children first.
std::vector<Pid> family_of(Pid pid) {
    std::vector<Pid> family;
    for (const Tid tid : os::threads_of(pid)) {
        const std::string children =
            os::read_file(os::proc_path(pid, fmt::format("task/{}/children", tid.value))).value_or("");
        for (const std::string_view child : split(children, ' '))
            if (const auto id = parse_unsigned(child))
                std::ranges::copy(family_of(Pid(static_cast<int>(*id))), std::back_inserter(family));
    }
    family.push_back(pid);
    return family;
}

enum class Phase { watching, attaching, leaving };

bool is_traced(Pid pid) {
    return os::status_field(os::main_thread(pid), "TracerPid").value_or("0") != "0";
}

/// One kind of watch, killed in each phase in turn.
class Trials {
public:
    Trials(std::string program, Words command) : program_(std::move(program)), command_(std::move(command)) {}

    /// Returns what is wrong with the program afterwards, if anything is.
    std::optional<std::string> harm_of_next() {
        const auto phase = static_cast<Phase>(count_++ % 3);
        Process target({program_});
        target.ask("\n");
        Words command = command_;
        command.insert(command.end(),
                       {"--summary-only", "--format", "json", "-p", std::to_string(target.pid().value)});
        Process watcher(command);
        const auto deadline = Clock::now() + std::chrono::minutes(1);
        while (!is_traced(target.pid()) && Clock::now() < deadline) std::this_thread::sleep_for(poll_period);
        const auto seized = Clock::now();
        const std::vector<Pid> victims = family_of(watcher.pid());
        check_that_tracer_is_among(victims, target.pid());
        if (phase != Phase::attaching) {
            watcher.answer();
            time_to_attach_ = Clock::now() - seized;
        }
        sleep_at_most(phase == Phase::attaching ? time_to_attach_ : std::chrono::milliseconds(20));
        if (phase == Phase::leaving) {
            watcher.signal(SIGINT);
            sleep_at_most(std::chrono::milliseconds(8));
        }
        kill_all(victims);
        try {
            const std::string answer = target.ask("\n");
            return answer == "well" ? std::nullopt : std::optional(answer);
        } catch (const std::exception& error) {
            return error.what();
        }
    }

private:
    using Clock = std::chrono::steady_clock;
    static constexpr std::chrono::microseconds poll_period{200};

    static void check_that_tracer_is_among(const std::vector<Pid>& victims, Pid target) {
        const auto tracer =
            parse_unsigned(os::status_field(os::main_thread(target), "TracerPid").value_or(""));
        if (std::ranges::count(victims, os::process_of(Tid(static_cast<int>(tracer.value_or(0))))) == 0)
            throw std::runtime_error("the program's tracer is not among the processes to kill");
    }

    void sleep_at_most(std::chrono::nanoseconds limit) {
        std::this_thread::sleep_for(limit * std::uniform_real_distribution()(random_));
    }

    void kill_all(const std::vector<Pid>& victims) {
        // In half of the trials they are frozen first, so that the program runs on into a stop that nobody
        // takes.
        if (random_() % 2 == 0) {
            for (const Pid victim : victims) kill(victim.value, SIGSTOP);
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
        for (const Pid victim : victims) kill(victim.value, SIGKILL);
        const auto lives = [](Pid each) { return os::live_thread_of(each).has_value(); };
        testing::wait_for([&] { return std::ranges::none_of(victims, lives); }, "trapline's end");
    }

    std::string program_;
    Words command_;
    std::uint64_t count_ = 0;
    std::chrono::nanoseconds time_to_attach_{};
    std::mt19937 random_{std::random_device{}()};
};

int run_trials(std::uint64_t trials, const std::string& engine) {
    const std::vector<Mode> modes{
        {"a pointer", {"config->limit"}},
        {"a local", {"handle::errors"}},
        {"`--at`", {"request->retries", "--at", "handle", "--at-every", "--until", "increment"}},
        {"the same with no debug register free",
         {"request->retries", "table[0..2]", "--at", "handle", "--at-every"},
         true},
        {"a large watch", {"table"}, true}};
    const std::string program = testing::build("survivor.c");
    bool any_harmed = false;
    fmt::print("| Watch | Trials | Harmed |\n|---|---|---|\n");
    for (const Mode& mode : modes) {
        if (mode.needs_root && geteuid() != 0) continue;
        Words command{TRAPLINE_COMMAND, "watch", "--engine", engine};
        command.insert(command.end(), mode.arguments.begin(), mode.arguments.end());
        Trials kills(program, command);
        std::uint64_t harmed = 0;
        for (std::uint64_t trial = 0; trial < trials; ++trial)
            if (const auto harm = kills.harm_of_next(); harm && ++harmed <= 3)
                fmt::print(stderr, "{}, trial {}: {}\n", mode.name, trial, *harm);
        fmt::print("| {} | {} | {} |\n", mode.name, trials, harmed);
        std::fflush(stdout);
        any_harmed |= harmed != 0;
    }
    return any_harmed ? 1 : 0;
}

}  // namespace
}  // namespace trapline::benchmarks

int main(int argc, char** argv) {
    using namespace trapline;
    const auto trials =
        argc > 1 ? parse_unsigned(argv[1]) : static_cast<std::uint64_t>(benchmarks::sized(100));
    if (!trials || argc > 3) {
        fmt::print(stderr, "usage: survival_bench [TRIALS [ENGINE]]\n");
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    try {
        return benchmarks::run_trials(*trials, argc > 2 ? argv[2] : "auto");
    } catch (const std::exception& error) {
        fmt::print(stderr, "{}\n", error.what());
        return 1;
    }
}
