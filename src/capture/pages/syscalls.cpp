#include "capture/pages/syscalls.hpp"

#include <fmt/format.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <thread>

#include "base/text.hpp"
#include "os/clock.hpp"

namespace trapline::capture {
namespace {

using FootprintKind = arch::Footprint::Kind;

/// For how long the other threads wait for a syscall that sleeps with its pages open.
constexpr std::chrono::milliseconds longest_hold{20};
/// For how long we wait for a thread that the kernel is busy with.
constexpr std::chrono::seconds longest_wait{2};

/// `restart_syscall` finds the arguments of the syscall that it carries on still in their registers.
long meant_number(const trace::SystemCall& syscall) {
    return syscall.resumes >= 0 ? syscall.resumes : syscall.number;
}

std::optional<arch::ThreadState> state_of(trace::Tracer& tracer, Tid tid) {
    const trace::Tracee* tracee = tracer.stopped(tid);
    return tracee != nullptr ? tracee->state() : std::nullopt;
}

/// The kernel looks at no more of a descriptor set than the descriptor table has room for.
trace::SystemCall as_the_kernel_takes(Tid tid, trace::SystemCall syscall) {
    constexpr int smallest_table = 64;
    const auto count = static_cast<int>(syscall.arguments[0]);
    if (count <= smallest_table || !arch::takes_descriptor_sets(syscall.number)) return syscall;
    const auto room = parse_unsigned(os::status_field(tid, "FDSize").value_or(""));
    syscall.arguments[0] = std::min<std::uint64_t>(count, room.value_or(count));
    return syscall;
}

/// The program is to have every key for itself. And the last two replace a mapping, with its key, in a way
/// that the kernel's list of mappings does not show.
bool rules_out_keys(const trace::SystemCall& syscall) {
    return syscall.number == SYS_pkey_alloc || syscall.number == SYS_pkey_free ||
           syscall.number == SYS_pkey_mprotect || syscall.number == SYS_remap_file_pages ||
           (syscall.number == SYS_shmat && (syscall.arguments[2] & SHM_REMAP) != 0);
}

/// Rights would pass to a new thread, and cannot be taken back while a futex sleeps or after a thread's end.
bool can_go_by_keys(long number, const arch::Footprint& footprint) {
    return (footprint.kind == FootprintKind::ordinary || footprint.kind == FootprintKind::guessed) &&
           number != SYS_exit && std::ranges::none_of(footprint.buffers, &arch::SyscallBuffer::pinned);
}

std::string slept_with_pages_open(long number) {
    return fmt::format("other threads ran while system call {} slept with protected pages open", number);
}

}  // namespace

void await_death(Tid tid) {
    const auto deadline = std::chrono::steady_clock::now() + longest_wait;
    while (os::is_alive(tid) && std::chrono::steady_clock::now() < deadline)
        std::this_thread::sleep_for(std::chrono::microseconds(50));
}

bool SyscallInterposer::forbids_protection(Tid tid, const trace::SystemCall& syscall, FootprintKind kind) {
    const Range sealed{syscall.arguments[0], syscall.arguments[0] + syscall.arguments[1]};
    if (kind == FootprintKind::asynchronous)
        space_.give_up(tid, works_asynchronously);
    else if (kind == FootprintKind::paging)
        space_.give_up(tid, serves_own_faults);
    else if (kind == FootprintKind::sealing && space_.plan.obstructs(sealed, Access::read_write))
        space_.give_up(tid, "the program has sealed protected pages, so they are protected no longer");
    const bool confines =
        kind == FootprintKind::confining && !space_.tracer.injector().can_suspend_seccomp(tid);
    if (confines || (kind == FootprintKind::dispatching && !trace::Tracee(tid).syscall_dispatch())) {
        space_.give_up(
            tid, confines
                     ? "the program has confined itself, so its pages are protected no longer; as root they "
                       "would be"
                     : "the program uses syscall user dispatch, so its pages are protected no longer; from "
                       "Linux 6.4 on they would be");
        // This is the last chance to make syscalls.
        space_.drop_keys(tid);
        areas_.restore();
        space_.abandon_scratch();
    }
    return space_.plan.has_given_up();
}

// The syscall may use or change any mapping, and we have no table of that ABI.
void SyscallInterposer::give_up_for_foreign_syscall(Tid tid) {
    if (space_.plan.has_given_up()) return;
    // Nothing can be injected at the entry of such a syscall.
    space_.tracer.injector().rewind_syscall(tid);
    space_.give_up(tid, "the program makes 32-bit system calls, so its pages are protected no longer");
}

void SyscallInterposer::drop_keys_for_core_dump(Tid tid, int signal) {
    if (space_.has_keys() && space_.plan.has_ever_covered_reads() && trace::will_dump_core(tid, signal))
        do_without_keys(tid);
}

bool SyscallInterposer::has_opened(Range range) const {
    return std::ranges::any_of(syscalls_, [&](const auto& entry) {
        return entry.second.opened && entry.second.opened->overlaps(range);
    });
}

void SyscallInterposer::do_without_keys(Tid tid) {
    for (auto& [sleeper, syscall] : syscalls_) {
        if (!syscall.opened || syscall.opened->way() != OpenedBuffers::Way::keys) continue;
        syscall.opened->open_to_all(space_);
        space_.gap("pages-syscall", slept_with_pages_open(syscall.number));
    }
    space_.drop_keys(tid);
}

void SyscallInterposer::check_rights(Tid tid) {
    if (!space_.tracer.keys().has_changed_rights(tid)) return;
    space_.gap("pages-given-up",
               "the program has changed its rights to the protection keys that protected its pages; set "
               "TRAPLINE_PROTECTION_KEYS=0 to do without them");
    space_.tracer.keys().keep_rights(tid);
    do_without_keys(tid);
}

void SyscallInterposer::discount(const TouchedRanges& touched) {
    for (auto& [tid, syscall] : syscalls_)
        if (syscall.opened && !syscall.opened->discount(space_.memory, touched))
            space_.gap(
                "pages-syscall",
                fmt::format("protected bytes were written while system call {} had access to them too, "
                            "so one of the writes may be missed or misplaced",
                            syscall.number));
}

void SyscallInterposer::on_entry(const trace::Stop& stop) {
    const Tid tid = stop.tid;
    auto state = state_of(space_.tracer, tid);
    if (!state || state->syscall_number() < 0) return;
    if (stop.syscall.number < 0) return give_up_for_foreign_syscall(tid);
    if (const auto found = syscalls_.find(tid); found != syscalls_.end()) {
        if (found->second.resumable && stop.syscall.number == SYS_restart_syscall) return;
        drop(tid);
    }
    if (rules_out_keys(stop.syscall)) do_without_keys(tid);
    const long number = meant_number(stop.syscall);
    const trace::SystemCall made = as_the_kernel_takes(tid, stop.syscall);
    arch::Footprint footprint = arch::footprint_of(number, made.arguments, state->registers().sp(),
                                                   space_.memory, space_.plan.has_ever_covered_reads());
    const bool unprotected = forbids_protection(tid, stop.syscall, footprint.kind);
    if (number == SYS_exit && !unprotected && !space_.is_alone())
        footprint.buffers.push_back({.range = areas_.written_at_exit(tid, state->registers().thread_pointer),
                                     .written = true,
                                     .fixed = true,
                                     .extent = arch::SyscallBuffer::Extent::compared});
    const auto obstructed = [&](const auto& buffer) { return is_obstructed(space_.plan, buffer); };
    if (footprint.kind != FootprintKind::fork && std::ranges::none_of(footprint.buffers, obstructed)) return;

    const auto may_be_read = [&](const auto& buffer) {
        return space_.plan.covers_reads(range_of_byte(buffer.range.begin));
    };
    if (footprint.kind == FootprintKind::guessed && std::ranges::any_of(footprint.buffers, may_be_read))
        space_.gap(
            "pages-syscall",
            fmt::format(
                "system call {} was given a pointer to a protected page, and what it reads is not known",
                number));

    state->rewind_syscall();
    Interposed& syscall = syscalls_[tid] = {.pid = stop.pid,
                                            .tid = tid,
                                            .registers = state->registers(),
                                            .number = number,
                                            .kind = footprint.kind};
    if (!try_copies(syscall, made, footprint)) run_with_pages_open(syscall, stop.syscall, footprint);
}

bool SyscallInterposer::try_copies(Interposed& syscall, const trace::SystemCall& made,
                                   const arch::Footprint& footprint) {
    // A syscall that is carried on must start over to get copies, and so must its timeout.
    if (syscall.kind != FootprintKind::ordinary || (made.number != syscall.number && space_.is_alone()))
        return false;
    trace::SystemCall substitute{syscall.number, made.arguments};
    syscall.copied = CopiedBuffers::make(space_, syscall.tid, footprint.buffers, substitute.arguments);
    if (syscall.copied) space_.tracer.syscalls().substitute(syscall.tid, substitute);
    return syscall.copied.has_value();
}

void SyscallInterposer::run_with_pages_open(Interposed& syscall, trace::SystemCall made,
                                            const arch::Footprint& footprint) {
    const Tid tid = syscall.tid;
    space_.tracer.hold(space_.pid);
    const bool by_keys = space_.has_keys() && can_go_by_keys(syscall.number, footprint);
    syscall.opened.emplace(space_, tid, footprint.buffers,
                           by_keys ? OpenedBuffers::Way::keys : OpenedBuffers::Way::pages);
    if (syscall.kind == FootprintKind::fork) fork_snapshots_[tid] = {space_.plan.layout(), space_.scratch()};
    if (syscall.kind != FootprintKind::fork && syscall.kind != FootprintKind::clone && space_.is_alone())
        return;

    const bool is_done_once_asleep =
        syscall.kind == FootprintKind::futex || syscall.kind == FootprintKind::clone;
    const auto result = space_.tracer.syscalls().run(
        tid, by_keys || syscall.kind == FootprintKind::futex ? std::chrono::milliseconds(0) : longest_hold);
    if (result) {
        // The stops of other threads may be reported before this one's.
        made.result = *result;
        track_syscall(tid, made);
        syscall.followed = true;
    }
    if (syscall.number == SYS_exit) await_death(tid);
    if (result || is_done_once_asleep || syscall.number == SYS_exit)
        conclude(syscall, result);
    else if (!by_keys && syscall.kind != FootprintKind::exec && os::is_alive(tid))
        space_.gap("pages-syscall", slept_with_pages_open(syscall.number));
}

void SyscallInterposer::track_syscall(Tid tid, const trace::SystemCall& syscall) {
    space_.track_syscall(syscall);
    areas_.track_syscall(tid, syscall);
}

// The kernel does the same when a buffer has gone by the time that the output is ready.
void SyscallInterposer::fail_with_efault(const Interposed& syscall) {
    auto state = state_of(space_.tracer, syscall.tid);
    if (!state) return;
    state->set_syscall_result(-EFAULT);
    state->store(syscall.tid);
    space_.gap("pages-syscall",
               fmt::format("system call {} failed with EFAULT, since its output could not be "
                           "written to a protected page",
                           syscall.number));
}

void SyscallInterposer::conclude(Interposed& syscall, std::optional<std::int64_t> result) {
    if (!syscall.copied && !syscall.opened) return;
    const Tid tid = syscall.tid;
    space_.tracer.hold(space_.pid);
    TouchList touches;
    if (syscall.copied && result && !syscall.copied->copy_back(space_, tid, *result, touches))
        fail_with_efault(syscall);
    if (const auto opened = std::exchange(syscall.opened, {})) opened->close(space_, tid, result, touches);
    touches.report(space_.sink, {os::now_ns(), syscall.pid, tid}, syscall.registers,
                   {.by_syscall = true, .bypassed_slots = syscall.copied.has_value()});
}

void SyscallInterposer::report_efault_as_gap(const trace::SystemCall& syscall) {
    if (!space_.plan.obstructs(all_memory, Access::write) ||
        arch::footprint_of(meant_number(syscall), syscall.arguments, 0, space_.memory, false).kind !=
            FootprintKind::guessed)
        return;
    space_.gap(
        "pages-syscall",
        fmt::format(
            "system call {} failed with EFAULT, perhaps on a protected page: its buffers are not known",
            syscall.number));
}

void SyscallInterposer::on_exit(const trace::Stop& stop) {
    if (stop.syscall.result == -EFAULT) report_efault_as_gap(stop.syscall);
    const auto found = syscalls_.find(stop.tid);
    if (found == syscalls_.end()) return track_syscall(stop.tid, stop.syscall);
    Interposed& syscall = found->second;
    const std::int64_t result = stop.syscall.result;
    const bool was_followed = std::exchange(syscall.followed, true);
    if (!was_followed) track_syscall(stop.tid, stop.syscall);
    // A futex that wakes for no reason looks at its word again, which we have protected since.
    if (syscall.kind == FootprintKind::futex && result == -EFAULT && !was_followed && !syscall.opened) {
        if (auto state = state_of(space_.tracer, stop.tid)) {
            state->rewind_syscall();
            state->set_next_syscall_number(syscall.number);
            state->set_syscall_arguments(stop.syscall.arguments);
            state->store(stop.tid);
        }
    }
    conclude(syscall, result);
    syscall.resumable = syscall.copied && result == trace::resume_unless_handled;
    if (!syscall.resumable) drop(stop.tid);
}

void SyscallInterposer::recover(const trace::Stop& stop) {
    const auto found = syscalls_.find(stop.tid);
    if (found == syscalls_.end()) return;
    if (stop.kind == trace::Stop::Kind::syscall_exit) on_exit(stop);
    if (stop.kind == trace::Stop::Kind::syscall_entry && !found->second.resumable) drop(stop.tid);
}

void SyscallInterposer::drop(Tid tid) {
    const auto dropped = syscalls_.extract(tid);
    if (!dropped) return;
    const Interposed& syscall = dropped.mapped();
    if (syscall.copied) {
        space_.tracer.syscalls().substitute(tid, {});
        space_.free_bounce_buffer(tid, syscall.copied->bounce_buffer());
    }
    TouchList unreported;
    if (syscall.opened) syscall.opened->close(space_, tid, {}, unreported);
}

void SyscallInterposer::on_end(Tid tid) {
    drop(tid);
    fork_snapshots_.erase(tid);
    areas_.forget(tid);
}

void SyscallInterposer::on_end(Pid pid) {
    std::vector<Tid> tids{os::main_thread(pid)};
    for (const auto& [tid, syscall] : syscalls_)
        if (syscall.pid == pid) tids.push_back(tid);
    for (const Tid tid : tids) on_end(tid);
}

void SyscallInterposer::restart_syscalls_on(Range range) {
    for (const auto& [tid, syscall] : space_.tracer.syscalls().in_progress(space_.pid)) {
        const arch::Footprint footprint = arch::footprint_of(
            meant_number(syscall), syscall.arguments, 0, space_.memory, space_.plan.has_ever_covered_reads());
        const auto is_in_the_way = [&](const arch::SyscallBuffer& buffer) {
            return buffer.range.overlaps(pages_of(range)) && is_obstructed(space_.plan, buffer);
        };
        const bool is_brief = footprint.kind == FootprintKind::fork || syscall.number == SYS_rt_sigreturn;
        if (!is_brief && std::ranges::none_of(footprint.buffers, is_in_the_way)) continue;
        if (space_.tracer.interrupt(tid, longest_wait)) continue;
        for (const arch::SyscallBuffer& buffer : footprint.buffers)
            if (is_in_the_way(buffer))
                space_.leave_out(
                    buffer.range,
                    "some pages cannot be protected, because a system call that uses them cannot be stopped");
    }
}

SyscallInterposer::ForkSnapshot SyscallInterposer::take_fork_snapshot(Tid creator) {
    auto found = fork_snapshots_.extract(creator);
    return found ? std::move(found.mapped()) : ForkSnapshot{};
}

void SyscallInterposer::release() {
    while (!syscalls_.empty()) {
        const auto& [tid, syscall] = *syscalls_.begin();
        // Any syscall of ours brings it back from the signal check, where its result is out of reach.
        if (const auto state = state_of(space_.tracer, tid);
            syscall.resumable && state && state->hides_syscall_result())
            space_.tracer.injector().inject_syscall(tid, SYS_gettid);
        // The kernel would carry on with the copies, so have it start over instead.
        if (auto state = syscall.resumable ? state_of(space_.tracer, tid) : std::nullopt;
            state && state->registers().sp() == syscall.registers.sp()) {
            if (state->syscall_result() == trace::resume_unless_handled)
                state->set_syscall_result(trace::restart_unless_handled);
            else if (state->next_syscall_number() == SYS_restart_syscall)
                state->set_next_syscall_number(syscall.number);
            if (state->syscall_number() == SYS_restart_syscall) state->set_syscall_number(syscall.number);
            state->store(tid);
        }
        drop(tid);
    }
}

}  // namespace trapline::capture
