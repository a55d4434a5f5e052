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

Obstacle watches_reads() {
    return {"the watch is for reads", "watch only writes, as root, or sample with --budget"};
}

}  // namespace

bool uses_asynchronous_io(std::span<const os::Mapping> mappings) {
    return std::ranges::any_of(mappings, [](const os::Mapping& mapping) {
        return mapping.path == "anon_inode:[io_uring]" || mapping.path == "/[aio]";
    });
}

SpaceState* SpaceState::of(const control::Process* process) {
    auto* state = process != nullptr ? process->data<SpaceState>() : nullptr;
    if (state != nullptr && state->space_.tracer.traces(process->pid)) state->space_.pid = process->pid;
    return state;
}

void SpaceState::record_change(const control::Paused& paused) {
    change_ = paused.record([this](Pid user) { undo(user); });
}

void SpaceState::start(Access access) {
    space_.reconcile();
    areas_.learn();
    if (has_userfaults(space_.pid)) return space_.give_up({}, serves_own_faults);
    if (reads(access))
        space_.note_obstacle(watches_reads());
    else if (!context_->has_spare_register)
        space_.note_obstacle(no_spare_register());
    else
        space_.take_userfaultfd();
    heed_obstacle();
}

void SpaceState::inherit(SpaceState& parent, const trace::Stop& birth) {
    const bool by_userfaultfd = parent.has_userfaultfd();
    SyscallInterposer::ForkSnapshot snapshot =
        by_userfaultfd ? SyscallInterposer::ForkSnapshot{{}, parent.space_.scratch()}
                       : parent.interposer_.take_fork_snapshot(birth.creator);
    space_.plan = parent.space_.plan.forked(std::move(snapshot.layout));
    space_.inherit(snapshot.scratch);
    areas_.inherit(parent.areas_, birth.creator, birth.tid);
    stops_at_syscalls_ = parent.stops_at_syscalls_;
    if (by_userfaultfd) {
        userfaults_.inherit(parent.userfaults_);
        space_.inherit_userfaultfd(parent.space_);
        if (has_userfaultfd()) enforce(all_memory);
        return heed_obstacle();
    }
    space_.reconcile();
    areas_.withdraw_sequences();
    space_.settle(birth.tid);
}

void SpaceState::add_thread(const trace::Stop& birth) {
    areas_.add(birth.tid, birth.registers.thread_pointer);
    if (has_userfaultfd() && areas_.covers_a_sequence_area()) enforce(all_memory);
    heed_obstacle();
}

void SpaceState::hand_over(Pid pid, Pid heir) {
    space_.pid = heir;
    interposer_.on_end(pid);
}

void SpaceState::forgo_userfaultfd(Obstacle obstacle) {
    if (has_userfaultfd()) space_.note_obstacle(std::move(obstacle));
    heed_obstacle();
}

/// Leaves every thread stopped, and no page protected.
void SpaceState::close_userfaultfd() {
    trace::Tracer& tracer = space_.tracer;
    userfaults_.kernel_writes().forget_all();
    space_.drop_userfaultfd();
    for (const Pid sharer : tracer.sharers(space_.pid))
        for (const Tid tid : tracer.threads(sharer)) tracer.userfaults().note_woken(tid);
    tracer.stop_all(space_.pid);
}

/// Goes over to keys or `mprotect`, if there is an obstacle to the userfaultfd.
void SpaceState::heed_obstacle() {
    const auto obstacle = space_.take_obstacle();
    trace::Tracer& tracer = space_.tracer;
    if (!obstacle || stops_at_syscalls_ || !tracer.traces(space_.pid)) return;
    if (context_->on_syscall_stops) context_->on_syscall_stops(obstacle->cause, obstacle->remedy);
    const bool had_userfaultfd = has_userfaultfd();
    do tracer.stop_all(space_.pid);
    while (userfaults_.kernel_writes().finish());
    close_userfaultfd();
    stops_at_syscalls_ = true;
    // The parent of a vfork gets the faults too.
    for (const Pid sharer : tracer.sharers(space_.pid)) context_->controller.require(sharer, needs());
    tracer.stop_all(space_.pid);
    areas_.learn();
    // The program may have begun either while we saw no system calls.
    if (had_userfaultfd && has_userfaults(space_.pid)) return space_.give_up({}, serves_own_faults);
    if (uses_asynchronous_io(os::mappings_of(space_.pid))) return space_.give_up({}, works_asynchronously);
    space_.take_keys();
    if (space_.plan.covers(all_memory)) enforce(all_memory);
}

/// Protects the covered pages of `range`, but for those that the kernel must be able to use.
void SpaceState::enforce(Range range) {
    if (space_.plan.is_shared(range))
        for (const Tid tid : space_.tracer.threads(space_.pid)) areas_.leave_out_shared_locks(tid);
    if (has_userfaultfd()) return userfaults_.enforce(range);
    interposer_.restart_syscalls_on(range);
    areas_.withdraw_sequences();
    areas_.leave_out_selectors();
    space_.plan.review(range);
    space_.settle();
    space_.tracer.repeat_stops(space_.pid);
}

void SpaceState::cover(Range range, Access access) {
    if (reads(access)) forgo_userfaultfd(watches_reads());
    const bool is_enforced = !has_userfaultfd() && space_.plan.enforces(range, access);
    space_.plan.cover(range, access, 1);
    userfaults_.count_cover(range, 1);
    if (space_.plan.has_given_up()) return space_.gap("pages-given-up", space_.why_given_up());
    if (!space_.plan.is_mapped(range)) {
        // If it lies below a stack, this makes the stack grow now, rather than unnoticed.
        space_.memory.try_read<char>(range.begin);
        space_.reconcile();
    } else if (has_userfaultfd() && !space_.plan.layout().at(range.begin).split) {
        // Other memory may have been mapped there, since only registered memory gives events.
        space_.reconcile();
    }
    const auto is_code = [](const PageState& state) { return (state.own & PROT_EXEC) != 0; };
    if (reads(access) && space_.plan.layout().any(range, is_code))
        space_.gap("pages-left-out", "reads of executable pages are not seen beyond the debug registers");
    if (!is_enforced) enforce(range);
    heed_obstacle();
    contents_.remember(range);
}

void SpaceState::uncover(Range range, Access access) {
    space_.plan.cover(range, access, -1);
    userfaults_.count_cover(range, -1);
    contents_.prune(range);
    // A userfaultfd is quicker to protect a page again than to serve one fault.
    if (!has_userfaultfd()) return;
    space_.plan.review(range);
    space_.settle();
}

void SpaceState::on_stop(arch::Decoder& decoder, const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    if (stop.kind == exiting || stop.kind == crash) {
        look_for_unseen();
    } else if (stop.kind == ended) {
        interposer_.on_end(stop.tid);
        userfaults_.kernel_writes().forget(stop.tid);
    } else if (has_userfaultfd() && stop.kind == userfault) {
        userfaults_.on_stop(decoder, stop);
    } else if (stops_at_syscalls_) {
        on_signal_or_syscall(decoder, stop);
    }
    heed_obstacle();
    space_.settle(stop.tid);
}

void SpaceState::on_signal_or_syscall(arch::Decoder& decoder, const trace::Stop& stop) {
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
    }
}

void SpaceState::recover(const trace::Stop& stop) {
    stop_reporting();
    space_.plan.give_up();
    if (has_userfaultfd()) return close_userfaultfd();
    // If the fault was the program's own, the instruction raises it again.
    if (stop.kind == trace::Stop::Kind::fault) space_.tracer.signals().suppress(stop.tid);
    space_.settle(stop.tid);
    interposer_.recover(stop);
}

void SpaceState::admit(Tid caller, std::span<const arch::SyscallBuffer> buffers) {
    // Under a userfaultfd the caller only waits.
    if (has_userfaultfd()) return;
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
    contents_.compare(range, [this](Range page) {
        return interposer_.has_opened(page) || userfaults_.kernel_writes().has_opened(page);
    });
    if (!has_userfaultfd()) return;
    userfaults_.check_changed_pages();
    heed_obstacle();
}

void SpaceState::undo(Pid user) {
    trace::Tracer& tracer = space_.tracer;
    if (!tracer.traces(user) || space_.memory.is_gone()) return;
    space_.pid = user;
    tracer.stop_all(user);
    if (has_userfaultfd()) close_userfaultfd();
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
    if (!stops_at_syscalls_) return;
    if (tracer.next_waiting(trace::Stop::Kind::fault, tid)) tracer.signals().suppress(tid);
    if (const auto exit = tracer.next_waiting(trace::Stop::Kind::syscall_exit, tid))
        interposer_.on_exit(*exit);
}

void SpaceState::on_event(const Event& event) {
    const auto& touched = std::get<TouchedRanges>(std::get<MemoryAccess>(event.what).where);
    interposer_.discount(touched);
    userfaults_.kernel_writes().discount(touched);
    if (sink_ == nullptr) return;
    if (!space_.plan.has_given_up()) contents_.follow(touched);
    sink_->on_event(event);
}

void SpaceState::on_gap(Code code, const std::string& reason) {
    if (sink_ != nullptr) sink_->on_gap(code, reason);
}

void SpaceState::on_unseen(Pid pid, Address address, std::span<const std::byte> before,
                           std::span<const std::byte> after) {
    if (has_userfaultfd()) userfaults_.note_unseen_change(address);
    if (sink_ != nullptr) sink_->on_unseen(pid, address, before, after);
}

}  // namespace trapline::capture
