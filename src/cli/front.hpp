// The process that the user knows, and what it and the worker say to each other. See worker.hpp.
#pragma once

#include <csignal>

#include "trapline/types.hpp"

namespace trapline::cli {

/// To the worker: a signal that the front got, as its value; or, without a value, that the front has died.
/// Without a command, SIGSTOP and SIGCONT say that the front has stopped and that it runs again.
inline int relay_signal() noexcept {
    return SIGRTMAX;
}

/// To the front: exit with the status that is its value; or, without one, take any stop signal that is
/// pending.
inline int suspend_signal() noexcept {
    return SIGRTMAX - 1;
}

/// Is ending the process the signal's default action?
bool is_terminating(int signal) noexcept;

/// Is it Ctrl-C or Ctrl-\, which a terminal sends to a whole job?
bool is_from_keyboard(const siginfo_t& info) noexcept;

/// Forks, and returns the front's id in the worker. There every signal is blocked, and `mask` is the mask
/// that trapline was given. The front never returns.
Pid fork_worker(bool starts_command, sigset_t& mask);

/// In the worker: makes the front stop as if by `signal`, so that the shell sees the job stop.
void suspend_front(Pid front, int signal) noexcept;

/// In the worker: makes the front exit now. Safe in a signal handler.
void dismiss_front(Pid front, int status) noexcept;

}  // namespace trapline::cli
