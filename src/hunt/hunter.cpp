#include "trapline/hunter.hpp"

#include "hunt/session.hpp"
#include "run/run_state.hpp"

namespace trapline {

std::string_view to_string(HuntKind kind) noexcept {
    constexpr std::array<std::string_view, 3> names{"races", "sharing", "waste"};
    return names[static_cast<std::size_t>(kind)];
}

namespace {

run::Job hunt_job(Target target, HuntKind kind, const HuntOptions& options) {
    if (!target.threads.empty() || target.whole_machine || !target.cpus.empty() ||
        target.command.empty() == target.processes.empty())
        throw Error(Error::Kind::usage, "a hunt takes either a command or whole processes",
                    "end with `-- COMMAND ARGS`, or give -p PID");
    if (!(options.budget > 0)) throw Error(Error::Kind::usage, "a hunt needs a budget of more than 0%");
    if (options.runs == 0) throw Error(Error::Kind::usage, "a hunt needs at least one run");
    if (options.runs > 1 && target.command.empty())
        throw Error(Error::Kind::usage, "only a command can be run again",
                    "leave out --runs, or end with `-- COMMAND ARGS`");
    const hunt::Request request{target, kind, options};
    return {
        .target = std::move(target),
        .session = [request](run::RunLog& log, run::Controls& controls, std::optional<SuspendedChild> child) {
            hunt::Session(request, log, controls, std::move(child)).run();
        }};
}

}  // namespace

Hunter::Hunter(Target target, HuntKind kind, HuntOptions options)
    : Run(std::make_unique<State>(hunt_job(std::move(target), kind, options),
                                  std::move(options.on_slow_work))) {}

}  // namespace trapline
