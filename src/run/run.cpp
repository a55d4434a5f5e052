#include "trapline/run.hpp"

#include <sys/eventfd.h>
#include <sys/wait.h>

#include <cerrno>
#include <utility>

#include "os/signals.hpp"
#include "run/outbox.hpp"
#include "run/run_state.hpp"

namespace trapline {
namespace {

void clear_eventfd(const os::Descriptor& event) noexcept {
    eventfd_t count = 0;
    eventfd_read(event.get(), &count);
}

}  // namespace

Run::State::State(run::Job job, run::Inbox::SlowWorkHandler on_slow_work)
    : stop_event(run::open_eventfd()), helper(std::move(job)), inbox(helper, std::move(on_slow_work)) {
    inbox.wait({});
    if (!inbox.has_record()) inbox.throw_failure();
}

Run::Run(std::unique_ptr<State> state) noexcept : state_(std::move(state)) {}
Run::Run(Run&&) noexcept = default;
Run& Run::operator=(Run&&) noexcept = default;
Run::~Run() = default;

const Record* Run::next() {
    run::Inbox& inbox = state_->inbox;
    inbox.wait({});
    if (!inbox.has_record()) {
        if (!std::exchange(state_->finished, true)) clear_eventfd(state_->stop_event);
        inbox.throw_failure();
        return nullptr;
    }
    const Record& record = inbox.take();
    if (const auto* summary = std::get_if<Summary>(&record)) state_->command_exit = summary->exit;
    return &record;
}

const Record* Run::next(std::chrono::nanoseconds timeout) {
    return state_->inbox.wait(timeout) ? next() : nullptr;
}

bool Run::finished() const noexcept {
    return state_->finished;
}

bool Run::ready() const {
    return state_->inbox.wait(std::chrono::nanoseconds(0));
}

int Run::descriptor() const noexcept {
    return state_->helper.socket();
}

void Run::stop() noexcept {
    const int saved_errno = errno;
    state_->helper.shared().controls.stop = true;
    eventfd_write(state_->stop_event.get(), 1);
    errno = saved_errno;
}

void Run::stop_now() noexcept {
    stop();
    state_->helper.shared().controls.stop_now = true;
}

std::optional<ExitStatus> Run::wait_for_command(const std::function<void(int)>& on_suspended) {
    while (next() != nullptr) continue;
    while (!state_->command_exit) {
        const auto status = state_->inbox.next_command_status(state_->stop_event.get());
        if (!status) break;
        if (!WIFSTOPPED(*status))
            state_->command_exit = os::exit_status_of(*status);
        else if (on_suspended)
            on_suspended(WSTOPSIG(*status));
    }
    clear_eventfd(state_->stop_event);
    return state_->command_exit;
}

}  // namespace trapline
