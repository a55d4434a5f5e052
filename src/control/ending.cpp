#include "control/ending.hpp"

#include <fmt/format.h>
#include <unistd.h>

namespace trapline::control {

Ending::Ending(Controller& controller, run::RunLog& log, run::Controls& controls,
               std::function<void()> summarize)
    : controller_(controller), log_(log), controls_(controls), summarize_(std::move(summarize)) {
    controller_.tracer_.end_with_thread();
    if (!log_.may_outlive_host()) return;
    controller_.leaves_writes_ = true;
    controller_.tracer_.on_idle_tick([this]() noexcept {
        try {
            if (log_.must_stop_now() && !log_.has_finished()) summarize_and_release_host();
        } catch (const std::exception&) {
            // The wait must go on, or the program would keep our changes.
        }
    });
}

Ending::~Ending() {
    controller_.tracer_.on_idle_tick({});
}

void Ending::summarize_and_release_host() {
    log_.notice(
        "detach-delayed",
        fmt::format("a thread of the program cannot be left without harm yet; process {} stays behind "
                    "until it can, and must not be killed",
                    getpid()));
    summarize_();
    log_.release_host();
}

void Ending::finish() {
    constexpr std::chrono::milliseconds patience{200};
    trace::Tracer& tracer = controller_.tracer_;
    // The host stays for its command in any case.
    controller_.wait_for_command([&] { return controls_.stop || tracer.await_writes({}); });
    const bool is_done = tracer.await_writes(patience);
    if (!log_.has_finished()) is_done ? summarize_() : summarize_and_release_host();
    while (!tracer.await_writes(patience)) continue;
}

}  // namespace trapline::control
