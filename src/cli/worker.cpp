#include "cli/worker.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/countdown.hpp"
#include "cli/front.hpp"
#include "cli/progress.hpp"

namespace trapline::cli {
namespace {

/// What the signal handlers share with the worker.
struct {
    Pid front;
    bool starts_command = false;
    sigset_t ignored{};  ///< The signals that trapline was told to ignore, as by nohup.
    std::atomic<Run*> run;
    std::atomic<Watcher*> watcher;  ///< The same, unless it is a hunt.
    std::atomic<int> command;
    std::atomic<int> ending_signal;  ///< The first signal that asked us to end.
    std::atomic<bool> has_begun;     ///< The run has been made.
    std::atomic<bool> must_stop;
    std::atomic<bool> is_dismissed;  ///< The front has exited without waiting for the run to be made.
    std::atomic<bool> front_is_stopped;
} signal_state;

void act_on_signal(int signal, const siginfo_t& info) noexcept {
    const bool relayed = signal == relay_signal() && info.si_code == SI_QUEUE;
    const bool orphaned = signal == relay_signal() && !relayed;
    if (relayed) signal = info.si_value.sival_int;
    if (signal == SIGSTOP || signal == SIGCONT) {
        signal_state.front_is_stopped = signal == SIGSTOP;
        return;
    }
    if (signal == SIGUSR1) {
        if (Watcher* watcher = signal_state.watcher) watcher->flush_last();
        return;
    }
    // A shell starts background jobs with SIGINT ignored, but whoever sends us one means it.
    if (relayed && signal != SIGINT && sigismember(&signal_state.ignored, signal) == 1) return;
    // Ctrl-C has reached the command too, and what it does about it is worth watching.
    if (signal_state.starts_command && signal_state.has_begun && is_from_keyboard(info) &&
        kill(signal_state.command, 0) == 0)
        return;

    int earlier = 0;
    signal_state.ending_signal.compare_exchange_strong(earlier, signal);
    if (!is_countdown_tick(info)) start_countdown(orphaned ? SIGINT : signal);
    const Stage stage = countdown_stage();
    if (signal_state.starts_command && !orphaned && stage == Stage::grace) return;
    signal_state.must_stop = true;
    if (Run* run = signal_state.run) stage >= Stage::stop_now ? run->stop_now() : run->stop();
    // Setting up cannot be interrupted, and may be waiting for a download. The user need not wait with it.
    if (stage >= Stage::stop && !signal_state.has_begun && !signal_state.is_dismissed.exchange(true))
        dismiss_front(signal_state.front, ExitStatus{.signal = signal_state.ending_signal}.shell_status());
    // The helper restores the target without us. Once the front has gone, nobody is waiting.
    if (stage == Stage::exit && getppid() == signal_state.front.value && !signal_state.is_dismissed) {
        kill(signal_state.front.value, SIGCONT);
        exit_out_of_time(signal_state.ending_signal);
    }
}

void on_ending_signal(int signal, siginfo_t* info, void* /*context*/) noexcept {
    const int saved_errno = errno;
    act_on_signal(signal, *info);
    errno = saved_errno;
}

void catch_ending_signal(int signal) noexcept {
    struct sigaction action {};
    action.sa_sigaction = on_ending_signal;
    action.sa_flags = SA_SIGINFO | (signal == SIGALRM ? 0 : SA_RESTART);
    sigaction(signal, &action, nullptr);
}

/// These would stop or kill the worker over its output or the job's state. It must go on reading.
constexpr std::array harmless_signals{SIGPIPE, SIGXFSZ, SIGTSTP, SIGTTIN, SIGTTOU};

/// Until the command is forked, nothing new may be ignored or blocked, as it would inherit that. Handlers do
/// not outlive its exec.
void catch_signals_before_launch(const sigset_t& mask) noexcept {
    const std::initializer_list<int> faults{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
    sigemptyset(&signal_state.ignored);
    for (int signal = 1; signal <= SIGRTMAX; ++signal) {
        struct sigaction given {};
        if (sigaction(signal, nullptr, &given) != 0) continue;
        if (given.sa_handler == SIG_IGN)
            sigaddset(&signal_state.ignored, signal);
        else if (std::ranges::count(harmless_signals, signal) != 0)
            std::signal(signal, [](int) {});
        else if (is_terminating(signal) && std::ranges::count(faults, signal) == 0)
            catch_ending_signal(signal);
    }
    // Outside the terminal's job, a write could otherwise raise it over and over.
    if (!signal_state.starts_command) std::signal(SIGTTOU, SIG_IGN);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
}

/// While it lives, signals act on a run. Handlers run only on this thread, so they never see it half
/// destroyed.
class SignalRoute {
public:
    SignalRoute(Run& run, Watcher* watcher, Pid front) noexcept {
        for (const int signal : harmless_signals) std::signal(signal, SIG_IGN);
        sigset_t needed;
        sigemptyset(&needed);
        for (const int signal : {relay_signal(), SIGALRM}) {
            catch_ending_signal(signal);
            sigaddset(&needed, signal);
        }
        pthread_sigmask(SIG_UNBLOCK, &needed, nullptr);

        signal_state.run = &run;
        signal_state.watcher = watcher;
        signal_state.has_begun = true;
        if (getppid() != front.value) raise(relay_signal());
        if (signal_state.must_stop) run.stop();
    }
    SignalRoute(const SignalRoute&) = delete;

    ~SignalRoute() {
        signal_state.run = nullptr;
        signal_state.watcher = nullptr;
    }
};

/// Someone may have continued the command alone, and a front that is stopped cannot exit.
struct WakeFrontAtEnd {
    Pid front;
    ~WakeFrontAtEnd() {
        if (getppid() == front.value) kill(front.value, SIGCONT);
    }
};

/// For a run that the user ended before it began. Its command must not run on as if it had been wanted.
int abandon(Run& run) {
    const auto& start = std::get<Start>(*run.next());
    if (signal_state.starts_command && !start.pids.empty()) kill(start.pids.front().value, SIGKILL);
    return 0;
}

/// Gives every record to `outputs`. Returns how the command ended, if it has.
std::optional<ExitStatus> deliver_records(Run& run, Fanout& outputs, ProgressLine& progress, Pid front) {
    std::optional<ExitStatus> exit;
    while (const Record* record = run.next()) {
        if (const auto* start = std::get_if<Start>(record); start && !start->pids.empty())
            signal_state.command = start->pids.front().value;
        if (const auto* summary = std::get_if<Summary>(record)) exit = summary->exit;
        const auto* suspended = std::get_if<Suspended>(record);
        const bool is_unwanted = std::holds_alternative<Progress>(*record) &&
                                 (is_in_background(STDOUT_FILENO) || is_in_background(STDERR_FILENO));

        const auto hidden = progress.hide();
        outputs.set_job_stopped(signal_state.front_is_stopped);
        if (!is_unwanted) outputs.write(*record);
        if (suspended != nullptr || !run.ready()) outputs.flush();
        if (suspended != nullptr) suspend_front(front, suspended->signal);
        if (outputs.failed()) run.stop();
    }
    return exit;
}

/// `begin` makes the run, given what to tell of slow work.
int run_in_worker(bool starts_command, Fanout& outputs, const auto& begin) {
    signal_state.starts_command = starts_command;
    sigset_t mask;
    const Pid front = fork_worker(signal_state.starts_command, mask);
    const WakeFrontAtEnd wake{front};
    signal_state.front = front;
    catch_signals_before_launch(mask);

    ProgressLine progress("reading debug information");
    auto run = begin([&](std::string_view step) { progress.set_step(step); });
    Watcher* watcher = nullptr;
    if constexpr (std::same_as<decltype(run), Watcher>) watcher = &run;
    progress.set_activity("");
    const SignalRoute route(run, watcher, front);
    if (signal_state.is_dismissed) return abandon(run);

    std::optional<ExitStatus> exit;
    bool has_failed = false;
    try {
        exit = deliver_records(run, outputs, progress, front);
        outputs.check();
    } catch (const Error& error) {
        print_error(error.what(), error.remedy());
        has_failed = true;
    }
    if (!signal_state.starts_command) return has_failed ? status_failed : 0;
    // Also after a failure: the shell would take the terminal back from a command that still runs.
    if (!exit && !signal_state.must_stop)
        exit = run.wait_for_command([&](int signal) { suspend_front(front, signal); });
    if (has_failed) return status_failed;
    return exit.value_or(ExitStatus{.signal = signal_state.ending_signal}).shell_status();
}

}  // namespace

bool is_output_overdue() noexcept {
    return countdown_stage() >= Stage::drop_output;
}

int run_watch(const Target& target, const std::vector<std::string>& specs, WatchOptions options,
              Fanout& outputs) {
    return run_in_worker(!target.command.empty(), outputs, [&](auto on_slow_work) {
        options.on_slow_work = on_slow_work;
        return Watcher(target, specs, std::move(options));
    });
}

int run_why(const std::vector<std::string>& command, ExplainOptions options, Fanout& outputs) {
    return run_in_worker(true, outputs, [&](auto on_slow_work) {
        options.on_slow_work = on_slow_work;
        return Explainer(command, std::move(options));
    });
}

int run_hunt(const Target& target, HuntKind kind, HuntOptions options, Fanout& outputs) {
    return run_in_worker(!target.command.empty(), outputs, [&](auto on_slow_work) {
        options.on_slow_work = on_slow_work;
        return Hunter(target, kind, std::move(options));
    });
}

}  // namespace trapline::cli
