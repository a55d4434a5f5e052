#include "capture/rings/merger.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "os/quiet_thread.hpp"
#include "trapline/error.hpp"

namespace trapline::capture {
namespace {

constexpr std::size_t trap_backlog_limit = 56 << 20;
/// Past this, the backlog keeps only the innermost words of each stack, and so has room for many more traps.
constexpr std::size_t whole_stacks_limit = 44 << 20;
constexpr std::size_t innermost_words = 24;
constexpr std::size_t sideband_backlog_limit = 8 << 20;

/// A ring this full wakes the reader, and one this full is emptied for it.
constexpr double fill_to_wake = 0.1;
constexpr double fill_to_rescue = 0.2;

constexpr auto is_later = [](const auto* a, const auto* b) { return a->front.time_ns > b->front.time_ns; };

os::Descriptor checked_descriptor(int fd) {
    if (fd < 0) throw Error::from_errno(errno, "preparing to wait for the kernel's records");
    return os::Descriptor(fd);
}

void poll_edges(const os::Descriptor& poller, int fd) {
    epoll_event event{.events = EPOLLIN | EPOLLET};
    if (epoll_ctl(poller.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
        throw Error::from_errno(errno, "preparing to wait for the kernel's records");
    }
}

/// With every core busy, a ring overflows in less than a time slice. Anybody may ask for a short slice,
/// which since Linux 6.12 lets a thread preempt others when it wakes; a higher priority needs privilege.
void ask_to_run_promptly() noexcept {
    struct {  // The kernel's sched_attr, whose header clashes with libc's.
        std::uint32_t size, policy;
        std::uint64_t flags;
        std::int32_t nice;
        std::uint32_t priority;
        std::uint64_t runtime_ns, deadline_ns, period_ns;
    } attributes{.size = sizeof attributes, .policy = SCHED_OTHER, .runtime_ns = 100'000};
    for (const int nice : {-20, getpriority(PRIO_PROCESS, 0)}) {
        attributes.nice = nice;
        if (syscall(SYS_sched_setattr, 0, &attributes, 0) == 0) return;
    }
}

}  // namespace

Merger::Merger(std::vector<Input> inputs)
    : poller_(checked_descriptor(epoll_create1(EPOLL_CLOEXEC))),
      stop_(checked_descriptor(eventfd(0, EFD_CLOEXEC))),
      alarm_(checked_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) {
    poll_edges(poller_, stop_.get());
    for (Input& input : inputs) {
        poll_edges(poller_, input.feed->fd());
        Queue& queue = queues_.emplace_back();
        queue.kind = input.kind;
        queue.feed = std::move(input.feed);
    }
    thread_ = os::start_quiet_thread([this] { keep_rings_clear(); });
}

Merger::~Merger() {
    stopping_ = true;
    eventfd_write(stop_.get(), 1);
}

void Merger::advance(Queue& queue) {
    const std::lock_guard lock(queue.mutex);
    if (queue.backlog.empty()) {
        queue.has_front = queue.feed->read(queue.front);
        return;
    }
    const std::size_t before = queue.backlog.size();
    queue.backlog.pop(queue.front);
    queue.has_front = true;
    if (const std::size_t freed = before - queue.backlog.size()) backlog_size(queue.kind) -= freed;
}

void Merger::begin_round(std::uint64_t horizon_ns) {
    horizon_ns_ = horizon_ns;
    due_.clear();
    for (Queue& queue : queues_) {
        if (!queue.has_front) advance(queue);
        if (queue.has_front && queue.front.time_ns <= horizon_ns_) due_.push_back(&queue);
    }
    taken_ = nullptr;
    std::make_heap(due_.begin(), due_.end(), is_later);
}

bool Merger::next(Item& item) {
    for (;;) {
        if (Queue* queue = std::exchange(taken_, nullptr)) {
            advance(*queue);
            if (queue->has_front && queue->front.time_ns <= horizon_ns_) {
                due_.push_back(queue);
                std::push_heap(due_.begin(), due_.end(), is_later);
            }
        }
        if (due_.empty()) return false;

        Queue& queue = *due_.front();
        item = {.kind = queue.kind, .time_ns = queue.front.time_ns};
        if (queue.front.lost > queue.reported_lost) {
            item.lost = queue.front.lost - std::exchange(queue.reported_lost, queue.front.lost);
            return true;
        }
        std::pop_heap(due_.begin(), due_.end(), is_later);
        due_.pop_back();
        queue.has_front = false;
        taken_ = &queue;
        item.record = &queue.front;
        if (!queue.front.fields.empty()) return true;
    }
}

void Merger::sleep(std::chrono::nanoseconds limit) {
    const timespec timeout{.tv_sec = limit.count() / 1'000'000'000, .tv_nsec = limit.count() % 1'000'000'000};
    pollfd alarm{.fd = alarm_.get(), .events = POLLIN};
    sleeping_ = true;
    const int ready = ppoll(&alarm, 1, &timeout, nullptr);
    sleeping_ = false;
    eventfd_t count = 0;
    if (ready > 0) eventfd_read(alarm_.get(), &count);
}

void Merger::rescue(Queue& queue, Record& scratch) {
    const std::lock_guard lock(queue.mutex);
    const double fill = queue.feed->fill();
    if (fill >= fill_to_wake && sleeping_.exchange(false)) eventfd_write(alarm_.get(), 1);
    if (fill < fill_to_rescue) return;

    // At the limit the ring is left to overflow, and the kernel counts what it drops. The bound on the
    // loop gives the other rings their turn, however fast this one fills.
    const std::size_t limit = queue.kind == Kind::traps ? trap_backlog_limit : sideband_backlog_limit;
    std::atomic<std::size_t>& size = backlog_size(queue.kind);
    for (int left = 1 << 14; left > 0 && size < limit && queue.feed->read(scratch); --left) {
        const std::size_t before = queue.backlog.size();
        if (size >= whole_stacks_limit) scratch.stack.resize(std::min(scratch.stack.size(), innermost_words));
        queue.backlog.push(scratch);
        if (const std::size_t taken = queue.backlog.size() - before) size += taken;
    }
}

void Merger::keep_rings_clear() noexcept {
    constexpr int look_anyway_ms = 100;  // A full ring signals no more.
    pthread_setname_np(pthread_self(), "trapline-rings");
    ask_to_run_promptly();
    Record scratch;
    std::array<epoll_event, 16> events{};
    try {
        while (!stopping_) {
            epoll_wait(poller_.get(), events.data(), static_cast<int>(events.size()), look_anyway_ms);
            for (Queue& queue : queues_) rescue(queue, scratch);
        }
    } catch (const std::bad_alloc&) {
        // The reader goes on with the rings alone, and `Engine::finish` counts what is missing.
    }
}

}  // namespace trapline::capture
