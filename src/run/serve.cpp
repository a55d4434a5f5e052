#include "run/serve.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>

#include "os/quiet_thread.hpp"
#include "run/outbox.hpp"

namespace trapline::run {
namespace {

constexpr std::array ending_signals{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// Only ever set in a helper process.
volatile std::sig_atomic_t got_ending_signal = 0;

/// For use in a `catch`.
Error current_error() {
    try {
        throw;
    } catch (const Error& error) {
        return error;
    } catch (const std::bad_alloc&) {
        return {Error::Kind::exhausted, "trapline ran out of memory",
                "watch less at once, or raise the limit: ulimit -v", ENOMEM};
    } catch (const std::exception& error) {
        return {Error::Kind::system, std::string("internal error: ") + error.what()};
    } catch (...) {
        return {Error::Kind::system, "internal error of an unknown type"};
    }
}

/// The host's handlers must not run in the helper. SIGBUS and SIGURG are left: trapline may have installed
/// its own handlers for them in the host, and would not install them again.
void reset_hosts_handlers() noexcept {
    std::set_terminate(std::abort);
    for (int signal = 1; signal < NSIG; ++signal) {
        struct sigaction action {};
        if (signal == SIGBUS || signal == SIGURG || sigaction(signal, nullptr, &action) != 0) continue;
        if (action.sa_handler != SIG_IGN) std::signal(signal, SIG_DFL);
    }
}

/// A fault that is blocked kills, whatever its handler.
void unblock_faults() noexcept {
    sigset_t faults;
    sigemptyset(&faults);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS}) sigaddset(&faults, fault);
    pthread_sigmask(SIG_UNBLOCK, &faults, nullptr);
}

std::vector<int> descriptors_inherited_from(const Host& host) {
    std::vector<int> found;
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored))
        found.push_back(std::stoi(entry.path().filename()));
    // One of them was the directory's own.
    std::erase_if(found,
                  [&](int fd) { return fd == host.socket || fd == host.pidfd || fcntl(fd, F_GETFD) < 0; });
    return found;
}

/// Closes the files, but keeps their numbers taken. The helper has a copy of every object of the host, and
/// one that used its number, as in a fork handler, must not reach a file of the session.
void release_descriptors(const std::vector<int>& descriptors) {
    const auto placeholder = os::Descriptor::open("/", O_PATH);
    if (!placeholder) throw Error::from_errno(errno, "cannot open a file", "raise the limit: ulimit -n");
    for (const int fd : descriptors) dup3(placeholder.get(), fd, O_CLOEXEC);
}

SuspendedChild launch_command(const Job& job, const Host& host) {
    return launch(job.target.command, [&] {
        constexpr unsigned long query = 0xffffffff;
        if (job.no_aslr) personality(static_cast<unsigned>(personality(query)) | ADDR_NO_RANDOMIZE);
        pthread_sigmask(SIG_SETMASK, &host.signal_mask, nullptr);
    });
}

class Server {
public:
    Server(const Job& job, const Host& host)
        : job_(job),
          host_(host),
          is_process_(getpid() != host.pid.value),
          inherited_(is_process_ ? descriptors_inherited_from(host) : std::vector<int>()),
          outbox_(host.socket, *host.shared) {
        sigfillset(&mask_while_waiting_);
    }

    void start_session() {
        // With a command, the helper is in the host's process group, and such a signal is meant for that.
        if (is_process_ && job_.target.command.empty())
            for (const int signal : ending_signals) wake_on(signal, [](int) { got_ending_signal = 1; });

        // Not on this thread, whose stack is the host's and may be small.
        session_ = os::start_quiet_thread([this] { run_session(); });
    }

    /// Returns when the session and the command are over and all is sent, or else the host has gone.
    void attend() {
        while (!session_is_over_) wait(outbox_.send_more());
        session_.join();

        outbox_.end(failure_ ? Encoder::encode(*failure_) : "");
        if (command_ != Pid()) wake_on(SIGCHLD, [](int) {});
        while (!host_has_gone_) {
            if (command_ != Pid()) report_command_status();
            const bool has_unsent = outbox_.send_more();
            if (!has_unsent && command_ == Pid()) break;
            wait(has_unsent);
        }
    }

private:
    void wake_on(int signal, void (*handler)(int)) noexcept {
        std::signal(signal, handler);
        sigdelset(&mask_while_waiting_, signal);
    }

    void run_session() noexcept {
        unblock_faults();
        try {
            RunLog log(outbox_, host_.pid);
            std::optional<SuspendedChild> child;
            if (!job_.target.command.empty()) child = launch_command(job_, host_);
            if (child) command_ = child->pid();
            if (is_process_) {
                // Only now: the command inherits the descriptors, and a SIGCHLD that is ignored.
                std::signal(SIGCHLD, SIG_DFL);
                release_descriptors(inherited_);
            } else {
                log.warn(
                    "no-helper",
                    "only this process may trace the target, so no helper process does: if this process is "
                    "killed, the target may crash; let the target call prctl(PR_SET_PTRACER, getppid())");
            }
            job_.session(log, host_.shared->controls, std::move(child));
        } catch (...) {
            failure_ = current_error();
        }
        session_is_over_ = true;
        eventfd_write(outbox_.wakeup(), 1);
    }

    /// Until the socket has room, if that is wanted, or until anything else happens.
    void wait(bool for_room) noexcept {
        std::array<pollfd, 3> sources{{{outbox_.wakeup(), POLLIN, 0},
                                       {host_.socket, static_cast<short>(for_room ? POLLOUT : 0), 0},
                                       {host_.pidfd, POLLIN, 0}}};
        ppoll(sources.data(), host_has_gone_ ? 1 : sources.size(), nullptr, &mask_while_waiting_);
        eventfd_t wakeups = 0;
        eventfd_read(outbox_.wakeup(), &wakeups);
        host_has_gone_ |= (sources[1].revents & ~POLLOUT) != 0 || sources[2].revents != 0;
        if (host_has_gone_) outbox_.abandon();
        if (host_has_gone_ || got_ending_signal != 0) host_.shared->controls.stop = true;
    }

    void report_command_status() {
        int status = 0;
        const pid_t changed = waitpid(command_.value, &status, WNOHANG | WUNTRACED);
        if (changed > 0)
            outbox_.post(Message::command_status, {reinterpret_cast<const char*>(&status), sizeof status});
        // Without the child, the session has reaped it.
        if (changed < 0 || (changed > 0 && !WIFSTOPPED(status))) command_ = Pid();
    }

    const Job& job_;
    const Host& host_;
    const bool is_process_;
    const std::vector<int> inherited_;
    Outbox outbox_;
    sigset_t mask_while_waiting_{};
    bool host_has_gone_ = false;

    // The session's thread writes these.
    Pid command_;  ///< Until it is known to have been reaped.
    std::optional<Error> failure_;
    std::atomic<bool> session_is_over_ = false;

    std::jthread session_;
};

}  // namespace

void serve(const Job& job, const Host& host) noexcept {
    bool has_begun = false;
    try {
        Server server(job, host);
        server.start_session();
        has_begun = true;
        server.attend();
    } catch (...) {
        // If a message has been sent in part, another would be read as its rest.
        if (!has_begun) {
            const std::string message = frame(Message::end, Encoder::encode(current_error()));
            send(host.socket, message.data(), message.size(), MSG_NOSIGNAL);
        }
    }
    shutdown(host.socket, SHUT_WR);
}

void serve_and_exit(const Job& job, const Host& host) noexcept {
    // Fork has given the helper copies of the host's watchpoints.
    prctl(PR_TASK_PERF_EVENTS_DISABLE);
    prctl(PR_SET_NAME, "trapline-helper");
    reset_hosts_handlers();
    // Outside the host's process group, the helper also survives a SIGKILL to the group. With a command it
    // stays: a command inherits the group, and job control needs its parent in the same one.
    if (job.target.command.empty()) setpgid(0, 0);
    // Each thread of a target needs descriptors of its own. `launch` gives the command the old limit.
    os::raise_descriptor_limit();
    serve(job, host);
    _exit(0);
}

}  // namespace trapline::run
