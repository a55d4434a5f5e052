#include "run/helper.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "os/fork.hpp"
#include "os/proc.hpp"
#include "os/quiet_thread.hpp"
#include "os/signals.hpp"

namespace trapline::run {
namespace {

SharedState* map_shared_state() {
    void* page =
        mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) throw Error::from_errno(errno, "cannot map memory for a helper process");
    return new (page) SharedState;
}

std::vector<Pid> processes_of(const Target& target) {
    std::vector<Pid> processes = target.processes;
    for (const Tid tid : target.threads)
        if (const auto owner = os::process_of(tid)) processes.push_back(*owner);
    return processes;
}

/// Opening this file takes the same permission as PTRACE_SEIZE.
bool is_denied_tracing(Pid pid) {
    return !os::Descriptor::open(os::proc_path(pid, "mem"), O_RDONLY) && (errno == EACCES || errno == EPERM);
}

}  // namespace

void Helper::Unmap::operator()(SharedState* shared) const noexcept {
    munmap(shared, sizeof *shared);
}

Helper::Helper(Job job) : job_(std::move(job)), host_(getpid()), shared_(map_shared_state()) {
    if (std::ranges::count(processes_of(job_.target), host_) != 0)
        throw Error(Error::Kind::usage, "a Watcher cannot watch its own process", "use a Watchpoint");
    if (!start_process()) start_thread();
}

Helper::~Helper() {
    // In a fork of the host, this object is only a copy.
    if (getpid() != host_.value) {
        if (thread_.joinable()) thread_.detach();
        return;
    }
    shutdown(socket_.get(), SHUT_RDWR);
    try {
        if (!await_end()) {
            os::start_quiet_thread([helper = process_] { waitpid(helper.value, nullptr, 0); }).detach();
            return;
        }
    } catch (const std::exception&) {
        // Without a thread, we wait here.
    }
    reap();
}

bool Helper::await_end() const noexcept {
    constexpr int period_ms = 10;
    const os::Descriptor process = os::Descriptor::of_process(process_);
    pollfd end{process.get(), POLLIN, 0};
    while (process && poll(&end, 1, period_ms) <= 0)
        if (shared_->helper_stays) return false;
    return true;
}

os::Descriptor Helper::connect() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
        throw Error::from_errno(errno, "cannot start a helper process", "raise the limit: ulimit -n");
    socket_ = os::Descriptor(ends[0]);
    return os::Descriptor(ends[1]);
}

bool Helper::start_process() {
    std::vector<Pid> traceable = processes_of(job_.target);
    std::erase_if(traceable, is_denied_tracing);
    bool may_trace = true;
    {
        std::unique_lock lock(os::fork_mutex());
        const os::Descriptor helpers_end = connect();
        const auto self = os::Descriptor::of_process(host_);
        Host host{host_, helpers_end.get(), self.get(), shared_.get()};
        process_ = os::fork_with_signals_blocked(host.signal_mask);
        if (process_ == Pid()) {
            lock.unlock();
            socket_.close();
            // No exception may take the child back into the host's code.
            [&]() noexcept {
                may_trace = std::ranges::none_of(traceable, is_denied_tracing);
                send(host.socket, &may_trace, sizeof may_trace, MSG_NOSIGNAL);
                if (!may_trace) _exit(0);
                serve_and_exit(job_, host);
            }();
        }
    }
    TEMP_FAILURE_RETRY(recv(socket_.get(), &may_trace, sizeof may_trace, 0));
    if (!may_trace) reap();
    return may_trace;
}

void Helper::start_thread() {
    thread_ = os::start_quiet_thread([this, helpers_end = connect()] {
        serve(job_, {.pid = host_, .socket = helpers_end.get(), .shared = shared_.get()});
    });
}

std::optional<ExitStatus> Helper::reap() noexcept {
    const Pid process = std::exchange(process_, Pid());
    int status = 0;
    if (process == Pid() || TEMP_FAILURE_RETRY(waitpid(process.value, &status, 0)) < 0) return {};
    return os::exit_status_of(status);
}

Error Helper::explain_early_end() {
    const int signal = reap().value_or(ExitStatus()).signal;
    return {Error::Kind::system,
            signal != 0 ? fmt::format("the helper process was killed by {}", os::name_of_signal(signal))
                        : "the helper process ended before the run did",
            "the records are cut short, and the program may still have breakpoints or protected pages"};
}

}  // namespace trapline::run
