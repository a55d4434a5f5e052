#include "ptrace/detacher.hpp"

#include <utility>

#include "os/proc.hpp"

namespace trapline::trace {

void Detacher::detach(Pid pid, bool leave_stopped) {
    const auto process = table_.find(pid);
    if (!process) return;
    waiter_.stop_all(*process);
    const std::shared_ptr<Space> space = process->space;
    for (const Pid sharer : table_.sharers(pid)) signals_.restore_actions(*table_.find(sharer));
    space->events.sites.clear();
    bool cleaned = false;
    // The parent of a vfork can stop only once its child has been detached.
    while (!space->threads.empty()) {
        const auto ready = std::ranges::find_if(space->threads, &Thread::is_stopped);
        if (ready == space->threads.end()) {
            for (const Thread* thread : space->threads) thread->tracee.interrupt();
            if (!waiter_.collect(true) && !leave_stopped) leave_sleepers(*space);
            continue;
        }
        if (!std::exchange(cleaned, true)) {
            space->breakpoints.remove_all((*ready)->tracee);
            if (leave_stopped) kill(pid.value, SIGSTOP);
        }
        detach_thread(**ready, leave_stopped);
    }
    stops_.drop([&](const Stop& stop) {
        return !table_.find(stop.pid) && stop.kind != Stop::Kind::child_ended &&
               stop.kind != Stop::Kind::ended;
    });
}

/// Removes the stopped thread from the table, or leaves it running towards another stop.
void Detacher::detach_thread(Thread& thread, bool leave_stopped) {
    const Tracee& tracee = thread.tracee;
    const auto is_at_entry = [&] { return thread.place == Thread::Place::syscall_entry; };
    signals_.requeue_withheld(thread);
    waiter_.take_owed_signal(thread);
    if (!thread.is_stopped()) return;
    if (thread.sequence.taken_over) abort_critical_section(thread);
    thread.slots.want({});
    thread.slots.want_code({});
    thread.apply_settings();
    thread.short_write.before_delivery(tracee, thread.signal);
    if (std::exchange(thread.step.in_kernel_step, false) && thread.is_usable() && !is_at_entry()) {
        thread.short_write.finish(tracee);
        tracee.finish_kernel_step(std::exchange(thread.signal, 0));
        thread.state = Thread::State::running;
        return;
    }
    // PTRACE_DETACH leaves the thread as if a signal were pending, which would interrupt its system call.
    if (is_at_entry()) injector_.rewind_syscall(thread);
    if (thread.state == Thread::State::gone) return;

    // Job control cuts a write short without us too.
    if (!is_at_entry() && (leave_stopped || thread.group_stopped || !thread.is_usable()))
        thread.short_write.finish(tracee);
    const bool enters_write =
        is_at_entry() && thread.syscall && stop_would_cut_write(tracee, *thread.syscall);
    if (thread.short_write.is_active() || enters_write) {
        deferred_.insert_or_assign(thread.tid(),
                                   DeferredDetach(tracee, std::move(thread.short_write),
                                                  thread.syscall.value_or(SystemCall{}), thread.signal));
        table_.remove(thread);
    } else if (tracee.detach(thread.signal)) {
        table_.remove(thread);
    } else {
        thread.state = Thread::State::running;
    }
}

void Detacher::leave_sleepers(Space& space) {
    if (!ends_with_thread_ || space.breakpoints.any_is_set() || space.has_keys) return;
    for (Thread* thread : std::vector(space.threads)) {
        const bool is_changed = !thread->slots.applied().empty() || thread->substitute ||
                                thread->short_write.is_active() || !thread->signals.withheld.empty();
        if (is_changed || !thread->unstoppable || thread->state != Thread::State::in_kernel) continue;
        sleepers_.insert(thread->tid());
        table_.remove(*thread);
    }
}

bool Detacher::take_status(WaitStatus status) {
    if (const Tracee sleeper{Tid(status.id)}; sleepers_.erase(sleeper.tid()) != 0 && status.is_stop()) {
        hide_eintr(sleeper);
        sleeper.detach(status.signal_to_deliver());
        return true;
    }
    const auto found = deferred_.find(Tid(status.id));
    if (found == deferred_.end()) return false;
    if (found->second.on_status(status)) deferred_.erase(found);
    return status.is_stop();
}

void Detacher::finish_writes() {
    await_writes(DeferredDetach::longest_wait);
    for (auto& [tid, deferred] : deferred_) deferred.give_up();
    await_writes(DeferredDetach::longest_stop);
}

bool Detacher::await_writes(std::chrono::nanoseconds limit) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    while (!deferred_.empty() && std::chrono::steady_clock::now() < deadline) {
        if (waiter_.collect(true)) continue;
        // The death of a main thread is not reported while other threads live.
        std::erase_if(deferred_, [](const auto& entry) { return !os::is_alive(entry.first); });
    }
    return deferred_.empty();
}

}  // namespace trapline::trace
