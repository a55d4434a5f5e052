// The time that trapline has left once a signal has asked it to end. All of this is safe in a signal handler.
#pragma once

#include <csignal>

namespace trapline::cli {

/// What is due by now. Each stage includes those before it.
enum class Stage {
    /// A command may have been sent the same signal, as by timeout(1), and may still end by itself.
    grace,
    stop,
    stop_now,     ///< See `Run::stop_now`.
    drop_output,  ///< An output that is blocked is given up.
    exit,         ///< Two seconds have nearly passed.
};

/// From now on SIGALRM comes ten times a second, which also interrupts a write that is blocked. After SIGINT,
/// which a person sends who wants the results, the stages after `stop` take five times as long to come. Any
/// other signal overrides that.
void start_countdown(int signal) noexcept;

bool is_countdown_tick(const siginfo_t& info) noexcept;

Stage countdown_stage() noexcept;

/// Says that the output may be cut short, if standard error takes that at once, and exits as if by `signal`.
[[noreturn]] void exit_out_of_time(int signal) noexcept;

}  // namespace trapline::cli
