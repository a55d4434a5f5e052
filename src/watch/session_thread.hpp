// Running a session on a thread of its own.
#pragma once

#include <atomic>
#include <csignal>
#include <future>
#include <thread>

#include "trapline/launch.hpp"
#include "watch/outbox.hpp"

namespace trapline::watch {

/// What other threads and signal handlers ask of a session.
struct Controls {
    std::atomic<bool> stop = false;
    std::atomic<bool> flush_last = false;
};

/// The program's handlers run on its own threads. Those for faults cannot.
inline void block_asynchronous_signals() noexcept {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

/// A session has a thread to itself, since only the thread that has attached can trace, and only the one
/// that has forked a command can wait for it without taking the program's other children.
template <typename Session, typename Request>
class SessionThread {
public:
    /// Returns once the session has been made, or throws what making it threw.
    explicit SessionThread(Request request) : request_(std::move(request)) {
        std::promise<void> armed;
        auto outcome = armed.get_future();
        thread_ = std::jthread([this, armed = std::move(armed)]() mutable { work(armed); });
        outcome.get();
    }
    SessionThread(const SessionThread&) = delete;

    ~SessionThread() {
        outbox.abandon();
        controls.stop = true;
    }

    Outbox outbox;
    Controls controls;

private:
    void work(std::promise<void>& armed) noexcept {
        std::optional<Session> session;
        try {
            // The command gets the signal mask that this thread began with.
            std::optional<SuspendedChild> child;
            if (request_.launches()) child = fork_command(request_);
            block_asynchronous_signals();
            session.emplace(request_, outbox, controls, std::move(child));
        } catch (...) {
            return armed.set_exception(std::current_exception());
        }
        armed.set_value();
        try {
            session->run();
            outbox.close(nullptr);
        } catch (...) {
            outbox.close(std::current_exception());
        }
    }

    Request request_;
    std::jthread thread_;
};

}  // namespace trapline::watch
