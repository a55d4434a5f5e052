#include "ptrace/ticker.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>

#include "os/clock.hpp"
#include "trapline/error.hpp"

namespace trapline::trace {
namespace {

constexpr int tick_signal = SIGURG;
constexpr int own_tracees = __WALL | __WNOTHREAD | WUNTRACED;

/// A process has one handler for the signal, so all its tickers share this.
struct TickHandler {
    std::mutex mutex;
    int users = 0;
    struct sigaction previous {};
};

TickHandler tick_handler;

/// `code` is a signal, or stands for another kind of stop. The rest may be ours, or are raised again.
bool is_usually_sent(int code) noexcept {
    return code < NSIG && code != SIGSTOP && code != SIGTRAP && code != SIGSEGV;
}

void on_tick(int number, siginfo_t* info, void* context) {
    if ((info->si_code == SI_TIMER || info->si_code == SI_QUEUE) && info->si_value.sival_ptr == &tick_handler)
        return;
    const struct sigaction& previous = tick_handler.previous;
    if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) return;
    if ((previous.sa_flags & SA_SIGINFO) != 0)
        previous.sa_sigaction(number, info, context);
    else
        previous.sa_handler(number);
}

}  // namespace

void Ticker::start() {
    if (timer_) return;
    timer_t timer{};
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = tick_signal;
    event.sigev_value.sival_ptr = &tick_handler;
    event._sigev_un._tid = gettid();
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0)
        throw Error::from_errno(errno, "cannot create a timer", "raise the limit on signals (ulimit -i)");
    timer_ = timer;
    sigemptyset(&only_tick_);
    sigaddset(&only_tick_, tick_signal);
    pthread_sigmask(SIG_BLOCK, &only_tick_, &mask_before_);

    const std::lock_guard lock(tick_handler.mutex);
    if (tick_handler.users++ == 0) {
        struct sigaction action {};
        action.sa_sigaction = on_tick;
        action.sa_flags = SA_SIGINFO;
        sigaction(tick_signal, &action, &tick_handler.previous);
    }
    set_period(period_);
}

Ticker::~Ticker() {
    if (!timer_) return;
    timer_delete(*timer_);
    // A tick that is still pending goes to our handler here, and not to the program's later.
    pthread_sigmask(SIG_UNBLOCK, &only_tick_, nullptr);
    if (sigismember(&mask_before_, tick_signal) != 0) pthread_sigmask(SIG_BLOCK, &only_tick_, nullptr);
    const std::lock_guard lock(tick_handler.mutex);
    if (--tick_handler.users == 0) sigaction(tick_signal, &tick_handler.previous, nullptr);
}

void Ticker::end_wait_of(pthread_t thread) noexcept {
    pthread_sigqueue(thread, tick_signal, {.sival_ptr = &tick_handler});
}

void Ticker::set_period(std::chrono::nanoseconds period) noexcept {
    period_ = period;
    const timespec every{period.count() / 1'000'000'000, period.count() % 1'000'000'000};
    const itimerspec setting{every, every};
    if (timer_) timer_settime(*timer_, 0, &setting, nullptr);
}

/// While stops follow one another closely, waking us costs more than all else that a stop does.
std::optional<WaitStatus> Ticker::spin(int id) noexcept {
    constexpr std::uint64_t longest_spin_ns = 50'000;
    constexpr unsigned longest_backoff = 255;
    if (waits_until_spin_ != 0) {
        --waits_until_spin_;
        return {};
    }
    std::optional<WaitStatus> found;
    const std::uint64_t until_ns = os::now_ns() + longest_spin_ns;
    do found = try_wait(id, WNOHANG);
    while (!found && errno == 0 && os::now_ns() < until_ns);
    spin_backoff_ = found ? spin_backoff_ / 2 : std::min(2 * spin_backoff_ + 1, longest_backoff);
    waits_until_spin_ = found ? 0 : spin_backoff_;
    return found;
}

std::optional<WaitStatus> Ticker::wait(int id) noexcept {
    if (const auto soon = spin(id)) return soon;
    pthread_sigmask(SIG_UNBLOCK, &only_tick_, nullptr);
    const auto found = try_wait(id, 0);
    const int error_number = errno;
    pthread_sigmask(SIG_BLOCK, &only_tick_, nullptr);
    if (!found && error_number == EINTR && on_idle) on_idle();
    errno = error_number;
    return found;
}

std::optional<WaitStatus> Ticker::try_wait(int id, int flags) const noexcept {
    errno = 0;
    if (peeks_ && id == -1) {
        siginfo_t next{};
        if (waitid(P_ALL, 0, &next, own_tracees | WEXITED | WNOWAIT | flags) != 0 || next.si_pid == 0)
            return {};
        if (next.si_code == CLD_TRAPPED && is_usually_sent(next.si_status))
            return WaitStatus{next.si_pid, W_STOPCODE(next.si_status), true};
        id = next.si_pid;
    }
    WaitStatus found;
    found.id = waitpid(id, &found.status, own_tracees | flags);
    return found.id > 0 ? std::optional(found) : std::nullopt;
}

void Ticker::consume(WaitStatus peeked) noexcept {
    siginfo_t ignored{};
    waitid(P_PID, peeked.id, &ignored, own_tracees | WNOHANG);
}

}  // namespace trapline::trace
