#include "ptrace/tracer.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "os/proc.hpp"
#include "os/target.hpp"
#include "trapline/error.hpp"

namespace trapline::trace {

Tracer::Tracer()
    : waiter_(table_, stops_, [this](WaitStatus status) {
          if (detacher_.take_status(status)) return;
          userfaults_.before_decoding(status);
          decoder_.decode(status);
      }) {}

Tracer::~Tracer() {
    while (traces_any()) detach(processes().front());
    finish_writes();
}

void Tracer::attach(Pid pid) {
    waiter_.start_ticks();
    if (traces(pid)) return;
    const auto process = std::make_shared<Process>(Process{.pid = pid, .space = std::make_shared<Space>()});
    // A thread that we have not seized yet can start another, so list the threads until none is new.
    for (bool found = true; found;) {
        found = false;
        for (const Tid tid : os::threads_of(pid)) {
            if (detacher_.is_deferred(tid)) finish_writes();
            if (table_.find(tid) != nullptr || decoder_.is_unannounced(tid)) continue;
            try {
                if (!Tracee(tid).seize(trace_options)) continue;
            } catch (const Error&) {
                if (os::status_field(tid, "TracerPid") == std::to_string(gettid())) continue;
                detach(pid);
                throw;
            }
            Waiter::request_stop(table_.add(tid, process));
            found = true;
        }
        waiter_.stop_all(*process);
    }
    if (!traces(pid)) throw os::no_such_process(pid);
}

std::shared_ptr<const Space> Tracer::space_of(Pid pid) const {
    const auto process = table_.find(pid);
    return process ? process->space : nullptr;
}

std::optional<Stop> Tracer::next() {
    if (stops_.empty()) resumer_.resume_all();
    waiter_.interrupt_overdue_waits();
    if (stops_.empty()) waiter_.collect(traces_any());
    return next_waiting();
}

std::optional<Stop> Tracer::next_waiting(std::optional<Stop::Kind> kind, std::optional<Tid> tid) {
    return stops_.take(
        [&](const Stop& stop) { return (!kind || stop.kind == *kind) && (!tid || stop.tid == *tid); });
}

void Tracer::repeat_stops(Pid pid) {
    const auto process = table_.find(pid);
    if (!process) return;
    for (const Thread* thread : process->space->threads) {
        const auto is_its_own = [&](const Stop& stop) {
            return stop.tid == thread->tid() && stop.kind != Stop::Kind::debug_trap;
        };
        if (!thread->is_usable() || stops_.find(is_its_own) != nullptr) continue;
        if (thread->place == Thread::Place::syscall_entry && thread->syscall)
            stops_.push(Stop::Kind::syscall_entry, *thread).syscall = *thread->syscall;
        else if (thread->signal != 0)
            stops_.push(Stop::Kind::signal, *thread).signal = thread->signal;
    }
}

bool Tracer::hold(Pid pid) {
    const auto process = table_.find(pid);
    return process && waiter_.hold(*process);
}

bool Tracer::is_running(Pid pid) const {
    const auto process = table_.find(pid);
    return process &&
           std::ranges::count(process->space->threads, Thread::State::running, &Thread::state) != 0;
}

void Tracer::stop_all(Pid pid) {
    if (const auto process = table_.find(pid)) waiter_.stop_all(*process);
}

bool Tracer::interrupt(Tid tid, std::chrono::nanoseconds limit) {
    Thread* thread = table_.find(tid);
    return thread == nullptr || waiter_.stop(*thread, limit);
}

void Tracer::park(Tid tid, bool parked) {
    if (Thread* thread = table_.find(tid)) thread->parked = parked;
}

void Tracer::enable_syscall_stops(Pid pid, bool spare_blocked) {
    const auto process = table_.find(pid);
    if (!process || process->masks == Masks::tracked) return;
    const std::vector<Pid> earlier_sharers = sharers(pid);
    const auto stop_threads = [&] {
        if (spare_blocked)
            waiter_.hold(*process);
        else
            waiter_.stop_all(*process);
    };
    // The masks count as tracked only once the threads have stopped. Until then the masks and actions that we
    // have are out of date, and the decoder must not judge a signal by them.
    stop_threads();
    if (table_.find(pid) != process) {
        // The process has made an exec, or has ended.
        enable_syscall_stops(pid, spare_blocked);
        return;
    }
    process->masks = Masks::tracked;
    signals_.learn(*process);
    for (const Pid sharer : sharers(pid))
        if (std::ranges::count(earlier_sharers, sharer) == 0) enable_syscall_stops(sharer, spare_blocked);
}

void Tracer::observe_syscalls(Pid pid) {
    if (observes_syscalls(pid)) return;
    hold(pid);
    if (const auto process = table_.find(pid)) process->observes_syscalls = true;
}

void Tracer::stop_observing_syscalls(Pid pid) {
    if (const auto process = table_.find(pid)) process->observes_syscalls = false;
}

bool Tracer::can_infer_masks(Pid pid) const {
    const auto process = table_.find(pid);
    return process && signals_.can_infer(*process);
}

void Tracer::infer_masks(Pid pid) {
    for (const Pid sharer : sharers(pid)) {
        const auto process = table_.find(sharer);
        if (process && (sharer == pid || !process->forces_signals()))
            signals_.stop_tracking(*process, Masks::inferred);
    }
}

void Tracer::leave_masks_alone(Pid pid) {
    const auto process = table_.find(pid);
    if (!process || !process->forces_signals()) return;
    Breakpoints& breakpoints = process->space->breakpoints;
    if (const auto tid = breakpoints.any_is_set() ? injector_.usable_thread(pid) : std::nullopt)
        breakpoints.remove_all(Tracee(*tid));
    signals_.stop_tracking(*process, Masks::untouched);
}

Masks Tracer::masks(Pid pid) const {
    const auto process = table_.find(pid);
    return process ? process->masks : Masks::untouched;
}

bool Tracer::observes_syscalls(Pid pid) const {
    const auto process = table_.find(pid);
    return process && process->observes_syscalls;
}

bool Tracer::stops_at_syscalls(Pid pid) const {
    const auto process = table_.find(pid);
    return process && process->stops_at_syscalls();
}

bool Tracer::has_stop_events() {
    if (!most_threads_with_events_) {
        // An engine needs as many descriptors again.
        rlimit limit{};
        getrlimit(RLIMIT_NOFILE, &limit);
        most_threads_with_events_ = stop_events_work() ? limit.rlim_cur / (2 * arch::slot_count) : 0;
    }
    if (table_.all_threads().size() > *most_threads_with_events_) most_threads_with_events_ = 0;
    return *most_threads_with_events_ != 0;
}

void Tracer::set_slots(Tid tid, std::span<const arch::Slot> slots) {
    Thread* thread = table_.find(tid);
    if (thread == nullptr || std::ranges::equal(thread->slots.wanted(), slots)) return;
    if (!slots.empty() && has_stop_events()) {
        thread->process->guard_against_our_death();
        thread->slots.prefer_events();
    }
    thread->slots.want({slots.begin(), slots.end()});
    if (thread->state == Thread::State::running) waiter_.hold(*thread->process);
    // Only ptrace's registers have to wait for a thread that is in the kernel.
    if (thread->is_stopped() || thread->slots.uses_events()) thread->slots.apply(tid);
}

void Tracer::free_spare_registers(Tid tid) {
    Thread* thread = table_.find(tid);
    if (thread != nullptr) thread->slots.events().close_spare();
}

bool Tracer::insert_breakpoint(Pid pid, Address address) {
    const auto tid = injector_.usable_thread(pid);
    return tid && table_.find(*tid)->space().breakpoints.insert(Tracee(*tid), address);
}

void Tracer::remove_breakpoint(Pid pid, Address address) {
    if (const auto tid = injector_.usable_thread(pid))
        table_.find(*tid)->space().breakpoints.remove(Tracee(*tid), address);
}

const Tracee* Tracer::stopped(Tid tid) const {
    const Thread* thread = table_.find(tid);
    return thread != nullptr && thread->is_stopped() ? &thread->tracee : nullptr;
}

std::optional<arch::Registers> Tracer::registers(Tid tid) const {
    const Tracee* tracee = stopped(tid);
    const auto state = tracee != nullptr ? tracee->state() : std::nullopt;
    return state ? std::optional(state->registers()) : std::nullopt;
}

void Tracer::set_registers(Tid tid, const arch::Registers& registers) {
    Thread* thread = table_.find(tid);
    auto state = thread != nullptr ? thread->tracee.state() : std::nullopt;
    if (!state) return;
    if (registers.ip() != thread->step.at_breakpoint) thread->step.at_breakpoint = 0;
    if (registers.ip() != thread->step.at_slot) thread->step.at_slot = 0;
    state->assign(registers);
    state->store(tid);
}

std::optional<Pid> Tracer::fork(Tid tid, std::uint64_t flags) {
    // The child is traced, but there is no PTRACE_EVENT stop to get in the way of the injection.
    const auto result = injector_.inject_syscall(tid, SYS_clone, {flags | CLONE_PTRACE | CLONE_UNTRACED});
    Thread* parent = table_.find(tid);
    if (!result || *result <= 0 || parent == nullptr) return {};
    const Tid forked(static_cast<int>(*result));
    decoder_.add_child(*parent, forked, flags);
    Thread* child = table_.find(forked);
    const auto state = parent->tracee.state();
    const auto mask = parent->tracee.signal_mask();
    if (child == nullptr || !state || !mask || !state->store(forked)) return {};
    child->tracee.set_signal_mask(child->signals.mask = *mask);
    return Pid(forked.value);
}

int Tracer::signal_to_deliver(Tid tid) const {
    const Thread* thread = table_.find(tid);
    return thread != nullptr ? thread->signal : 0;
}

void Tracer::deliver_signal(Tid tid) {
    if (Thread* thread = table_.find(tid)) resumer_.deliver_signal(*thread);
}

}  // namespace trapline::trace
