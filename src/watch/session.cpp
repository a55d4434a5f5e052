#include "watch/session.hpp"

#include <fmt/format.h>

#include "control/ending.hpp"
#include "os/clock.hpp"
#include "os/proc.hpp"
#include "watch/engine_choice.hpp"
#include "watch/targets.hpp"

namespace trapline::watch {
namespace {

/// When the watch ends first, the summary waits so long for the command's exit status.
constexpr std::uint64_t exit_grace_ns = 500 * os::millisecond;

}  // namespace

Session::Session(const Request& request, run::RunLog& log, run::Controls& controls,
                 std::optional<SuspendedChild> child)
    : request_(request), log_(log), controls_(controls), reporter_(request, log) {
    controller_.modules().on_slow_work([&log](std::string_view what) { log.slow_work(what); });
    if (child)
        add_command(std::move(*child), controller_, reporter_, log);
    else
        add_running(controller_, reporter_, log);
    arm();
}

void Session::arm() {
    check_reach(request_, controller_.processes(), log_);
    const std::vector<Engine> kinds = suitable_engines(request_, controller_.processes());
    std::vector<Error> refusals;
    for (const Engine kind : kinds) {
        try {
            engine_run_.emplace(kind, controller_, reporter_, log_, controls_).arm();
            return;
        } catch (const Error& error) {
            engine_run_.reset();
            if (error.kind() == Error::Kind::usage || error.kind() == Error::Kind::not_found) throw;
            refusals.push_back(error);
        }
    }
    throw combine_refusals(kinds, refusals);
}

void Session::run() {
    Summary summary;
    control::Ending ending(controller_, log_, controls_, [&] {
        summary.exit = controller_.exit_status();
        for (const std::string& warning : controller_.modules().take_warnings())
            log_.warn("debug-info", warning);
        reporter_.finish(summary);
    });
    std::exception_ptr failure;
    try {
        engine_run_->run();
    } catch (const std::exception& error) {
        failure = std::current_exception();
        controller_.leave_all_quietly();
        log_.gap("ended-early", fmt::format("the watch ended early: {}", error.what()));
    }
    summary.watched_share = engine_run_->finish();
    tell_what_is_left();
    const std::uint64_t limit_ns = reporter_.stopper() ? UINT64_MAX : os::now_ns() + exit_grace_ns;
    if (!failure) controller_.wait_for_command([&] { return controls_.stop || os::now_ns() >= limit_ns; });
    ending.finish();
    if (failure) std::rethrow_exception(failure);
}

void Session::tell_what_is_left() {
    if (const auto stopper = reporter_.stopper())
        log_.notice("stopped-at-hit",
                    fmt::format("process {0} is stopped at that hit. Debug it with: gdb -p {0}   "
                                "Let it go on with: kill -CONT {0}",
                                stopper->value));
    const auto is_alive = [](const control::Process* process) {
        return os::live_thread_of(process->pid).has_value();
    };
    if (request_.launches() && !controller_.command() && !reporter_.has_enough() &&
        std::ranges::any_of(controller_.processes().all(), is_alive))
        log_.gap("children-outlived",
                 "the watch ended with the command, while processes that it had forked ran on");
    log_.publish();
}

}  // namespace trapline::watch
