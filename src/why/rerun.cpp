#include "why/rerun.hpp"

#include <algorithm>

#include "os/clock.hpp"

namespace trapline::why {
namespace {

std::optional<arch::Slot> slot_of(const Event& event) {
    switch (event.kind) {
    case Event::Kind::arrival:
        return arch::Slot{event.range, Access::execute};
    case Event::Kind::write:
        return arch::Slot{event.range, Access::write};
    case Event::Kind::access:
        return arch::Slot{event.range, Access::read_write};
    default:
        return {};
    }
}

}  // namespace

bool is_crash_signal(int signal) noexcept {
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE || signal == SIGABRT;
}

int signal_at(const trace::Stop& stop) noexcept {
    if (stop.kind == trace::Stop::Kind::fault) return SIGSEGV;
    return stop.kind == trace::Stop::Kind::signal ? stop.signal : 0;
}

Rerun::Rerun(Command& command, const Subject& subject, Moment target, std::vector<Event> logged,
             Unlogged unlogged)
    : command_(command),
      tracer_(command.controller.tracer()),
      target_(std::move(target)),
      logged_(std::move(logged)),
      unlogged_(std::move(unlogged)),
      execution_(target_.from != nullptr
                     ? std::make_unique<Execution>(command, *target_.from)
                     : std::make_unique<Execution>(command, Inputs::Role::rerun, subject)) {
    if (target_.event.kind == Event::Kind::arrival && std::ranges::count(logged_, target_.event) == 0)
        unlogged_[target_.event] = target_.count - 1;
    // The target must stop the thread.
    if (const auto own = unlogged_.find(target_.event); own != unlogged_.end())
        own->second = std::min(own->second, target_.count - 1);
    if (!tracer_.has_stop_events()) unlogged_.clear();
    arm_all();
}

control::Process& Rerun::process() const {
    control::Process* process = execution_->subject();
    if (process == nullptr) throw Diverged();
    return *process;
}

arch::Registers Rerun::registers(const ThreadKey& thread) const {
    const auto registers = tracer_.registers(execution_->thread_of(thread));
    if (!registers) throw Diverged();
    return *registers;
}

std::uint64_t Rerun::time_ns() const {
    return os::processor_time_of(armed_);
}

std::uint64_t Rerun::count(const Event& event, const ThreadKey& thread) const {
    const auto found = counts_.find({event, thread});
    const auto counter = thread == target_.thread ? counters_.find(event) : counters_.end();
    return (found != counts_.end() ? found->second : 0) +
           (counter != counters_.end() ? counter->second.try_count() : 0);
}

void Rerun::open_counters(Tid thread) {
    constexpr std::uint64_t least_worth_counting = 4;
    close_counters(true);
    counted_ = thread;
    for (const auto& [event, unlogged] : unlogged_) {
        const std::uint64_t so_far = count(event, target_.thread);
        if (unlogged < so_far + least_worth_counting || stepped_) continue;
        perf_event_attr attributes = os::breakpoint_attributes(event.range, Access::execute);
        attributes.sample_period = unlogged - so_far;
        attributes.exclude_kernel = attributes.exclude_hv = 1;
        counters_.try_emplace(event, attributes, os::PerfEvent::Scope{thread, {}})
            .first->second.signal_at_overflow(thread, SIGSTOP);
    }
}

/// Those that have counted enough, or all, give way to slots.
void Rerun::close_counters(bool all) {
    const auto closed = std::erase_if(counters_, [&](const auto& entry) {
        const std::uint64_t total = count(entry.first, target_.thread);
        if (!all && total < unlogged_.at(entry.first)) return false;
        counts_[{entry.first, target_.thread}] = total;
        return true;
    });
    if (closed != 0 && !all) arm(counted_);
}

void Rerun::arm(Tid thread) {
    const Execution::Member* member = execution_->member(thread);
    if (member == nullptr) return;
    if (member->key == target_.thread && thread != counted_) open_counters(thread);
    std::vector<Event> events = logged_;
    if (member->key == target_.thread && std::ranges::count(events, target_.event) == 0)
        events.push_back(target_.event);
    if (thread == counted_)
        std::erase_if(events, [&](const Event& each) { return counters_.contains(each); });
    std::vector<arch::Slot> slots;
    for (const Event& event : events)
        if (const auto slot = slot_of(event);
            slot && (event.kind != Event::Kind::arrival || member->key != stepped_))
            slots.push_back(*slot);
    tracer_.set_slots(thread, slots);
}

/// The subject changes at a fork, and begins at an exec.
void Rerun::arm_all() {
    const control::Process* subject = execution_->subject();
    const Pid pid = subject != nullptr ? subject->pid : Pid();
    if (pid != armed_)
        for (const Tid thread : tracer_.threads(armed_)) tracer_.set_slots(thread, {});
    armed_ = pid;
    for (const Tid thread : tracer_.threads(armed_)) arm(thread);
}

void Rerun::note(const Event& event, const ThreadKey& key, const arch::Registers& registers) {
    const std::uint64_t count = ++counts_[{event, key}];
    if (std::ranges::count(logged_, event) == 0) return;
    Occurrence& occurrence =
        occurrences_.emplace_back(Occurrence{{target_.from, key, event, count, 0, registers, time_ns()}});
    if (event.kind != Event::Kind::arrival)
        process().memory.read_some(
            event.range.begin,
            std::as_writable_bytes(std::span(&occurrence.value, 1)).first(event.range.size()));
}

/// How often such an instruction traps depends on the interrupts that it meets. So it is run to its end
/// without slots, and counts once.
void Rerun::finish_string_instruction(const trace::Stop& stop, const ThreadKey& key) {
    const auto operation = look(key, stop.registers);
    if (!operation || !operation->repeats) return;
    // The trap may instead be from the instruction before. That of a fast string operation comes late.
    const auto has_passed_slot = [&](const std::optional<arch::MemoryUse>& use) {
        constexpr std::uint64_t latest = 4096;
        return use && std::ranges::any_of(stop.fired, [&](const arch::Slot& slot) {
                   return use->range.begin - slot.range.begin - 1 < latest;
               });
    };
    if (!has_passed_slot(operation->store) && !has_passed_slot(operation->load)) return;
    tracer_.set_slots(stop.tid, {});
    tracer_.stepper().step(stop.tid, operation->instruction.end);
    arm(stop.tid);
}

void Rerun::on_trap(const trace::Stop& stop, const ThreadKey& key) {
    std::vector<Event> fired;
    for (const arch::Slot& slot : stop.fired)
        fired.push_back({slot.access == Access::execute ? Event::Kind::arrival
                         : slot.access == Access::write ? Event::Kind::write
                                                        : Event::Kind::access,
                         slot.range});
    const bool touches_data =
        std::ranges::count(fired, Event::Kind::arrival, &Event::kind) < std::ssize(fired);
    if (touches_data) finish_string_instruction(stop, key);
    const arch::Registers now =
        touches_data ? tracer_.registers(stop.tid).value_or(stop.registers) : stop.registers;
    for (const Event& event : fired) note(event, key, now);
}

void Rerun::take(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    if (stop.kind == born || stop.kind == exec) arm_all();
    const Execution::Member* member = execution_->member(stop.tid);
    if (member == nullptr || stop.pid != armed_) return;
    const ThreadKey key = member->key;
    if (signal_at(stop) == SIGSTOP && trace::Tracee(stop.tid).signal_info().si_code == POLL_IN)
        tracer_.signals().suppress(stop.tid);
    if (stop.tid == counted_) close_counters(false);
    if (stop.kind == debug_trap) on_trap(stop, key);
    if (is_crash_signal(signal_at(stop))) note({}, key, registers(key));
    if (stop.kind != syscall_exit) return;

    std::set<Event> events(logged_.begin(), logged_.end());
    events.insert(target_.event);
    std::erase_if(events, [](const Event& each) { return each.kind != Event::Kind::write; });
    if (events.empty()) return;
    const std::vector<Range> written = written_by(stop.syscall, process().memory);
    for (const Event& event : events)
        if (std::ranges::any_of(written, [&](Range each) { return each.overlaps(event.range); }))
            note(event, key, registers(key));
}

void Rerun::take_waiting() {
    while (const auto stop = execution_->next_waiting()) take(*stop);
}

std::optional<trace::Stop> Rerun::advance(std::optional<std::chrono::nanoseconds> limit) {
    if (execution_->has_ended()) throw Diverged();
    auto stop = execution_->next(limit);
    if (stop) take(*stop);
    return stop;
}

bool Rerun::reach(const Moment& moment, std::size_t most) {
    while (!has_passed(moment)) {
        if (occurrences_.size() > most) return false;
        advance();
    }
    command_.controller.hold(armed_);
    take_waiting();
    const arch::Registers now = registers(moment.thread);
    if (now.ip() != moment.registers.ip() || now.sp() != moment.registers.sp()) throw Diverged();
    take_steps(moment.thread, moment.steps);
    return true;
}

std::optional<arch::Operation> Rerun::look(const ThreadKey& thread, const arch::Registers& registers) {
    std::array<std::byte, arch::longest_operation> bytes{};
    const auto code = std::span(bytes).first(process().memory.read_some(registers.ip(), bytes));
    auto operation = arch::operation_of(code, registers, {});
    if (operation && operation->is_masked)
        operation =
            arch::operation_of(code, registers, arch::read_vectors(execution_->thread_of(thread), vectors_));
    return operation;
}

/// After a fork the thread that returns is the child's, if that is the subject.
bool Rerun::run_syscall(const ThreadKey& thread, arch::Operation& operation) {
    for (const Pid before = armed_; armed_ == before;) {
        const auto stop = advance();
        const Execution::Member* member = stop ? execution_->member(stop->tid) : nullptr;
        if (member == nullptr || stop->pid != armed_ || member->key != thread) continue;
        if (is_crash_signal(signal_at(*stop))) return false;
        if (stop->kind != trace::Stop::Kind::syscall_exit || trace::asks_for_restart(stop->syscall.result))
            continue;
        for (const Range range : written_by(stop->syscall, process().memory))
            operation.results.push_back(arch::Location::of_memory(range));
        break;
    }
    return true;
}

bool Rerun::step(const ThreadKey& thread, std::optional<arch::Operation>& operation) {
    command_.check();
    const Tid tid = execution_->thread_of(thread);
    if (std::exchange(stepped_, thread) != thread) {
        close_counters(true);
        arm(tid);
    }
    const std::uint64_t faults = count({}, thread);
    bool has_run =
        operation && operation->flow == arch::Operation::Flow::syscall
            ? run_syscall(thread, *operation)
            : tracer_.stepper().step(tid, operation && operation->repeats ? operation->instruction.end : 0);
    take_waiting();
    has_run = has_run && count({}, thread) == faults;
    if (!has_run) return false;
    const arch::Registers now = registers(thread);
    const Event arrival = Event::arrival_at(now.ip());
    if (arrival == target_.event || std::ranges::count(logged_, arrival) != 0) note(arrival, thread, now);
    return true;
}

void Rerun::take_steps(const ThreadKey& thread, std::size_t steps) {
    for (; steps != 0; --steps)
        if (auto operation = look(thread, registers(thread)); !step(thread, operation)) throw Diverged();
}

}  // namespace trapline::why
