#include "ptrace/waiter.hpp"

#include <cerrno>
#include <map>
#include <utility>

#include "os/clock.hpp"
#include "os/proc.hpp"

namespace trapline::trace {
namespace {

/// How long a thread may take to answer PTRACE_INTERRUPT before we look in /proc for the reason.
constexpr std::uint64_t usual_time_to_stop_ns = 20 * os::millisecond;

bool sleeps_uninterruptibly(Tid tid) {
    return os::status_field(tid, "State").value_or("").starts_with('D');
}

/// A system call that waits for a userfaultfd page retries the fault for as long as a signal is pending. So
/// our interrupt makes it spin, until another thread, which we may be holding, supplies the page.
/// `first_seen` has each thread's time in the kernel at the first call.
bool spins_in_kernel(Tid tid, std::map<Tid, std::uint64_t>& first_seen) {
    constexpr int system_time_field = 15;
    constexpr std::uint64_t most_clock_ticks = 3;
    const std::uint64_t ticks = os::stat_field(tid, system_time_field).value_or(0);
    return ticks > first_seen.try_emplace(tid, ticks).first->second + most_clock_ticks;
}

}  // namespace

bool Waiter::collect(bool block) {
    const auto& threads = table_.all_threads();
    if (serve_userfaults(nullptr)) return true;
    auto found = block ? ticker_.wait(-1) : ticker_.poll();
    if (!found) {
        // With ECHILD, other code in this program has reaped our threads.
        while (block && errno == ECHILD && !threads.empty()) lose(*threads.begin()->second);
        return serve_userfaults(nullptr);
    }
    // `waitpid` offers the same thread first each time: take all, so that none starves.
    // A thread whose signal is passed on at once may be back at once, so those are counted.
    std::size_t peeked = 0;
    do take(*found);
    while (threads.size() != 1 && (!found->is_peeked || ++peeked < threads.size()) &&
           (found = ticker_.poll()));
    return true;
}

void Waiter::take(WaitStatus status) {
    const Thread* thread = status.is_peeked ? table_.find(Tid(status.id)) : nullptr;
    if (status.is_peeked && thread == nullptr) Ticker::consume(status);
    decode_(status);
    if (thread != nullptr && thread->is_stopped()) Ticker::consume(status);
}

std::optional<WaitStatus> Waiter::await(Thread& thread) {
    while (true) {
        serve_userfaults(&thread);
        if (const auto found = ticker_.wait(thread.tid().value)) {
            if (found->event() != PTRACE_EVENT_EXEC) return found;
            // Another thread's exec has ended this one, and that thread has taken its id.
            decode_(*found);
            return {};
        }
        // The death of a main thread is not reported while other threads live.
        if (errno == ECHILD || !os::is_alive(thread.tid())) break;
    }
    lose(thread);
    return {};
}

bool Waiter::run_to_syscall_stop(Thread& thread) {
    for (int signal = std::exchange(thread.signal, 0);;) {
        thread.tracee.resume_until_syscall(signal);
        const auto status = await(thread);
        if (!status) return false;
        if (status->is_syscall_stop()) {
            thread.place = Thread::Place::syscall_exit;
            return true;
        }
        // The caller can block every signal but SIGSTOP.
        signal = status->signal_to_deliver();
        if (thread.claim_stop_signal(*status)) {
            signal = 0;
        } else if (status->is_event_stop()) {
            thread.group_stopped = status->is_group_stop();
        } else if (signal != SIGSTOP) {
            decode_(*status);
            return false;
        }
    }
}

void Waiter::take_owed_signal(Thread& thread) {
    while (thread.is_usable() && thread.slots.events().owes_signal() &&
           (status_mask(thread.tid(), "SigPnd") & mask_of(SIGSTOP)) != 0) {
        thread.tracee.resume_until_syscall(std::exchange(thread.signal, 0));
        if (const auto status = await(thread)) decode_(*status);
    }
}

void Waiter::request_stop(Thread& thread) {
    if (std::exchange(thread.interrupted, true)) return;
    if (!thread.process->stops_at_syscalls()) thread.restart.before_interrupt(thread.tracee);
    thread.tracee.interrupt();
}

bool Waiter::stop_threads(const Process& process, bool in_kernel_too) {
    // A copy, since the process may end meanwhile.
    const std::shared_ptr<Space> space = process.space;
    const auto must_stop = [&](const Thread* thread) {
        return thread->state == Thread::State::running ||
               (in_kernel_too && !thread->is_stopped() && !thread->unstoppable);
    };
    if (std::ranges::none_of(space->threads, must_stop)) return false;
    std::map<Tid, std::uint64_t> system_times;
    for (const std::uint64_t began = os::now_ns(); std::ranges::any_of(space->threads, must_stop);) {
        for (Thread* thread : space->threads)
            if (must_stop(thread)) request_stop(*thread);
        if (collect(true) || os::now_ns() - began < usual_time_to_stop_ns) continue;
        for (Thread* thread : std::vector(space->threads)) {
            if (!must_stop(thread)) continue;
            if (sleeps_uninterruptibly(thread->tid()) || spins_in_kernel(thread->tid(), system_times)) {
                thread->state = Thread::State::in_kernel;
                thread->unstoppable = true;
            } else if (!os::is_alive(thread->tid())) {
                lose(*thread);
            }
        }
    }
    return true;
}

bool Waiter::stop(Thread& thread, std::chrono::nanoseconds limit) {
    const auto began = std::chrono::steady_clock::now();
    while (!thread.is_stopped() && thread.state != Thread::State::gone &&
           thread.userfault.phase != UserfaultState::Phase::waiting) {
        if (std::chrono::steady_clock::now() - began > limit) return false;
        request_stop(thread);
        collect(true);
    }
    return true;
}

void Waiter::interrupt_overdue_waits() {
    if (first_due_ns_ == SyscallRestarter::never) return;
    const std::uint64_t now = os::now_ns();
    if (now < first_due_ns_) return;
    first_due_ns_ = SyscallRestarter::never;
    for (const auto& [tid, thread] : table_.all_threads()) {
        if (!thread->syscall) continue;
        const std::uint64_t due_ns = thread->restart.due_ns();
        add_deadline(due_ns);
        if (due_ns <= now && !thread->is_stopped()) request_stop(*thread);
    }
}

/// For a thread that has ended, and of which no wait status will come.
void Waiter::lose(Thread& thread) {
    stops_.push(Stop::Kind::ended, thread);
    table_.remove(thread);
}

}  // namespace trapline::trace
