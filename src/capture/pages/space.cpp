#include "capture/pages/space.hpp"

#include <fmt/format.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#include <cstring>

#include "arch/keys.hpp"

namespace trapline::capture {
namespace {

constexpr int access_bits = PROT_READ | PROT_WRITE | PROT_EXEC;
/// Bounce buffers of this size are kept for the next syscall; larger ones are unmapped after use.
constexpr std::uint64_t usual_bounce_size = 1 << 20;

Range span_at(Address begin, std::uint64_t size) {
    return pages_of({begin, begin + size});
}

std::string why_unprotectable(Range range, std::int64_t result) {
    if (result == -ENOMEM)
        return "the program has as many mappings as vm.max_map_count allows, so not every page can be "
               "protected";
    return fmt::format("the protection of the page at {:#x} cannot be changed: {}", range.begin,
                       std::strerror(static_cast<int>(-result)));
}

}  // namespace

bool ProtectedSpace::is_user(Tid tid) const {
    return traced_ && std::ranges::any_of(traced_->threads, [&](const trace::Thread* thread) {
               return thread->tracee.tid() == tid;
           });
}

// A child of vfork keeps its ids at exec, but leaves this memory to its parent.
void ProtectedSpace::keep_to_users() {
    if (traced_ && !traced_->threads.empty() && tracer.space_of(pid) != traced_)
        pid = traced_->threads.front()->process->pid;
}

std::optional<std::int64_t> ProtectedSpace::inject(Tid tid, long number,
                                                   const arch::SyscallArguments& arguments) {
    // Another thread's exec leaves the same ids to a program whose pages we know nothing of.
    if (memory.is_gone() || scratch_.out_of_reach) return {};
    if (const auto result =
            is_user(tid) ? tracer.injector().inject_syscall(tid, number, arguments) : std::nullopt)
        return result;
    keep_to_users();
    const auto other = tracer.injector().usable_thread(pid);
    return other && is_user(*other) && !memory.is_gone()
               ? tracer.injector().inject_syscall(*other, number, arguments)
               : std::nullopt;
}

// The parts of a mapping that is split before its first write never join again, and then the program's
// `mremap` of the whole would fail.
void ProtectedSpace::keep_mergeable(Tid tid, Range range) {
    for (const Address page : {range.begin, range.end - os::page_size()}) {
        const bool was_absent = memory.is_absent(page);
        if (memory.write(page, memory.copy(range_of_byte(page))) && was_absent)
            inject(tid, SYS_madvise, {page, os::page_size(), MADV_DONTNEED});
    }
}

std::int64_t ProtectedSpace::apply(Tid tid, const PagePlan::Change& change) {
    if (has_userfaultfd()) {
        write_protect(tid, change);
        return 0;
    }
    if (change.first_split) keep_mergeable(tid, change.range);
    const auto protection = static_cast<std::uint64_t>(change.keyed_over.value_or(change.protection));
    const std::uint64_t key = !change.keyed_over               ? 0
                              : change.protection == PROT_NONE ? arch::key_against_reads
                                                               : arch::key_against_writes;
    // `mprotect` leaves a page its key, which may be the program's.
    const auto result = inject(tid, has_keys() ? SYS_pkey_mprotect : SYS_mprotect,
                               {change.range.begin, change.range.size(), protection, key});
    if (result == 0) plan.applied(change);
    // With no thread to work through, none runs either: the next stop tries again.
    if (!result) plan.review(change.range);
    return result.value_or(0);
}

void ProtectedSpace::settle(Tid tid) {
    for (int attempt = 0; plan.needs_review(); ++attempt) {
        const auto changes = plan.take_changes();
        if (changes.empty()) return;
        keep_to_users();
        tracer.hold(pid);
        std::string failure;
        for (const PagePlan::Change& change : changes) {
            const std::int64_t result = apply(tid, change);
            if (result == 0) continue;
            failure = why_unprotectable(change.range, result);
            plan.failed(change);
        }
        if (failure.empty()) return;
        // Another thread may have just unmapped some.
        reconcile();
        if (attempt == 0) continue;
        if (plan.has_given_up()) return static_cast<void>(plan.take_changes());
        gap("pages-given-up", failure);
        plan.give_up();
    }
}

void ProtectedSpace::open(Tid tid, std::span<const Range> ranges) {
    for (const Range range : ranges) plan.open(range, 1);
    settle(tid);
}

void ProtectedSpace::close(Tid tid, std::span<const Range> ranges) {
    for (const Range range : ranges) plan.open(range, -1);
    settle(tid);
}

void ProtectedSpace::reconcile() {
    keep_to_users();
    auto mappings = os::mappings_of(pid);
    if (has_userfaultfd())
        for (os::Mapping& mapping : mappings) mapping.protection = PROT_READ | PROT_WRITE;
    plan.reconcile(mappings);
}

void ProtectedSpace::replace(Range range, const PageState& state) {
    plan.replace(range, state);
    if (plan.covers(range)) replaced_.push_back(range);
    std::erase_if(scratch_.bounce_buffers,
                  [&](Range bounce_buffer) { return bounce_buffer.overlaps(range); });
    for (auto& [place, kept] : scratch_.set_aside)
        if (place.overlaps(range)) place = {};
    if (!scratch_.step_area.overlaps(range)) return;
    scratch_.step_area = {};
    tracer.injector().set_scratch_memory(pid, 0);
}

void ProtectedSpace::follow_break(Address end) {
    end = pages_of({end - 1, end}).end;
    const Address before = std::exchange(heap_end_, end);
    constexpr int heap = PROT_READ | PROT_WRITE;
    if (before == 0)
        reconcile();
    else if (end > before)
        replace({before, end}, {.mapped = true, .own = heap, .applied = heap});
    else
        replace({end, before}, {});
}

void ProtectedSpace::follow_remap(const trace::SystemCall& syscall) {
    const Range from = span_at(syscall.arguments[0], syscall.arguments[1]);
    const Range to = span_at(syscall.result, syscall.arguments[2]);
    // One call can move several mappings, and the holes between them. What it adds is like the last page.
    std::vector<std::pair<Range, PageState>> moved;
    plan.layout().each({from.begin, from.begin + to.size()}, [&](Range part, const PageState& state) {
        if (part.begin < from.end || moved.empty())
            moved.emplace_back(
                Range{to.begin + (part.begin - from.begin), to.begin + (part.end - from.begin)}, state);
    });
    if (moved.empty()) return;
    moved.back().first.end = to.end;
    if ((syscall.arguments[3] & MREMAP_DONTUNMAP) == 0) replace(from, {});
    for (const auto& [part, state] : moved)
        if (state.mapped) replace(part, state);
    plan.review(to);
    if (!plan.is_mapped(to)) reconcile();
}

void ProtectedSpace::track_syscall(const trace::SystemCall& syscall) {
    const auto& arguments = syscall.arguments;
    const auto protection = static_cast<int>(arguments[2]);
    const int own = protection & access_bits;
    switch (syscall.number) {
    case SYS_mmap:
        if (syscall.result >= 0)
            replace(span_at(syscall.result, arguments[1]),
                    {true, (arguments[3] & MAP_SHARED) != 0, own, own});
        break;
    case SYS_munmap:
        if (syscall.result == 0) replace(span_at(arguments[0], arguments[1]), {});
        break;
    case SYS_mprotect:
    case SYS_pkey_mprotect:
        if (syscall.result == 0 && protection == own)
            plan.protect(span_at(arguments[0], arguments[1]), own);
        else
            reconcile();
        break;
    case SYS_mremap:
        if (syscall.result >= 0) follow_remap(syscall);
        break;
    case SYS_brk:
        if (syscall.result > 0) follow_break(syscall.result);
        break;
    case SYS_shmat:
    case SYS_shmdt:
    case SYS_remap_file_pages:
        reconcile();
        break;
    default:
        break;
    }
}

bool ProtectedSpace::put(Tid tid, Address address, std::span<const std::byte> bytes) {
    if (memory.write(address, bytes)) return true;
    const std::array range{Range{address, address + bytes.size()}};
    open(tid, range);
    const bool written = memory.write(address, bytes);
    close(tid, range);
    return written;
}

bool ProtectedSpace::is_reachable(Range range) {
    bool is_readable = true;
    plan.layout().each(range, [&](Range part, const PageState& /*state*/) {
        is_readable = is_readable && memory.try_read<char>(part.begin) && memory.try_read<char>(part.end - 1);
    });
    return is_readable;
}

bool ProtectedSpace::is_alone() const {
    return tracer.sharers(pid).size() == 1 && tracer.threads(pid).size() == 1;
}

void ProtectedSpace::gap(Code code, const std::string& reason) {
    if (gaps_.insert(reason).second) sink.on_gap(code, reason);
}

void ProtectedSpace::leave_out(Range range, const std::string& reason) {
    plan.leave_out(range);
    gap("pages-left-out", reason);
}

void ProtectedSpace::give_up(Tid tid, const std::string& reason) {
    why_given_up_ = reason;
    if (plan.covers(all_memory)) gap("pages-given-up", reason);
    plan.give_up();
    settle(tid);
}

Range ProtectedSpace::map(Tid tid, std::uint64_t size) {
    // Far below the libraries, the program's own mappings land where they would have without us.
    constexpr std::uint64_t distance = std::uint64_t{64} << 30;
    if (scratch_.next_hint == 0) {
        const Address linker = os::auxiliary_value(pid, AT_BASE).value_or(0);
        const Address top = linker != 0 ? linker : os::auxiliary_value(pid, AT_SYSINFO_EHDR).value_or(0);
        scratch_.next_hint = top - distance;
    }
    const auto result = inject(tid, SYS_mmap,
                               {scratch_.next_hint - size, size, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, ~std::uint64_t{0}, 0});
    if (!result || *result < 0) return {};
    if (size <= usual_bounce_size) scratch_.next_hint -= size;
    return span_at(*result, size);
}

std::optional<ProtectedSpace::StepArea> ProtectedSpace::step_area(Tid tid) {
    const std::uint64_t page = os::page_size();
    if (scratch_.step_area.empty() && !step_area_refused_) {
        scratch_.step_area = map(tid, 2 * page);
        step_area_refused_ = scratch_.step_area.empty();
        // Where code is forbidden, the data is still of use.
        if (!step_area_refused_)
            inject(tid, SYS_mprotect, {scratch_.step_area.begin, page, PROT_READ | PROT_EXEC});
        if (!step_area_refused_) tracer.injector().set_scratch_memory(pid, scratch_.step_area.end - page / 4);
    }
    if (scratch_.step_area.empty()) return {};
    const Address data = scratch_.step_area.begin + page;
    return StepArea{.code = scratch_.step_area.begin, .operand = data, .answer = data + page / 2};
}

Range ProtectedSpace::allocate_bounce_buffer(Tid tid, std::uint64_t size) {
    const auto found = std::ranges::find_if(scratch_.bounce_buffers, [&](Range bounce_buffer) {
        return bounce_buffer.size() >= size && !in_use_.contains(bounce_buffer);
    });
    const bool is_new = found == scratch_.bounce_buffers.end();
    const Range bounce_buffer =
        is_new ? map(tid, std::max(usual_bounce_size, span_at(0, size).size())) : *found;
    if (bounce_buffer.empty()) return {};
    if (is_new) scratch_.bounce_buffers.push_back(bounce_buffer);
    in_use_.insert(bounce_buffer);
    return bounce_buffer;
}

void ProtectedSpace::free_bounce_buffer(Tid tid, Range bounce_buffer) {
    in_use_.erase(bounce_buffer);
    if (bounce_buffer.size() > usual_bounce_size && std::erase(scratch_.bounce_buffers, bounce_buffer) != 0)
        inject(tid, SYS_munmap, {bounce_buffer.begin, bounce_buffer.size()});
}

void ProtectedSpace::inherit(const ScratchMappings& scratch) {
    scratch_ = scratch;
    plan.use_keys(has_keys());
    tracer.keys().set_allocated(pid, has_keys());
    if (!scratch_.step_area.empty())
        tracer.injector().set_scratch_memory(pid, scratch_.step_area.end - os::page_size() / 4);
}

void ProtectedSpace::remove_scratch() {
    drop_keys({});
    for (const auto& [place, kept] : scratch_.set_aside) put_back(place, kept);
    tracer.injector().set_scratch_memory(pid, 0);
    if (!scratch_.step_area.empty()) scratch_.bounce_buffers.push_back(scratch_.step_area);
    for (const Range range : scratch_.bounce_buffers) inject({}, SYS_munmap, {range.begin, range.size()});
    scratch_ = {};
}

}  // namespace trapline::capture
