#include "ptrace/userfaults.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <thread>

#include "os/clock.hpp"
#include "os/proc.hpp"
#include "ptrace/doorbell.hpp"

namespace trapline::trace {
namespace {

using FaultPhase = UserfaultState::Phase;

std::uint64_t inner_id_of(Thread& thread) {
    std::uint64_t& id = thread.userfault.inner_id;
    return id != 0 ? id : id = innermost_id(thread.tid(), "NSpid");
}

/// Null if the message is not from a thread that we trace in that address space.
Thread* sender_of(const uffd_msg& message, const ThreadTable& table, const Space& space) {
    const std::uint32_t id = message.arg.pagefault.feat.ptid;
    const auto has_it = [&](Thread* thread) { return inner_id_of(*thread) == id; };
    Thread* likely = table.find(Tid(static_cast<int>(id)));
    if (likely != nullptr && &likely->space() == &space && has_it(likely)) return likely;
    const auto found = std::ranges::find_if(space.threads, has_it);
    return found != space.threads.end() ? *found : nullptr;
}

void interrupt_running_threads(const UserfaultChannel& channel) {
    if (const auto space = channel.space.lock())
        for (Thread* thread : space->threads)
            if (thread->state == Thread::State::running) Waiter::request_stop(*thread);
}

}  // namespace

Userfaults::Userfaults(ThreadTable& table, StopQueue& stops, Waiter& waiter, Stepper& stepper,
                       Resumer& resumer)
    : table_(table), stops_(stops), waiter_(waiter), stepper_(stepper), resumer_(resumer) {
    waiter_.serve_userfaults = [this](const Thread* awaited) { return serve(awaited); };
}

Userfaults::~Userfaults() = default;

void Userfaults::listen_to(const std::shared_ptr<UserfaultChannel>& channel) {
    if (!doorbell_) doorbell_ = std::make_unique<Doorbell>();
    doorbell_->add(channel->file.fd());
    channels_[channel->file.fd()] = channel;
}

std::shared_ptr<UserfaultChannel> Userfaults::bind(Pid pid, std::shared_ptr<UserfaultChannel> channel) {
    const auto process = table_.find(pid);
    if (!process || !channel) return nullptr;
    channel->space = process->space;
    process->space->userfaults = channel;
    process->guard_against_our_death();
    return channel;
}

std::shared_ptr<UserfaultChannel> Userfaults::attach(Pid pid, os::Userfaultfd file) {
    const auto channel = std::make_shared<UserfaultChannel>(UserfaultChannel{std::move(file)});
    listen_to(channel);
    return bind(pid, channel);
}

std::shared_ptr<UserfaultChannel> Userfaults::attach_forked(UserfaultChannel& parent, Pid child) {
    if (parent.forked.empty()) return nullptr;
    // The event of a fork does not name the child.
    if (parent.forked.size() > 1) std::ranges::fill(parent.forked, nullptr);
    auto channel = std::move(parent.forked.front());
    parent.forked.pop_front();
    return bind(child, std::move(channel));
}

int Userfaults::set_protected(const UserfaultChannel& channel, Range range, bool is_protected) {
    const std::uint64_t deadline_ns = os::now_ns() + 1000 * os::millisecond;
    while (true) {
        const int error_number = channel.file.set_protected(range, is_protected);
        if (error_number != EAGAIN || os::now_ns() > deadline_ns) return error_number;
        if (!serve(nullptr)) std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
}

std::uint64_t Userfaults::inner_id(Tid tid) {
    Thread* thread = table_.find(tid);
    return thread != nullptr ? inner_id_of(*thread) : 0;
}

bool Userfaults::serve(const Thread* awaited) {
    // The fault of a thread that has a signal pending comes and goes, until it is caught.
    constexpr int most_looks = 32;
    if (!doorbell_ || !doorbell_->is_ringing()) return false;
    bool has_read = false;
    for (int look = 0; look < most_looks && !has_read; ++look)
        for (const int fd : doorbell_->readable())
            if (const auto channel = channels_[fd].lock()) has_read |= read_message(*channel, awaited);
    doorbell_->reset();
    return has_read;
}

/// Reads one, since the next may be the same fault again.
bool Userfaults::read_message(UserfaultChannel& channel, const Thread* awaited) {
    // The thread of an event must not run on before the pages are protected again, and the event does not
    // name it.
    const bool expects_event = channel.file.is_event_next();
    if (expects_event) interrupt_running_threads(channel);
    const auto message = channel.file.read();
    if (!message) return false;
    if (message->event == UFFD_EVENT_PAGEFAULT) {
        on_fault(channel, *message, awaited);
        return true;
    }
    if (!expects_event) interrupt_running_threads(channel);
    on_event(channel, *message);
    if (!expects_event && message->event != UFFD_EVENT_FORK) report(channel, {Userfault::Kind::let_through});
    return true;
}

void Userfaults::on_event(UserfaultChannel& channel, const uffd_msg& message) {
    const auto& [from, to, size] = message.arg.remap;
    const Range removed{message.arg.remove.start, message.arg.remove.end};
    if (message.event == UFFD_EVENT_FORK) {
        os::Userfaultfd file(os::Descriptor(static_cast<int>(message.arg.fork.ufd)));
        listen_to(channel.forked.emplace_back(
            std::make_shared<UserfaultChannel>(UserfaultChannel{std::move(file)})));
    } else if (message.event == UFFD_EVENT_REMAP) {
        report(channel, {Userfault::Kind::moved, {from, from + size}, to});
    } else {
        report(channel,
               {message.event == UFFD_EVENT_UNMAP ? Userfault::Kind::unmapped : Userfault::Kind::discarded,
                removed});
    }
}

/// Sees to it that the thread stops before its next instruction, either way.
bool Userfaults::is_kernel_fault(Thread& thread) {
    UserfaultState& state = thread.userfault;
    // An instruction does not fault twice with an interrupt pending.
    if (state.phase != FaultPhase::none || thread.state == Thread::State::in_kernel || state.before_signal)
        return true;
    const auto blocked = arch::read_blocked_syscall(thread.tid());
    if (blocked) state.syscall = {blocked->number, blocked->arguments};
    const Address next = blocked ? blocked->return_address : 0;
    if (!blocked || thread.interrupted ||
        !thread.slots.events().open_temporary(thread.tid(), {{next, next + 1}, Access::execute}))
        Waiter::request_stop(thread);
    return blocked.has_value();
}

void Userfaults::on_fault(const UserfaultChannel& channel, const uffd_msg& message, const Thread* awaited) {
    const Address address = message.arg.pagefault.address;
    const auto space = channel.space.lock();
    Thread* thread = space ? sender_of(message, table_, *space) : nullptr;
    if (thread != nullptr) {
        UserfaultState& state = thread->userfault;
        if (thread->is_stopped() && thread != awaited) return;
        if (state.phase == FaultPhase::waiting && thread != awaited) return;
        state.address = address;
        if (!is_kernel_fault(*thread)) {
            state.phase = FaultPhase::faulted;
            return;
        }
        if (thread != awaited) {
            state.phase = FaultPhase::waiting;
            thread->state = Thread::State::in_kernel;
            thread->unstoppable = true;
            report(*thread, Userfault::Kind::kernel_waits);
            return;
        }
        thread->slots.events().close_temporary();
        state.phase = FaultPhase::none;
    }
    const Address page = address & ~(os::page_size() - 1);
    const Range range{page, page + os::page_size()};
    channel.file.set_protected(range, false);
    channel.file.wake(range);
    report(channel, {Userfault::Kind::let_through, range});
}

void Userfaults::report(const UserfaultChannel& channel, const Userfault& userfault) {
    if (const auto space = channel.space.lock(); space && !space->threads.empty())
        stops_.push(Stop::Kind::userfault, space->threads.front()->process->pid, Tid()).userfault = userfault;
}

Stop& Userfaults::report(const Thread& thread, Userfault::Kind kind) {
    Stop& stop = stops_.push(Stop::Kind::userfault, thread);
    stop.address = thread.userfault.address;
    stop.userfault = {kind, {*stop.address, *stop.address + 1}};
    return stop;
}

void Userfaults::before_decoding(WaitStatus status) {
    Thread* thread = doorbell_ && status.is_stop() ? table_.find(Tid(status.id)) : nullptr;
    const bool exits = status.event() == PTRACE_EVENT_EXIT;
    if (thread == nullptr || (status.event() != 0 && !status.is_event_stop() && !exits)) return;
    UserfaultState& state = thread->userfault;
    thread->slots.events().close_temporary();
    const FaultPhase phase = std::exchange(state.phase, FaultPhase::none);
    const auto before_signal = std::exchange(state.before_signal, {});
    auto syscall = std::exchange(state.syscall, {});
    auto now = phase != FaultPhase::none || exits ? thread->tracee.state() : std::nullopt;
    if (!now) return;

    if (exits) {
        // The kernel is about to clear the thread's id and mark its locks, and does not wait for a
        // userfaultfd then.
        state.delays_exit = now->syscall_number() == SYS_exit && thread->space().threads.size() > 1 &&
                            !thread->space().userfaults.expired();
        if (state.delays_exit) report(*thread, Userfault::Kind::thread_exit);
    } else if (phase == FaultPhase::faulted) {
        // After any other stop, the instruction faults again.
        if (status.is_event_stop() && !status.is_group_stop() && now->syscall_number() < 0)
            report(*thread, Userfault::Kind::instruction).registers = now->registers();
    } else if (before_signal) {
        report(*thread, Userfault::Kind::signal_frame).registers = *before_signal;
    } else {
        if (const auto left = syscall ? std::nullopt : arch::returning_syscall(thread->tid(), {}))
            syscall = {left->number, left->arguments};
        Stop& stop = report(*thread, Userfault::Kind::kernel_done);
        stop.syscall = syscall.value_or(SystemCall{});
        stop.syscall.result = now->syscall_result();
        now->rewind_syscall();
        stop.registers = now->registers();
    }
}

bool Userfaults::run_until(Tid tid, const arch::Slot& end) {
    // An instruction that takes longer may be waiting for a thread that we hold.
    constexpr std::uint64_t longest_run_ns = 1000 * os::millisecond;
    constexpr int most_runs_in_vain = 3;
    Thread* thread = table_.find(tid);
    if (thread == nullptr || !thread->is_usable() || thread->signal != 0 || thread->group_stopped)
        return true;
    const Tracee& tracee = thread->tracee;
    const arch::Registers before = tracee.registers();
    if (thread->space().breakpoints.is_set(before.ip())) {
        stepper_.step(tid, end.access == Access::execute ? end.range.begin : 0);
        return true;
    }
    if (!thread->slots.events().open_temporary(tid, end)) return false;
    // A changed mask would outlive us, so signals are blocked only if they would starve the instruction.
    int& in_vain = thread->userfault.runs_in_vain;
    const auto mask = in_vain >= most_runs_in_vain ? tracee.signal_mask() : std::nullopt;
    if (mask) tracee.set_signal_mask(*mask | ~synchronous_signals);
    // A signal that was passed on at once would take the thread into its handler, as if the instruction had
    // run.
    const bool was_parked = std::exchange(thread->parked, true);
    resumer_.resume(*thread);
    for (const std::uint64_t began = os::now_ns(); thread->state == Thread::State::running;)
        if (!waiter_.collect(true) && os::now_ns() - began > longest_run_ns) waiter_.hold(*thread->process);
    thread->parked = was_parked;
    if (mask) tracee.set_signal_mask(*mask);
    in_vain = thread->signal != 0 && tracee.registers() == before ? in_vain + 1 : 0;
    return true;
}

void Userfaults::note_woken(Tid tid) {
    Thread* thread = table_.find(tid);
    if (thread == nullptr || thread->userfault.phase != FaultPhase::waiting) return;
    thread->userfault.phase = FaultPhase::woken;
    thread->unstoppable = false;
}

void Userfaults::await_kernel(Tid tid) {
    const Thread* thread = table_.find(tid);
    const std::uint64_t deadline_ns = os::now_ns() + 2 * os::millisecond;
    while (thread != nullptr && thread->state == Thread::State::in_kernel &&
           thread->userfault.phase == FaultPhase::woken && os::now_ns() < deadline_ns)
        waiter_.collect(true);
}

void Userfaults::finish_exit(Tid tid) {
    Thread* thread = table_.find(tid);
    if (thread != nullptr && thread->is_stopped() && thread->place == Thread::Place::exit)
        resumer_.resume(*thread);
}

std::optional<Stop> Userfaults::take(Pid pid, std::initializer_list<Userfault::Kind> kinds,
                                     std::optional<Tid> tid) {
    const auto process = table_.find(pid);
    return stops_.take([&](const Stop& stop) {
        if (stop.kind != Stop::Kind::userfault || std::ranges::count(kinds, stop.userfault.kind) == 0)
            return false;
        const auto its = table_.find(stop.pid);
        return process && its && its->space == process->space && (!tid || stop.tid == *tid);
    });
}

}  // namespace trapline::trace
