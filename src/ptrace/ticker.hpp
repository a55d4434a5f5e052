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

    std::optional<WaitStatus> poll() const noexcept { return try_wait(-1, WNOHANG); }

    /// If the tracer dies at a signal-delivery-stop that it has waited for, the kernel discards the signal.
    /// From now on, a wait for any tracee only peeks at the stop for a signal that was sent. The stop is
    /// reported again until the thread is resumed, or until `consume`.
    void peek_at_signals() noexcept { peeks_ = true; }
    static void consume(WaitStatus peeked) noexcept;

    /// From another thread: gives the thread of a started ticker a tick now.
    static void end_wait_of(pthread_t thread) noexcept;

    /// Called when a tick has ended a `wait`. It must not throw.
    std::function<void()> on_idle;

private:
    /// Without a result, errno is set, or is 0 if WNOHANG found nothing.
    std::optional<WaitStatus> try_wait(int id, int flags) const noexcept;
    std::optional<WaitStatus> spin(int id) noexcept;

    bool peeks_ = false;
    /// After a `spin` in vain, so many waits go without one; twice as many after the next.
    unsigned spin_backoff_ = 0;
    unsigned waits_until_spin_ = 0;
    std::optional<timer_t> timer_;
    std::chrono::nanoseconds period_ = std::chrono::milliseconds(5);
    sigset_t only_tick_{};
    sigset_t mask_before_{};
};

}  // namespace trapline::trace
