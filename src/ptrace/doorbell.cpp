#include "ptrace/doorbell.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "os/quiet_thread.hpp"
#include "ptrace/ticker.hpp"

namespace trapline::trace {

Doorbell::Doorbell() : descriptors_(epoll_create1(EPOLL_CLOEXEC)), end_(eventfd(0, EFD_CLOEXEC)) {
    add(end_.get());
    listener_ = os::start_quiet_thread([this] { listen(); });
}

Doorbell::~Doorbell() {
    const std::lock_guard lock(mutex_);
    is_ending_ = true;
    changed_.notify_one();
    eventfd_write(end_.get(), 1);
}

void Doorbell::add(int fd) {
    epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
    if (epoll_ctl(descriptors_.get(), EPOLL_CTL_ADD, fd, &event) != 0)
        throw Error::from_errno(errno, "cannot wait for page faults", "raise the limit with 'ulimit -n'");
}

std::vector<int> Doorbell::readable() const {
    std::array<epoll_event, 16> events{};
    std::vector<int> found(std::max(0, epoll_wait(descriptors_.get(), events.data(), events.size(), 0)));
    for (std::size_t i = 0; i < found.size(); ++i) found[i] = events[i].data.fd;
    return found;
}

void Doorbell::reset() {
    const std::lock_guard lock(mutex_);
    is_ringing_ = false;
    changed_.notify_one();
}

void Doorbell::listen() {
    using std::chrono::microseconds;
    pthread_setname_np(pthread_self(), "trapline-faults");
    while (true) {
        epoll_event event{};
        epoll_wait(descriptors_.get(), &event, 1, -1);
        std::unique_lock lock(mutex_);
        if (is_ending_) return;
        is_ringing_ = true;
        // A signal that comes just before the wait does not end it, so it is repeated.
        for (microseconds pause(50); is_ringing_ && !is_ending_;
             pause = std::min(2 * pause, microseconds(2000))) {
            lock.unlock();
            Ticker::end_wait_of(waiter_);
            lock.lock();
            changed_.wait_for(lock, pause, [this] { return !is_ringing_ || is_ending_; });
        }
    }
}

}  // namespace trapline::trace
