#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace trapline::cli {

/// Tells on standard error that work is going on, if that is a terminal and the work takes more than a
/// moment. The line is erased when the work ends.
class ProgressLine {
public:
    explicit ProgressLine(std::string activity);
    ~ProgressLine();

    /// Both may be called from any thread, and never wait for the terminal. A step is shown in place of the
    /// activity; empty text ends either.
    void set_activity(std::string_view activity) { change(activity_, activity); }
    void set_step(std::string_view step) { change(step_, step); }

    /// From 0 to 1. Until it is set, the line shows the time spent.
    void set_share(double share) noexcept { share_ = share; }

    /// Erases the line, and keeps it away for as long as the result lives.
    std::unique_lock<std::mutex> hide();

private:
    void change(std::string& text, std::string_view value);
    bool is_idle() const noexcept { return activity_.empty() && step_.empty(); }
    /// Empty if nothing is to be shown yet.
    std::string wording() const;
    void animate();

    std::mutex state_mutex_;
    std::condition_variable wake_;
    std::string activity_;
    std::string step_;
    std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
    bool done_ = false;
    std::atomic<double> share_ = -1;

    std::mutex screen_mutex_;
    bool drawn_ = false;
    std::jthread thread_;
};

}  // namespace trapline::cli
