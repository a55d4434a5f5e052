#include "trapline/watcher.hpp"

#include <csignal>
#include <future>
#include <thread>

#include "watch/session.hpp"
#include "watch/targets.hpp"

namespace trapline {
namespace {

/// The program's handlers run on its own threads. Those for faults cannot.
void block_asynchronous_signals() noexcept {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace

std::string_view to_string(Engine engine) noexcept {
    constexpr std::array<std::string_view, 4> names{"auto", "bpf", "perf", "ptrace"};
    return names[static_cast<std::size_t>(engine)];
}

/// The session has a thread to itself, since only the thread that has attached can trace, and only the one
/// that has forked a command can wait for it without taking the program's other children.
class Watcher::Run {
public:
    explicit Run(watch::Request request) : request_(std::move(request)) {
        std::promise<void> armed;
        auto outcome = armed.get_future();
        thread_ = std::jthread([this, armed = std::move(armed)]() mutable { work(armed); });
        outcome.get();
    }
    Run(const Run&) = delete;

    ~Run() {
        outbox.abandon();
        controls.stop = true;
    }

    watch::Outbox outbox;
    watch::Controls controls;

private:
    void work(std::promise<void>& armed) noexcept {
        std::optional<watch::Session> session;
        try {
            // The command gets the signal mask that this thread began with.
            std::optional<SuspendedChild> child;
            if (request_.launches()) child = watch::fork_command(request_);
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

    watch::Request request_;
    std::jthread thread_;
};

Watcher::Watcher(Target target, const std::vector<std::string>& specs, WatchOptions options)
    : run_(std::make_unique<Run>(watch::Request(std::move(target), specs, std::move(options)))) {}

Watcher::Watcher(Pid pid, const std::vector<std::string>& specs, WatchOptions options)
    : Watcher(Target{.processes = {pid}}, specs, std::move(options)) {}

Watcher::Watcher(Watcher&&) noexcept = default;
Watcher& Watcher::operator=(Watcher&&) noexcept = default;
Watcher::~Watcher() = default;

const Record* Watcher::next() {
    return run_->outbox.next();
}

bool Watcher::ready() const {
    return run_->outbox.ready();
}

void Watcher::stop() noexcept {
    run_->controls.stop = true;
}

void Watcher::flush_last() noexcept {
    run_->controls.flush_last = true;
}

Watcher::Iterator& Watcher::Iterator::operator++() {
    hit_ = nullptr;
    while (hit_ == nullptr) {
        const Record* record = watcher_->next();
        if (record == nullptr) break;
        hit_ = std::get_if<Hit>(record);
    }
    return *this;
}

Watcher::Iterator Watcher::begin() {
    Iterator first;
    first.watcher_ = this;
    return ++first;
}

}  // namespace trapline
