#pragma once

#include <chrono>
#include <csignal>
#include <ctime>
#include <functional>
#include <optional>

#include "ptrace/wait_status.hpp"

namespace trapline::trace {

/// `waitpid` with a timeout. No descriptor tells of a ptrace stop, and SIGCHLD belongs to the program that
/// uses us, so a timer interrupts the wait with a SIGURG for the calling thread alone. Other SIGURGs go
/// to the handler that the program had.
class Ticker {
public:
    Ticker() = default;
    Ticker(const Ticker&) = delete;
    ~Ticker();

    /// Makes the timer and installs the handler, unless that is done. It must come before `wait`.
    void start();
    void set_period(std::chrono::nanoseconds period) noexcept;

    /// For `id`, or with -1 for any child or tracee of the calling thread, until the next tick at most.
    /// Without a result, errno is EINTR or ECHILD.
    std::optional<WaitStatus> wait(int id) noexcept;

    static std::optional<WaitStatus> poll() noexcept;

    /// Called when a tick has ended a `wait`. It must not throw.
    std::function<void()> on_idle;

private:
    std::optional<timer_t> timer_;
    std::chrono::nanoseconds period_ = std::chrono::milliseconds(5);
    sigset_t only_tick_{};
    sigset_t mask_before_{};
};

}  // namespace trapline::trace
