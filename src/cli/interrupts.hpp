// Signals to trapline while it only waits for a target, as in `stat` and `after`.
#pragma once

#include <csignal>
#include <functional>
#include <optional>

#include "trapline/types.hpp"

namespace trapline::cli {

/// While it lives, signals that would end trapline call `Observer::stop` instead, so that the results
/// are still printed. A command that trapline has started is sent the signal, unless the terminal has done
/// that, and is waited for; after SIGTERM only for a moment. There can be one at a time.
class Interrupts {
public:
    /// Its functions run in a signal handler.
    struct Observer {
        std::function<std::optional<Pid>()> command;
        std::function<void()> stop;
        bool starts_command = false;
        bool stops_command = false;  ///< Then the command must be continued, to act on a signal.
    };

    explicit Interrupts(Observer observer);
    Interrupts(const Interrupts&) = delete;
    ~Interrupts();

    bool any() const noexcept { return any_ != 0; }
    /// The status to exit with if no command has ended.
    ExitStatus status_without_command() const noexcept {
        return {.signal = any() && observer_.starts_command ? SIGTERM : 0};
    }

private:
    static void on_signal(int signal, siginfo_t* info, void* context);
    static void on_tick(int signal);

    Observer observer_;
    volatile std::sig_atomic_t any_ = 0;
};

/// Call it first: a closed pipe becomes an error of the write, and a command's status can be waited for.
void prepare_signals();

}  // namespace trapline::cli
