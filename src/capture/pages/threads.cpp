#include "capture/pages/threads.hpp"

#include <linux/futex.h>
#include <linux/rseq.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "capture/pages/buffers.hpp"

namespace trapline::capture {
namespace {

constexpr const char* holds_thread_state =
    "a page on which the kernel keeps a thread's state cannot be protected";

Range signal_stack_at(Memory& memory, Address address) {
    const auto stack = memory.try_read<stack_t>(address);
    if (!stack || (stack->ss_flags & SS_DISABLE) != 0) return {};
    const auto begin = reinterpret_cast<Address>(stack->ss_sp);
    return {begin, begin + stack->ss_size};
}

arch::SyscallBuffer frame_below(Address top) {
    return {.range = {top - std::min(top, arch::largest_signal_frame() + arch::red_zone_size), top},
            .written = true,
            .extent = arch::SyscallBuffer::Extent::compared};
}

/// What the kernel would use at the thread's death: the link and the word of each robust lock that the thread
/// holds or is taking, and the head of their list. Empty if there is no such lock.
std::vector<Range> robust_locks_of(Memory& memory, Tid tid) {
    Address address = 0;
    std::size_t size = 0;
    if (syscall(SYS_get_robust_list, tid.value, &address, &size) != 0) return {};
    const auto head = memory.try_read<robust_list_head>(address);
    if (!head) return {};
    std::vector<Range> parts;
    // The lowest bit of a link tells whether the lock inherits priority.
    const auto add = [&](Address link) {
        const Address entry = link & ~Address{1};
        const Address word = entry + head->futex_offset;
        parts.insert(parts.end(), {{entry, entry + sizeof entry}, {word, word + sizeof(std::uint32_t)}});
        return entry;
    };
    if (head->list_op_pending != nullptr) add(reinterpret_cast<Address>(head->list_op_pending));
    auto link = reinterpret_cast<Address>(head->list.next);
    for (int count = 0; link != address && link != 0 && count < ROBUST_LIST_LIMIT; ++count)
        link = memory.try_read<Address>(add(link)).value_or(0);
    if (!parts.empty()) parts.push_back({address, address + sizeof *head});
    return parts;
}

}  // namespace

void ThreadAreas::learn() {
    for (const Pid pid : space_.tracer.sharers(space_.pid)) {
        for (const Tid tid : space_.tracer.threads(pid)) {
            const trace::Tracee* tracee = space_.tracer.stopped(tid);
            if (tracee == nullptr) continue;
            const trace::SequenceArea sequence = tracee->sequence_area();
            threads_[tid] = {
                .sequence = sequence,
                .selector = tracee->syscall_dispatch().value_or(trace::SyscallDispatch{}).selector};
            if (!sequence.range.empty())
                sequence_offset_ = sequence.range.begin - tracee->registers().thread_pointer;
        }
    }
}

void ThreadAreas::add(Tid tid, Address thread_pointer) {
    threads_[tid] = {.signal_stack = Range{},
                     .expected_sequence = range_of_byte(thread_pointer + sequence_offset_)};
}

bool ThreadAreas::covers_a_sequence_area() const {
    return std::ranges::any_of(threads_, [&](const auto& entry) {
        return space_.plan.covers(entry.second.sequence.range) ||
               space_.plan.covers(entry.second.expected_sequence);
    });
}

void ThreadAreas::track_syscall(Tid tid, const trace::SystemCall& syscall) {
    const auto& arguments = syscall.arguments;
    if (syscall.result != 0) return;
    if (syscall.number == SYS_sigaltstack && arguments[0] != 0)
        threads_[tid].signal_stack = signal_stack_at(space_.memory, arguments[0]);
    if (syscall.number == SYS_prctl && static_cast<int>(arguments[0]) == PR_SET_SYSCALL_USER_DISPATCH) {
        threads_[tid].selector = arguments[4];
        leave_out_selectors();
    }
    if (syscall.number != SYS_rseq) return;
    Areas& areas = threads_[tid];
    areas.withdrawn = false;
    areas.sequence = {};
    if ((arguments[2] & RSEQ_FLAG_UNREGISTER) != 0) return;
    areas.sequence = {{arguments[0], arguments[0] + static_cast<std::uint32_t>(arguments[1])},
                      static_cast<std::uint32_t>(arguments[3])};
    withdraw_sequences();
}

void ThreadAreas::inherit(const ThreadAreas& parent, Tid creator, Tid tid) {
    if (const auto found = parent.threads_.find(creator); found != parent.threads_.end())
        threads_[tid] = found->second;
    threads_[tid].selector = 0;
    sequence_offset_ = parent.sequence_offset_;
    // The parent may have lost its registration only since.
    const trace::Tracee* tracee = space_.tracer.stopped(tid);
    if (tracee != nullptr && !tracee->sequence_area().range.empty()) threads_[tid].withdrawn = false;
}

void ThreadAreas::withdraw_sequences() {
    for (auto& [tid, areas] : threads_) {
        const auto& [range, signature] = areas.sequence;
        if (areas.withdrawn || !space_.plan.obstructs(range, Access::write)) continue;
        space_.tracer.interrupt(tid, std::chrono::seconds(2));
        areas.withdrawn =
            space_.tracer.injector().inject_syscall(
                tid, SYS_rseq, {range.begin, range.size(), RSEQ_FLAG_UNREGISTER, signature}) == 0;
        if (areas.withdrawn || !os::is_alive(tid)) continue;
        space_.leave_out(std::exchange(areas.sequence, {}).range, holds_thread_state);
    }
}

void ThreadAreas::leave_out_selectors() {
    for (const auto& [tid, areas] : threads_)
        if (areas.selector != 0 && space_.plan.obstructs(range_of_byte(areas.selector), Access::read))
            space_.leave_out(range_of_byte(areas.selector), holds_thread_state);
}

void ThreadAreas::leave_out_shared_locks(Tid tid) {
    const std::vector<Range> parts = robust_locks_of(space_.memory, tid);
    if (std::ranges::none_of(parts, [&](Range part) { return space_.plan.is_shared(part); })) return;
    for (const Range part : parts)
        if (space_.plan.obstructs(part, space_.plan.is_shared(part) ? Access::write : Access::read))
            space_.leave_out(part, "a page with a robust lock that processes share cannot be protected");
}

void ThreadAreas::restore() {
    for (const auto& [tid, areas] : std::exchange(threads_, {})) {
        const auto& [range, signature] = areas.sequence;
        if (areas.withdrawn && space_.tracer.interrupt(tid, std::chrono::seconds(2)))
            space_.tracer.injector().inject_syscall(tid, SYS_rseq, {range.begin, range.size(), 0, signature});
    }
}

Range ThreadAreas::signal_stack(Tid tid) {
    std::optional<Range>& stack = threads_[tid].signal_stack;
    if (stack) return *stack;
    const auto step_area = space_.step_area(tid);
    if (step_area &&
        space_.tracer.injector().inject_syscall(tid, SYS_sigaltstack, {0, step_area->answer}) == 0)
        stack = signal_stack_at(space_.memory, step_area->answer);
    return stack.value_or(Range{});
}

void ThreadAreas::deliver(const trace::Stop& stop, int signal) {
    const trace::Tracee* tracee = space_.tracer.stopped(stop.tid);
    const auto state = tracee != nullptr ? tracee->state() : std::nullopt;
    if (!state || space_.plan.has_given_up()) return;
    const Address sp = state->registers().sp();
    std::vector frames{frame_below(sp)};
    const auto is_caught = [&] {
        // A fault in another thread may have reset the handler of SIGSEGV for the moment.
        return signal == SIGSEGV || (trace::status_mask(stop.tid, "SigCgt") & trace::mask_of(signal)) != 0;
    };
    if (!threads_[stop.tid].signal_stack && !is_caught()) return;
    const Range other = signal_stack(stop.tid);
    if (!other.empty() && !other.contains(sp)) frames.push_back(frame_below(other.end));
    const auto obstructed = [&](const auto& frame) { return is_obstructed(space_.plan, frame); };
    if (std::ranges::none_of(frames, obstructed) || !is_caught()) return;

    space_.tracer.hold(stop.pid);
    const OpenedBuffers opened(space_, stop.tid, frames, OpenedBuffers::Way::pages);
    space_.tracer.deliver_signal(stop.tid);
    TouchList touches;
    opened.close(space_, stop.tid, {}, touches);
    touches.report(space_.sink, {stop.time_ns, stop.pid, stop.tid}, state->registers(), {.by_syscall = true});
}

Range ThreadAreas::written_at_exit(Tid tid, Address thread_pointer) {
    if (!robust_locks_of(space_.memory, tid).empty()) return all_memory;
    const auto step_area = space_.step_area(tid);
    if (!step_area ||
        space_.tracer.injector().inject_syscall(tid, SYS_prctl, {PR_GET_TID_ADDRESS, step_area->answer}) != 0)
        return arch::thread_control_block(thread_pointer);
    const Address id = space_.memory.try_read<Address>(step_area->answer).value_or(0);
    return {id, id + sizeof(pid_t)};
}

}  // namespace trapline::capture
