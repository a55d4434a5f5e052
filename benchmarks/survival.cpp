// How many programs are harmed when every process of trapline gets SIGKILL at a random moment.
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

/// Returns what is wrong with the program afterwards, if anything is.
std::optional<std::string> harm_of_trial(const std::string& program, Words command, std::mt19937& random) {
    Process target({program});
    target.ask("\n");
    command.insert(command.end(),
                   {"--summary-only", "--format", "json", "-p", std::to_string(target.pid().value)});
    Process watcher(command);
    watcher.answer();
    const std::vector<Pid> victims = family_of(watcher.pid());
    const auto tracer =
        parse_unsigned(os::status_field(os::main_thread(target.pid()), "TracerPid").value_or(""));
    if (std::ranges::count(victims, os::process_of(Tid(static_cast<int>(tracer.value_or(0))))) == 0)
        throw std::runtime_error("the program's tracer is not among the processes to kill");
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
    // In half of the trials they are frozen first, so that the program runs on into a stop that nobody takes.
    if (random() % 2 == 0) {
        for (const Pid victim : victims) kill(victim.value, SIGSTOP);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    for (const Pid victim : victims) kill(victim.value, SIGKILL);
    testing::wait_for(
        [&] {
            return std::ranges::none_of(victims,
                                        [](Pid each) { return os::live_thread_of(each).has_value(); });
        },
        "trapline's end");
    try {
        const std::string answer = target.ask("\n");
        return answer == "well" ? std::nullopt : std::optional(answer);
    } catch (const std::exception& error) {
        return error.what();
    }
}

int run_trials(std::uint64_t trials, const std::string& engine) {
    const std::vector<Mode> modes{
        {"a pointer", {"config->limit"}},
        {"a local", {"handle::errors"}},
        {"`--at`", {"request->retries", "--at", "handle", "--at-every", "--until", "increment"}},
        {"the same with no debug register free",
         {"request->retries", "table[0..3]", "--at", "handle", "--at-every"},
         true},
        {"a large watch", {"table"}, true}};
    const std::string program = testing::build("survivor.c");
    std::mt19937 random(std::random_device{}());
    bool any_harmed = false;
    fmt::print("| Watch | Trials | Harmed |\n|---|---|---|\n");
    for (const Mode& mode : modes) {
        if (mode.needs_root && geteuid() != 0) continue;
        Words command{TRAPLINE_COMMAND, "watch", "--engine", engine};
        command.insert(command.end(), mode.arguments.begin(), mode.arguments.end());
        std::uint64_t harmed = 0;
        for (std::uint64_t trial = 0; trial < trials; ++trial)
            if (const auto harm = harm_of_trial(program, command, random); harm && ++harmed <= 3)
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
