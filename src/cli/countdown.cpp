#include "cli/countdown.hpp"

#include <poll.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <string_view>
#include <tuple>

#include "os/clock.hpp"
#include "trapline/types.hpp"

namespace trapline::cli {
namespace {

/// When the first signal came, and the first other than SIGINT; 0 until then.
std::atomic<std::uint64_t> first_signal_ns;
std::atomic<std::uint64_t> urgent_signal_ns;

std::uint64_t milliseconds_since(std::uint64_t time_ns) noexcept {
    return time_ns == 0 ? 0 : (os::now_ns() - time_ns) / os::millisecond;
}

}  // namespace

void start_countdown(int signal) noexcept {
    if (signal != SIGINT && urgent_signal_ns == 0) urgent_signal_ns = os::now_ns();
    if (first_signal_ns != 0) return;
    first_signal_ns = os::now_ns();
    constexpr timeval tick{0, 100'000};
    constexpr itimerval ticks{tick, tick};
    setitimer(ITIMER_REAL, &ticks, nullptr);
}

bool is_countdown_tick(const siginfo_t& info) noexcept {
    return info.si_signo == SIGALRM && info.si_code == SI_KERNEL && first_signal_ns != 0;
}

Stage countdown_stage() noexcept {
    const std::uint64_t waited = milliseconds_since(first_signal_ns);
    const std::uint64_t urged = std::max(waited / 5, milliseconds_since(urgent_signal_ns));
    return urged >= 1800   ? Stage::exit
           : urged >= 1500 ? Stage::drop_output
           : urged >= 1200 ? Stage::stop_now
           : waited >= 700 ? Stage::stop
                           : Stage::grace;
}

void exit_out_of_time(int signal) noexcept {
    constexpr std::string_view message =
        "trapline: no time was left to finish; the output may be cut short\n";
    pollfd room{STDERR_FILENO, POLLOUT, 0};
    if (poll(&room, 1, 0) > 0) std::ignore = write(STDERR_FILENO, message.data(), message.size());
    _exit(ExitStatus{.signal = signal}.shell_status());
}

}  // namespace trapline::cli
