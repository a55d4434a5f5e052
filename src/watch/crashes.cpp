#include "watch/crashes.hpp"

#include <csignal>

#include "control/crash.hpp"

namespace trapline::watch {
namespace {

bool dumps_core(int signal) {
    constexpr std::array signals{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
    return std::ranges::count(signals, signal) != 0;
}

}  // namespace

control::Needs Crashes::needs(control::Process& /*process*/) {
    return {.crash = reporter_.request().options.selection.last.has_value()};
}

void Crashes::after_stop(const trace::Stop& stop) {
    if (stop.kind != trace::Stop::Kind::crash) return;
    const bool is_awaited = reporter_.request().options.selection.last && reporter_.is_root(stop.pid);
    if (!dumps_core(stop.signal) && !is_awaited) return;
    // The hits come first. A child that is not followed may be in the table only after them.
    controller_.hold(stop.pid);
    control::Process* process = controller_.processes().find(stop.pid);
    if (process == nullptr) return;
    reporter_.crash(control::describe_crash(*process, stop, stacks_));
}

}  // namespace trapline::watch
