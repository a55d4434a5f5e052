// What a watch with no hit costs a program that lives on system calls. docs/performance.md has the method.
//
// servers_bench [NAME...]
#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>

#include <csignal>
#include <filesystem>

#include "os/helpers.hpp"
#include "support/needs.hpp"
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

/// A machine's speed can change by half from one second to the next, and differs between its processors. So
/// the programs that are compared share one processor.
void keep_to_first_cpu() {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(testing::allowed_cpus().front(), &only);
    if (sched_setaffinity(0, sizeof only, &only) != 0) throw std::runtime_error("cannot choose a processor");
}

/// tests/targets/timed_service.c
class Service {
public:
    Service(const std::string& program, const User& user)
        : process_({program}, [&] {
              keep_to_first_cpu();
              user.become();
          }) {
        time("calls", 1);
    }

    Pid pid() const { return process_.pid(); }
    double time(std::string_view request, long count) {
        return std::stod(process_.ask(fmt::format("{} {}\n", request, count)));
    }
    double measure() { return time("calls", sized(5'000)); }
    void touch() { process_.ask("touch\n"); }

private:
    Process process_;
};

class Redis {
public:
    Redis(const std::string& folder, const User& user)
        : process_({"redis-server", "--bind", "127.0.0.1", "--port", port_, "--save", "", "--dir", folder,
                    "--logfile", "/dev/null"},
                   [&] {
                       keep_to_first_cpu();
                       user.become();
                   }) {
        testing::wait_for([&] { return touch(); }, "redis-server");
    }

    Pid pid() const { return process_.pid(); }
    double measure() const {
        const Run load({"taskset", "-c", std::to_string(testing::allowed_cpus().front()), "redis-benchmark",
                        "-p", port_, "-t", "set", "-c", "8", "-n", std::to_string(sized(4'000)), "--csv"});
        return 1e9 / load.number(R"("SET",")");
    }
    bool touch() const { return testing::run({"redis-cli", "-p", port_, "echo", "up"}).out == "up\n"; }

private:
    std::string port_ = free_port();
    Process process_;
};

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
        compare<Service>("A system call", service_, modes, rounds(101), {.must = 1.10, .aim = 1.02});
    }

    /// Debian's build has no debug information, but exports its symbols.
    void redis() const {
        const std::vector<Mode> modes{
            {"a pointer", {"**(long **)&shared"}},
            {"a local", {"echoCommand::$return_address"}},
            {"`--at`", {"*(long *)$rsp", "--at", "echoCommand", "--at-every", "--at-if", "$rdi == 0"}},
            {"a late library", {"libabsent.so::calls"}},
            {"a large watch", {"shared+8192/16384"}, 0, true}};
        compare<Redis>("A request to redis-server", scratch_ / "", modes, rounds(31),
                       {.must = 1.05, .aim = 1.01});
    }

    void moves() const {
        const long count = sized(2'000);
        const Mode mode{"", {"config->limit"}, 1};
        for (const User& user : users()) {
            for (const bool shares_cpu : {true, false}) {
                Service service(service_, user);
                const auto watcher = attach(user, mode, service.pid(), shares_cpu);
                const auto ns = medians(rounds(15), {[&] { return service.time("moves", count); },
                                                     [&] { return floor(count).number(each_ns); }});
                service.touch();
                expect_hits(*watcher, mode);
                print_row(fmt::format("A pointer's move, {}, with trapline on {} processor", user.name,
                                      shares_cpu ? "the program's" : "any"),
                          ns[0] / ns[1], "× floor", microseconds(ns[0], ns[1]), {.must = 5, .aim = 3});
            }
        }
    }

private:
    /// Two of the same server take turns, of which one is watched. Afterwards its `touch` must make the hits
    /// of the mode.
    template <typename Server>
    void compare(const std::string& what, const std::string& path, const std::vector<Mode>& modes, int turns,
                 const Target& target) const {
        for (const User& user : users()) {
            for (const Mode& mode : modes) {
                if (mode.needs_root && user.name != "root") continue;
                Server watched(path, user), alone(path, user);
                const auto watcher = attach(user, mode, watched.pid());
                double watched_ns = 0, alone_ns = 0;
                const auto figures = medians(turns, {[&] { return watched_ns = watched.measure(); },
                                                     [&] { return alone_ns = alone.measure(); },
                                                     [&] { return watched_ns / alone_ns; }});
                watched.touch();
                expect_hits(*watcher, mode);
                print_row(fmt::format("{} under {}, {}", what, mode.name, user.name), figures[2], "× alone",
                          microseconds(figures[0], figures[1]), target);
            }
        }
    }

    std::unique_ptr<Process> attach(const User& user, const Mode& mode, Pid pid,
                                    bool shares_cpu = false) const {
        const Command options{"--summary-only", "--format", "json", "-p", std::to_string(pid.value)};
        auto watcher = std::make_unique<Process>(Command{trapline_, "watch"} + mode.arguments + options, [&] {
            if (shares_cpu) keep_to_first_cpu();
            user.become();
            user.restrict();
        });
        watcher->answer();
        return watcher;
    }

    static void expect_hits(Process& watcher, const Mode& mode) {
        watcher.signal(SIGINT);
        const testing::Outcome outcome = watcher.finish();
        if (outcome.status != 0 ||
            outcome.out.find(fmt::format("{}{},", summary_hits, mode.hits)) == std::string::npos)
            throw std::runtime_error(fmt::format("not {} hits: {}{}", mode.hits, outcome.out, outcome.err));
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
