// Signals, and how processes end.
#pragma once

#include <string>

#include "trapline/types.hpp"

namespace trapline::os {

/// "SIGUSR1" or "SIGRTMIN+3"; "SIG32" for one that the C library keeps for itself.
std::string name_of_signal(int signal);

/// From what `waitpid` gave for a process that has ended.
ExitStatus exit_status_of(int wait_status) noexcept;

}  // namespace trapline::os
