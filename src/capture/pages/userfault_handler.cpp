#include "capture/pages/userfault_handler.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <thread>

#include "capture/pages/faults.hpp"

namespace trapline::capture {
namespace {

/// The kernel does not wait for a userfaultfd where it writes a futex, and gives EFAULT.
constexpr const char* has_kernel_lock = "a robust or priority-inheriting lock lies on the watched pages";

/// Each of those locks is taken by an atomic instruction that stores the thread's id.
bool may_take_kernel_lock(const arch::Preview& preview, const arch::Registers& registers, std::uint64_t id) {
    return preview.atomic && preview.operands[0].range.size() == sizeof(std::uint32_t) &&
           std::ranges::any_of(registers.general,
                               [&](std::uint64_t value) { return (value & FUTEX_TID_MASK) == id; });
}

/// The word of such a lock, while it is held or its owner has died.
bool may_be_held_lock(std::optional<std::uint32_t> word) {
    constexpr std::uint32_t highest_id = 1 << 22;  // PID_MAX_LIMIT
    return word.value_or(0) != 0 && (*word & FUTEX_TID_MASK) <= highest_id;
}

}  // namespace

void UserfaultHandler::count_cover(Range range, int count) {
    watched_.update(range, [&](int& covers) { covers += count; });
}

/// Afterwards no thread can write a page that we open, but for a system call that `KernelWrites` knows of.
void UserfaultHandler::hold(std::optional<trace::Stop> first) {
    space_.tracer.hold(space_.pid);
    interposer_.restart_syscalls_on(all_memory);
    kernel_writes_.finish(std::move(first));
}

/// Is a thread waiting for such a lock on a covered page?
bool UserfaultHandler::has_futex_waiter() const {
    const auto writes_futex = [&](long number, const arch::SyscallArguments& arguments) {
        return number == SYS_futex &&
               std::ranges::any_of(
                   arch::footprint_of(number, arguments, 0, space_.memory, false).buffers,
                   [&](const auto& word) { return word.written && space_.plan.covers(word.range); });
    };
    return std::ranges::any_of(space_.tracer.threads(space_.pid), [&](Tid tid) {
        const auto left =
            space_.tracer.stopped(tid) != nullptr ? arch::returning_syscall(tid, {}) : std::nullopt;
        return left && writes_futex(left->number, left->arguments);
    });
}

void UserfaultHandler::enforce(Range range) {
    // This also stops each thread that waits for a futex on those pages.
    hold();
    for (const Range run : space_.plan.covered_ranges()) {
        const Range part = run & pages_of(range);
        if (part.empty()) continue;
        if (!space_.plan.is_mapped(part)) space_.reconcile();
        if (!space_.plan.is_mapped(part))
            return space_.note_obstacle({"some of the watched memory is not mapped"});
        space_.plan.doubt(part);
    }
    if (areas_.covers_a_sequence_area())
        return space_.note_obstacle({"the kernel keeps a thread's state on the watched pages"});
    if (has_futex_waiter()) return space_.note_obstacle({has_kernel_lock});
    space_.settle();
}

void UserfaultHandler::on_stop(arch::Decoder& decoder, const trace::Stop& stop) {
    using enum trace::Userfault::Kind;
    const auto& [kind, range, target] = stop.userfault;
    switch (kind) {
    case instruction:
        on_instruction(decoder, stop);
        break;
    case kernel_waits:
    case kernel_done:
    case signal_frame:
        hold(stop);
        break;
    case thread_exit:
        on_thread_exit(stop.tid);
        break;
    case let_through:
        on_let_through(range);
        break;
    case unmapped:
        on_replaced(range);
        break;
    case discarded:
        on_discarded(range);
        break;
    case moved:
        // The pages take their protection along.
        on_replaced({target, target + range.size()});
        on_replaced(range);
        break;
    }
    for (const Address address : kernel_writes_.take_unexplained()) on_unexplained(address);
}

void UserfaultHandler::on_instruction(arch::Decoder& decoder, const trace::Stop& stop) {
    trace::Tracer& tracer = space_.tracer;
    const Range place = stop.userfault.range;
    hold();
    if (tracer.registers(stop.tid) != stop.registers) return;
    if (!space_.plan.is_mapped(place)) space_.reconcile();
    if (space_.plan.is_shared(place)) areas_.leave_out_shared_locks(stop.tid);
    if (!space_.plan.covers(place) || space_.plan.demands().at(place.begin).left_out) {
        space_.plan.doubt(place);
        return space_.settle();
    }
    arch::Preview preview;
    const auto has_faulted = [&](const auto& operand) { return operand.range.overlaps(place); };
    if (!decoder.preview(stop.registers, {}, preview) ||
        (preview.complete &&
         std::ranges::none_of(std::span(preview.operands).first(preview.operand_count), has_faulted)))
        space_.note_obstacle({"an unknown instruction writes the watched pages"});
    else if (tracer.sequences().is_inside(stop.tid))
        space_.note_obstacle({"a restartable sequence writes the watched pages"});
    else if (may_take_kernel_lock(preview, stop.registers, tracer.userfaults().inner_id(stop.tid)))
        pass_possible_lock(decoder, stop, preview.operands[0].range.begin);
    else
        pass_userfault(space_, decoder, stop);
}

/// The id may be in a register by chance. It is a lock if the thread fails to take it from another owner, or
/// has stored its id.
void UserfaultHandler::pass_possible_lock(arch::Decoder& decoder, const trace::Stop& stop, Address word) {
    const auto before = space_.memory.try_read<std::uint32_t>(word);
    pass_userfault(space_, decoder, stop);
    const auto after = space_.memory.try_read<std::uint32_t>(word);
    const bool keeps_owner =
        may_be_held_lock(before) && ((*before ^ after.value_or(0)) & FUTEX_TID_MASK) == 0;
    if (keeps_owner || (after.value_or(0) & FUTEX_TID_MASK) == space_.tracer.userfaults().inner_id(stop.tid))
        space_.note_obstacle({has_kernel_lock});
}

/// The comparison finds what the kernel writes then.
void UserfaultHandler::on_thread_exit(Tid tid) {
    hold();
    const std::vector<Range> ranges = space_.plan.covered_ranges();
    space_.open({}, ranges);
    space_.tracer.userfaults().finish_exit(tid);
    if (!ranges.empty()) await_death(tid);
    space_.close({}, ranges);
}

void UserfaultHandler::on_replaced(Range range) {
    space_.replace(range, {});
    if (space_.plan.covers(range)) enforce(range);
    for (const Range replaced : space_.take_replaced()) contents_.renew(replaced);
}

void UserfaultHandler::on_discarded(Range range) {
    if (!space_.plan.covers(range)) return;
    hold();
    // MADV_FREE leaves the pages for now, and they would lose their protection whenever the kernel took them.
    if (!space_.plan.is_shared(range) && !space_.memory.is_absent(range.begin))
        space_.note_obstacle({"the kernel may take the watched pages away, after MADV_FREE"});
    if (!contents_.remember(range)) space_.gap("pages-syscall", not_comparable);
    contents_.compare(range, [this](Range page) { return kernel_writes_.has_opened(page); });
    enforce(range);
}

/// MADV_GUARD_INSTALL takes a page's protection away, and sends no event.
void UserfaultHandler::check_changed_pages() {
    std::erase_if(changed_pages_, [&](Address page) {
        return !space_.plan.layout().at(page).is_restricted() || !space_.memory.lacks_write_protection(page);
    });
    if (changed_pages_.empty()) return;
    // The event of a new mapping may be on its way.
    space_.tracer.hold(space_.pid);
    if (space_.tracer.has_waiting(trace::Stop::Kind::userfault)) return;
    space_.gap("pages-syscall", "a system call has taken the protection from a watched page for a while");
    const auto pages = std::exchange(changed_pages_, {});
    enforce({*pages.begin(), *pages.rbegin() + 1});
}

void UserfaultHandler::on_let_through(Range range) {
    space_.gap("other-process",
               "protected pages were opened for a moment, for another process or a thread of the kernel");
    space_.tracer.hold(space_.pid);
    // The writer would only fault again if the page were protected at once.
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    space_.plan.doubt(range);
    enforce(range);
}

void UserfaultHandler::on_unexplained(Address address) {
    // The kernel may write the same place whenever the thread is resumed.
    constexpr int most_unexplained = 1000;
    const Range reach{address, address + arch::Patch::capacity};
    const bool may_be_hit = watched_.any(reach, [](int covers) { return covers > 0; });
    if (may_be_hit)
        space_.gap("pages-syscall", "the kernel has written a protected page outside any system call");
    if (may_be_hit || ++unexplained_ == most_unexplained)
        space_.note_obstacle({"the kernel writes the watched pages outside system calls"});
}

}  // namespace trapline::capture
