// What a watch with no hit costs a program that lives on system calls. docs/performance.md has the method.
//
// servers_bench [NAME...]
#include <netinet/in.h>
#include <sys/socket.h>

#include <csignal>
#include <filesystem>

#include "os/helpers.hpp"
#include "support/process.hpp"
#include "watching/contenders.hpp"
#include "watching/named.hpp"

namespace trapline::benchmarks {
namespace {

using testing::Process;

struct User {
    std::string name;
    std::function<void()> become;    ///< Runs in the process of the program, and in that of trapline.
    std::function<void()> restrict;  ///< Runs in trapline's alone.
};

std::vector<User> users() {
    const auto nothing = [] {};
    const auto forbid_perf = [] {
        testing::filter_out(SYS_perf_event_open);
        testing::filter_out(SYS_bpf);
    };
    return {{"root", nothing, nothing},
            {"an ordinary user", testing::become_nobody, nothing},
            {"ptrace alone", testing::become_nobody, forbid_perf}};
}

struct Mode {
    std::string name;
    Command arguments;
    int hits = 0;  ///< Those of the request that shows that the watch is in place.
    bool needs_root = false;
};

std::string free_port() {
    const os::Descriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in address{
        .sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(listener.get(), generic, size) != 0 || getsockname(listener.get(), generic, &size) != 0)
        throw std::runtime_error("no port is free on loopback");
    return std::to_string(ntohs(address.sin_port));
}

class Benchmarks : Contenders {
public:
    /// An ordinary user may be unable to reach the build folder.
    Benchmarks() {
        std::filesystem::copy_file(TRAPLINE_COMMAND, trapline_);
        std::filesystem::copy_file(testing::build("timed_service.c"), service_);
    }

    void calls() const {
        const std::vector<Mode> modes{{"a pointer", {"config->limit"}, 1},
                                      {"a local", {"handle::errors"}, 1},
                                      {"`--at`", {"request->retries", "--at", "handle", "--at-every"}, 1},
                                      {"a late library", {"libabsent.so::calls"}},
                                      {"a large watch", {"table"}, 1, true}};
        const std::string request = fmt::format("calls {}\n", sized(200'000));
        for (const User& user : users()) {
            Process service({service_}, user.become);
            const auto call_ns = [&] { return std::stod(service.ask(request)); };
            call_ns();
            compare("A system call", user, modes, service.pid(), call_ns, [&] { service.ask("touch\n"); },
                    {.must = 1.10, .aim = 1.02});
        }
    }

    /// Debian's build has no debug information, but exports its symbols.
    void redis() const {
        const std::vector<Mode> modes{
            {"a pointer", {"**(long **)&shared"}},
            {"a local", {"echoCommand::$return_address"}},
            {"`--at`", {"*(long *)$rsp", "--at", "echoCommand", "--at-every", "--at-if", "$rdi == 0"}},
            {"a late library", {"libabsent.so::calls"}},
            {"a large watch", {"shared+8192/16384"}, 0, true}};
        for (const User& user : users()) {
            const std::string port = free_port();
            const Process server({"redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "",
                                  "--dir", scratch_ / "", "--logfile", "/dev/null"},
                                 user.become);
            const auto echo = [&] {
                return testing::run({"redis-cli", "-p", port, "echo", "up"}).out == "up\n";
            };
            testing::wait_for(echo, "redis-server");
            const auto request_ns = [&] {
                const Run load({"redis-benchmark", "-p", port, "-t", "set", "-c", "8", "-n",
                                std::to_string(sized(30'000)), "--csv"});
                return 1e9 / load.number(R"("SET",")");
            };
            compare("A request to redis-server", user, modes, server.pid(), request_ns, echo,
                    {.must = 1.05, .aim = 1.01});
        }
    }

    void moves() const {
        const long count = sized(10'000);
        for (const User& user : users()) {
            Process service({service_}, user.become);
            const auto move_ns = [&] { return std::stod(service.ask(fmt::format("moves {}\n", count))); };
            service.ask("calls 1\n");
            const Mode mode{"", {"config->limit"}, 1};
            const auto ns = medians(
                rounds(5),
                {[&] { return watched(user, mode, service.pid(), move_ns, [&] { service.ask("touch\n"); }); },
                 [&] { return floor(count).number(each_ns); }});
            print_row("A pointer's move, " + user.name, ns[0] / ns[1], "× floor", microseconds(ns[0], ns[1]),
                      {.must = 5, .aim = 3});
        }
    }

private:
    using Measure = std::function<double()>;

    void compare(const std::string& what, const User& user, const std::vector<Mode>& modes, Pid pid,
                 const Measure& measure, const std::function<void()>& touch, const Target& target) const {
        for (const Mode& mode : modes) {
            if (mode.needs_root && user.name != "root") continue;
            const auto ns =
                medians(rounds(7), {[&] { return watched(user, mode, pid, measure, touch); }, measure});
            print_row(fmt::format("{} under {}, {}", what, mode.name, user.name), ns[0] / ns[1], "× alone",
                      microseconds(ns[0], ns[1]), target);
        }
    }

    /// Attaches for the time of one measurement. Afterwards `touch` must make the hits of the mode.
    double watched(const User& user, const Mode& mode, Pid pid, const Measure& measure,
                   const std::function<void()>& touch) const {
        const Command attach{"--summary-only", "--format", "json", "-p", std::to_string(pid.value)};
        Process watcher(Command{trapline_, "watch"} + mode.arguments + attach, [&] {
            user.become();
            user.restrict();
        });
        watcher.answer();
        const double figure = measure();
        touch();
        watcher.signal(SIGINT);
        const testing::Outcome outcome = watcher.finish();
        if (outcome.status != 0 ||
            outcome.out.find(fmt::format("{}{},", summary_hits, mode.hits)) == std::string::npos)
            throw std::runtime_error(fmt::format("not {} hits: {}{}", mode.hits, outcome.out, outcome.err));
        return figure;
    }

    testing::Scratch scratch_;
    std::string trapline_ = scratch_ / "trapline";
    std::string service_ = scratch_ / "service";
};

}  // namespace
}  // namespace trapline::benchmarks

int main(int argc, char** argv) {
    using trapline::benchmarks::Benchmarks;
    return trapline::benchmarks::run_named<Benchmarks>(
        {{"calls", &Benchmarks::calls}, {"redis", &Benchmarks::redis}, {"moves", &Benchmarks::moves}},
        {argv + 1, argv + argc});
}
