#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "ptrace/stop_queue.hpp"
#include "ptrace/thread_table.hpp"
#include "ptrace/ticker.hpp"

namespace trapline::trace {

/// Interrupts threads, and waits for them to stop.
///
/// Waiting for one thread brings in the wait statuses of others. Each goes to `decode`, so after any wait
/// there may be new stops in the queue, and any thread may have gone.
class Waiter {
public:
    Waiter(ThreadTable& table, StopQueue& stops, std::function<void(WaitStatus)> decode)
        : table_(table), stops_(stops), decode_(std::move(decode)) {}

    /// Before the first thread is seized.
    void start_ticks() { ticker_.start(); }
    void peek_at_signals() noexcept { ticker_.peek_at_signals(); }
    void set_tick(std::chrono::nanoseconds period) noexcept { ticker_.set_period(period); }
    /// `idle` is called whenever a tick ends a wait, however deep that is. It must not use the tracer.
    void on_idle_tick(std::function<void()> idle) { ticker_.on_idle = std::move(idle); }

    /// Is called around each wait, with the one thread that is awaited or null, and returns whether it had
    /// anything to do. A thread that waits for us on a userfaultfd gives no wait status.
    std::function<bool(const Thread*)> serve_userfaults = [](const Thread* /*awaited*/) { return false; };

    /// Decodes the wait statuses that are ready. With `block`, first waits for one, until the next tick at
    /// most. Returns whether there was any.
    bool collect(bool block);

    /// The next wait status of one thread, which the caller consumes or passes to `decode`. Nothing if the
    /// thread has gone.
    std::optional<WaitStatus> await(Thread& thread);
    void decode(WaitStatus status) const { decode_(status); }

    /// Resumes one thread until its next syscall-stop, which is not reported. Returns false if the thread
    /// stopped otherwise, or ended.
    bool run_to_syscall_stop(Thread& thread);

    /// If the SIGSTOP of a trap is still pending, resumes the stopped thread until it takes that signal,
    /// which is before its next instruction.
    void take_owed_signal(Thread& thread);

    /// Sends PTRACE_INTERRUPT, unless one is pending, and does not wait.
    static void request_stop(Thread& thread);

    /// Stops the threads in the address space of `process` that could run an instruction. Returns whether
    /// there was any.
    bool hold(const Process& process) { return stop_threads(process, false); }
    /// Also those in a system call or a group-stop, as far as they can be stopped.
    void stop_all(const Process& process) { stop_threads(process, true); }
    /// Returns false if the thread has neither stopped nor ended within `limit`.
    bool stop(Thread& thread, std::chrono::nanoseconds limit);

    /// Has `interrupt_overdue_waits` look again at that time: see `SyscallRestarter::due_ns`.
    void add_deadline(std::uint64_t due_ns) noexcept { first_due_ns_ = std::min(first_due_ns_, due_ns); }
    void interrupt_overdue_waits();

private:
    bool stop_threads(const Process& process, bool in_kernel_too);
    void take(WaitStatus status);
    void lose(Thread& thread);

    ThreadTable& table_;
    StopQueue& stops_;
    std::function<void(WaitStatus)> decode_;
    Ticker ticker_;
    std::uint64_t first_due_ns_ = SyscallRestarter::never;
};

}  // namespace trapline::trace
