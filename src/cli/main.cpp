#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/outputs.hpp"

namespace trapline::cli {
namespace {

struct Command {
    std::string_view name;
    int (*run)(CommandLine&);
    std::string_view job;
};

const std::initializer_list<Command> all_commands = {
    {"watch", watch_command, "Report every access to the named memory."},
    {"hunt", hunt_command, "Find races, false sharing or wasted stores by sampling."},
    {"report", report_command, "Show, filter, merge or convert recordings."},
    {"stat", stat_command, "Count events, or accesses to memory."},
    {"after", after_command, "Signal the thread that completes so many events."},
    {"read", read_command, "Print variables or memory of a running process."},
    {"stack", stack_command, "Print the call stack of every thread."},
    {"doctor", doctor_command, "Try what this machine and user can do."},
    {"breakpoint", breakpoint_command, "Hardware breakpoints, with perf-prof's command line and output."},
};

std::string overview() {
    std::string text =
        "trapline: who touched this memory?\n\n"
        "Usage: trapline COMMAND [ARGUMENTS]\n\n"
        "Commands:\n";
    for (const Command& command : all_commands)
        text += fmt::format("  {:<12}{}\n", command.name, command.job);
    return text + R"(
Examples:
  trapline watch balance -- ./bank            every write, with its value and stack
  trapline watch 'config->limit' -p 4242      in a running process, through a pointer
  trapline watch length --last 20 -- ./app    the writes that led to a crash
  trapline hunt races -- ./server             threads caught at the same bytes

`trapline COMMAND --help` describes a command; `trapline --version` prints the version.
)";
}

/// A file that we open must not become a standard stream that was closed. The command still finds it closed.
void occupy_closed_streams() {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd)
        if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_PATH | O_CLOEXEC);
}

int dispatch(std::vector<std::string> words) {
    if (words.empty()) {
        print_to_stderr(overview());
        return status_usage;
    }
    if (words[0] == "help" && words.size() > 1) words = {words[1], "--help"};
    const std::string name = words[0];
    if (name == "help" || name == "--help" || name == "-h") throw HelpRequest{overview()};
    if (name == "--version" || name == "-V") throw HelpRequest{fmt::format("trapline {}\n", version())};

    NearestNames nearest(name);
    for (const Command& command : all_commands) {
        nearest.consider(command.name);
        if (command.name != name) continue;
        CommandLine line(std::move(words), command.job);
        return command.run(line);
    }
    const std::string suggestion = nearest.suggestion();
    throw Error(Error::Kind::usage, fmt::format("there is no command '{}'", name),
                suggestion.empty() ? "`trapline --help` lists the commands" : suggestion);
}

int run(std::vector<std::string> words) {
    try {
        return dispatch(std::move(words));
    } catch (const HelpRequest& help) {
        Output output("-");
        output.write(help.text);
        output.close();
        return 0;
    }
}

int status_of(const Error& error) {
    if (error.kind() == Error::Kind::usage) return status_usage;
    if (error.kind() != Error::Kind::exec) return status_failed;
    return error.error_number() == ENOENT ? status_not_found : status_cannot_run;
}

}  // namespace
}  // namespace trapline::cli

int main(int argc, char** argv) {
    namespace cli = trapline::cli;
    cli::occupy_closed_streams();
    try {
        return cli::run({argv + std::min(argc, 1), argv + argc});
    } catch (const trapline::Error& error) {
        cli::print_error(error.what(), error.remedy());
        return cli::status_of(error);
    } catch (const std::exception& error) {
        cli::print_error(error.what());
        return cli::status_failed;
    }
}
