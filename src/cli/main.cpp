#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/outputs.hpp"
#include "os/descriptor.hpp"

namespace trapline::cli {
namespace {

struct Command {
    std::string_view name;
    int (*run)(CommandLine&);
    std::string_view job;
};

const std::initializer_list<Command> all_commands = {
    {"why", why_command, "From a crash or a wrong value back to the write behind it."},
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

/// A command declares its options when it runs, and `--help` ends it there.
std::vector<Definition> all_definitions() {
    std::vector<Definition> definitions;
    for (const Command& command : all_commands) {
        try {
            CommandLine line({std::string(command.name), "--help"}, command.job);
            command.run(line);
        } catch (const HelpRequest& help) {
            definitions.push_back(help.definition);
        }
    }
    return definitions;
}

/// Prints it, and returns the status for that.
int answer(std::string_view text) {
    Output output("-");
    output.write(text);
    output.close();
    return 0;
}

/// A file that we open must not become a standard stream that was closed. The command still finds it closed.
void occupy_closed_streams() {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd)
        if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_PATH | O_CLOEXEC);
}

int run(std::vector<std::string> words) {
    if (words.empty()) {
        print_to_stderr(overview(all_definitions()));
        return status_usage;
    }
    if (words[0] == "help" && words.size() > 1) {
        if (words[1] == "man") return answer(man_page(all_definitions()));
        if (words[1] == "bash") return answer(bash_completion(all_definitions()));
        if (words[1] == "zsh") return answer(zsh_completion(all_definitions()));
        words = {words[1], "--help"};
    }
    const std::string name = words[0];
    if (name == "help" || name == "--help" || name == "-h") return answer(overview(all_definitions()));
    if (name == "--version" || name == "-V") return answer(fmt::format("trapline {}\n", version()));

    NearestNames nearest(name);
    for (const Command& command : all_commands) {
        nearest.consider(command.name);
        if (command.name != name) continue;
        try {
            CommandLine line(std::move(words), command.job);
            return command.run(line);
        } catch (const HelpRequest& help) {
            return answer(help_text(help.definition));
        }
    }
    const std::string suggestion = nearest.suggestion();
    throw Error(Error::Kind::usage, fmt::format("there is no command '{}'", name),
                suggestion.empty() ? "`trapline --help` lists the commands" : suggestion);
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
    // The library leaves this to its host. `launch` gives a command the old limit.
    trapline::os::raise_descriptor_limit();
    try {
        return cli::run({argv + std::min(argc, 1), argv + argc});
    } catch (const trapline::Error& error) {
        cli::print_error(error.what(), error.remedy());
        return cli::status_of(error);
    } catch (const std::bad_alloc&) {
        cli::print_error("trapline ran out of memory", "raise the limit: ulimit -v");
        return cli::status_failed;
    } catch (const std::exception& error) {
        cli::print_error(error.what());
        return cli::status_failed;
    }
}
