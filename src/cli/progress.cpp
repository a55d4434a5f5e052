#include "cli/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "cli/outputs.hpp"

namespace trapline::cli {

ProgressLine::ProgressLine(std::string activity) : activity_(std::move(activity)) {
    if (isatty(STDERR_FILENO) != 0 && terminal_is_capable()) thread_ = std::thread([this] { animate(); });
}

ProgressLine::~ProgressLine() {
    if (!thread_.joinable()) return;
    {
        const auto lock = hide();
        done_ = true;
    }
    wake_.notify_one();
    thread_.join();
}

std::unique_lock<std::mutex> ProgressLine::hide() {
    std::unique_lock lock(mutex_);
    if (std::exchange(drawn_, false)) print_to_stderr("\r\033[K");
    return lock;
}

void ProgressLine::animate() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);

    const auto began = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    for (int wait_ms = 500;
         !wake_.wait_for(lock, std::chrono::milliseconds(wait_ms), [this] { return done_; }); wait_ms = 100) {
        const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - began;
        const double share = share_;
        print_to_stderr(share < 0 ? fmt::format("\r{}: {:.1f} s\033[K", activity_, spent.count())
                                  : fmt::format("\r{}: {:.0f}%\033[K", activity_, share * 100));
        drawn_ = true;
    }
}

}  // namespace trapline::cli
