#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace trapline::cli {

/// While it lives, tells on standard error that work is going on, if that is a terminal and the work takes
/// more than a moment. The line is erased at the end.
class ProgressLine {
public:
    explicit ProgressLine(std::string activity);
    ~ProgressLine();

    /// From 0 to 1. Until it is set, the line shows the time spent.
    void set_share(double share) noexcept { share_ = share; }

    /// Erases the line, and keeps it away for as long as the result lives.
    std::unique_lock<std::mutex> hide();

private:
    void animate();

    std::string activity_;
    std::atomic<double> share_ = -1;
    std::mutex mutex_;
    std::condition_variable wake_;
    bool done_ = false;
    bool drawn_ = false;
    std::thread thread_;
};

}  // namespace trapline::cli
