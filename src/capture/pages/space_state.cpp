#include "capture/pages/space_state.hpp"

#include "base/text.hpp"
#include "capture/pages/faults.hpp"
#include "os/descriptor.hpp"

namespace trapline::capture {
namespace {

/// Is any mapping registered with a userfaultfd, for missing pages, write protection or minor faults?
bool has_userfaults(Pid pid) {
    const std::string text = os::read_file(os::proc_path(pid, "smaps")).value_or("");
    return std::ranges::any_of(split(text, '\n'), [](std::string_view line) {
        const auto has = [&](std::string_view flag) { return line.find(flag) != std::string_view::npos; };
        return line.starts_with("VmFlags:") && (has(" um") || has(" uw") || has(" ui"));
    });
}

}  // namespace

SpaceState* SpaceState::of(const control::Process* process) {
    auto* state = process != nullptr ? process->data<SpaceState>() : nullptr;
    if (state != nullptr && state->space_.tracer.traces(process->pid)) state->space_.pid = process->pid;
    return state;
}

void SpaceState::record_change(const control::Paused& paused) {
    change_ = paused.record([this](Pid user) { undo(user); });
}

void SpaceState::learn(std::span<const os::Mapping> mappings) {
    space_.plan.reconcile(mappings);
    areas_.learn();
    if (has_userfaults(space_.pid))
        space_.give_up({}, serves_own_faults);
    else
        space_.take_keys();
}

void SpaceState::inherit(SpaceState& parent, const trace::Stop& birth) {
    SyscallInterposer::ForkSnapshot snapshot = parent.interposer_.take_fork_snapshot(birth.creator);
    space_.plan = parent.space_.plan.forked(std::move(snapshot.layout));
    space_.inherit(snapshot.scratch);
    space_.reconcile();
    areas_.inherit(parent.areas_, birth.creator, birth.tid);
    areas_.withdraw_sequences();
    space_.settle(birth.tid);
}

void SpaceState::hand_over(Pid pid, Pid heir) {
    space_.pid = heir;
    interposer_.on_end(pid);
}

void SpaceState::cover(Range range, Access access) {
    const bool is_enforced = space_.plan.enforces(range, access);
    space_.plan.cover(range, access, 1);
    if (space_.plan.has_given_up()) return space_.gap("pages-given-up", space_.why_given_up());
    if (!space_.plan.is_mapped(range)) {
        // If it lies below a stack, this makes the stack grow now, rather than unnoticed.
        space_.memory.try_read<char>(range.begin);
        space_.reconcile();
    }
    if (!is_enforced) {
        const auto is_code = [](const PageState& state) { return (state.own & PROT_EXEC) != 0; };
        if (reads(access) && space_.plan.layout().any(range, is_code))
            space_.gap("pages-left-out", "reads of executable pages are not seen beyond the debug registers");
        interposer_.restart_syscalls_on(range);
        areas_.withdraw_sequences();
        areas_.leave_out_selectors();
        if (space_.plan.is_shared(range))
            for (const Tid tid : space_.tracer.threads(space_.pid)) areas_.leave_out_shared_locks(tid);
        space_.plan.review(range);
        space_.settle();
        space_.tracer.repeat_stops(space_.pid);
    }
    contents_.remember(range);
}

void SpaceState::uncover(Range range, Access access) {
    space_.plan.cover(range, access, -1);
    contents_.prune(range);
}

void SpaceState::on_stop(arch::Decoder& decoder, const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    // A robust lock is announced before the instruction that takes it.
    if (stop.kind == fault && stop.address && space_.plan.is_shared(range_of_byte(*stop.address)))
        areas_.leave_out_shared_locks(stop.tid);
    const bool delivers = stop.kind == signal || (stop.kind == fault && pass_fault(space_, decoder, stop));
    if (delivers || stop.kind == syscall_entry) interposer_.check_rights(stop.tid);
    if (delivers) {
        const int number = stop.kind == fault ? SIGSEGV : stop.signal;
        interposer_.drop_keys_for_core_dump(stop.tid, number);
        areas_.deliver(stop, number);
    } else if (stop.kind == syscall_entry) {
        interposer_.on_entry(stop);
    } else if (stop.kind == syscall_exit) {
        interposer_.on_exit(stop);
        for (const Range range : space_.take_replaced()) contents_.renew(range);
    } else if (stop.kind == exiting || stop.kind == crash) {
        look_for_unseen();
    } else if (stop.kind == ended) {
        interposer_.on_end(stop.tid);
    }
    space_.settle(stop.tid);
}

void SpaceState::recover(const trace::Stop& stop) {
    stop_reporting();
    space_.plan.give_up();
    // If the fault was the program's own, the instruction raises it again.
    if (stop.kind == trace::Stop::Kind::fault) space_.tracer.signals().suppress(stop.tid);
    space_.settle(stop.tid);
    interposer_.recover(stop);
}

void SpaceState::admit(Tid caller, std::span<const arch::SyscallBuffer> buffers) {
    std::vector<Range> ranges;
    for (const arch::SyscallBuffer& buffer : buffers) {
        if (!is_obstructed(space_.plan, buffer)) continue;
        ranges.push_back(buffer.range);
        if (buffer.read || !contents_.remember(buffer.range))
            space_.gap("other-process", "process_vm_readv or process_vm_writev has used protected pages");
    }
    if (ranges.empty()) return;
    space_.tracer.hold(space_.pid);
    space_.open({}, ranges);
    space_.tracer.syscalls().run(caller, std::chrono::milliseconds(20));
    space_.close({}, ranges);
    for (const Range range : ranges) look_for_unseen(range);
}

void SpaceState::look_for_unseen(Range range) {
    if (space_.plan.has_given_up()) return;
    contents_.compare(range, [this](Range page) { return interposer_.has_opened(page); });
}

void SpaceState::undo(Pid user) {
    trace::Tracer& tracer = space_.tracer;
    if (!tracer.traces(user) || space_.memory.is_gone()) return;
    space_.pid = user;
    tracer.stop_all(user);
    for (const Tid tid : tracer.threads(user)) interposer_.check_rights(tid);
    space_.plan.give_up();
    for (const Pid sharer : tracer.sharers(user))
        for (const Tid tid : tracer.threads(sharer)) take_waiting_stops(tid);
    interposer_.release();
    space_.settle();
    areas_.restore();
    space_.remove_scratch();
}

/// There are none when the controller leaves, but there may be when `PageProtection` is destroyed first.
void SpaceState::take_waiting_stops(Tid tid) {
    trace::Tracer& tracer = space_.tracer;
    if (tracer.next_waiting(trace::Stop::Kind::fault, tid)) tracer.signals().suppress(tid);
    if (const auto exit = tracer.next_waiting(trace::Stop::Kind::syscall_exit, tid))
        interposer_.on_exit(*exit);
}

void SpaceState::on_event(const Event& event) {
    const auto& touched = std::get<TouchedRanges>(std::get<MemoryAccess>(event.what).where);
    interposer_.discount(touched);
    if (sink_ == nullptr) return;
    if (!space_.plan.has_given_up()) contents_.follow(touched);
    sink_->on_event(event);
}

void SpaceState::on_gap(Code code, const std::string& reason) {
    if (sink_ != nullptr) sink_->on_gap(code, reason);
}

void SpaceState::on_unseen(Pid pid, Address address, std::span<const std::byte> before,
                           std::span<const std::byte> after) {
    if (sink_ != nullptr) sink_->on_unseen(pid, address, before, after);
}

}  // namespace trapline::capture
