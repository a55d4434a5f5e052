#include "capture/pages/faults.hpp"

#include <bit>

#include "arch/calls.hpp"
#include "arch/displace.hpp"
#include "arch/saved_state.hpp"
#include "capture/pages/touches.hpp"

namespace trapline::capture {
namespace {

using PreviewKind = arch::Preview::Kind;

/// One instruction that has faulted. There are four ways to get it done, the cheapest first: we emulate
/// it; it is stepped with the rights to our keys; it is stepped on a copy of its operand; it is stepped with
/// its pages open. All but the second need the other threads held, which costs more than that one does.
/// Under a userfaultfd it is always the last, since no other leaves the program whole if we die midway.
class FaultStepper {
public:
    FaultStepper(ProtectedSpace& space, arch::Decoder& decoder, const trace::Stop& fault)
        : space_(space), fault_(fault), decoder_(decoder) {
        known_ = decoder_.preview(fault.registers, {}, preview_);
        const bool may_use_vectors = preview_.kind == PreviewKind::other && !preview_.repeats;
        if (known_ && may_use_vectors)
            decoder_.preview(fault.registers, arch::read_vectors(fault.tid, vectors_), preview_);
        if (arch::Preview::Operand& first = preview_.operands[0]; known_ && may_use_vectors && first.sparse)
            first.range = arch::saved_state_extent(code(), fault.registers, first.range.begin, space.memory)
                              .value_or(first.range);
    }

    /// Would the program's own protection have stopped it at the same place?
    bool is_forbidden() const {
        const Range place = range_of_byte(*fault_.address);
        const bool stores = std::ranges::any_of(operands(), [&](const auto& operand) {
            return operand.range.overlaps(place) && writes(operand.access);
        });
        return !space_.plan.permits(place, stores ? Access::write : Access::read);
    }

    /// Returns false if it has run into a fault of the program's own.
    bool go() {
        trace::Tracer& tracer = space_.tracer;
        if (space_.has_userfaultfd()) return run_in_place();
        if (tracer.is_running(fault_.pid)) {
            if (!space_.sink.needs_threads_held(fault_.pid) && run_with_keys()) return true;
            tracer.hold(fault_.pid);
            if (space_.memory.is_gone()) return true;
        }
        const bool bypasses = can_bypass();
        return (bypasses && (store() || repeat())) || run_with_keys() || (bypasses && run_on_copy()) ||
               run_in_place();
    }

private:
    std::span<const arch::Preview::Operand> operands() const {
        return std::span(preview_.operands).first(known_ ? preview_.operand_count : 0);
    }

    /// Do we know all that it touches, and does the program's own protection allow it?
    bool is_foreseen() const {
        const auto is_allowed = [&](const auto& operand) {
            return space_.plan.permits(operand.range, operand.access);
        };
        const auto has_faulted = [&](const auto& operand) { return operand.range.contains(*fault_.address); };
        return preview_.complete && std::ranges::any_of(operands(), has_faulted) &&
               std::ranges::all_of(operands(), is_allowed);
    }

    /// Other processes go on using shared memory, so only the processor can keep an access to it atomic.
    bool can_bypass() const {
        return is_foreseen() && std::ranges::none_of(operands(), [&](const auto& operand) {
                   return space_.plan.is_shared(operand.range);
               });
    }

    TouchList look_ahead() const {
        TouchList touches;
        if (preview_.kind == PreviewKind::store)
            for (const Range run : stored_runs()) touches.add_ahead(space_.memory, run, Access::write);
        else
            for (const auto& operand : operands())
                touches.add_ahead(space_.memory, operand.range, operand.access);
        return touches;
    }

    /// What a `store` writes: a masked one may leave holes.
    std::vector<Range> stored_runs() const {
        const arch::Patch& stored = preview_.stored;
        std::vector<Range> runs;
        for (std::size_t offset = 0; offset < arch::Patch::capacity;) {
            const std::size_t count = std::countr_one(stored.known >> offset);
            if (count != 0) runs.push_back({stored.address + offset, stored.address + offset + count});
            offset += std::max<std::size_t>(count, 1);
        }
        return runs;
    }

    void report(const TouchList& touches, bool bypassed) const {
        touches.report(space_.sink, {fault_.time_ns, fault_.pid, fault_.tid}, fault_.registers,
                       {.bypassed_slots = bypassed});
    }

    bool store() {
        if (preview_.kind != PreviewKind::store) return false;
        const TouchList touches = look_ahead();
        const arch::Patch& stored = preview_.stored;
        for (const Range run : stored_runs()) {
            const auto bytes = std::span(stored.bytes).subspan(run.begin - stored.address, run.size());
            if (!space_.memory.write(run.begin, bytes)) return false;
        }
        space_.tracer.set_registers(fault_.tid, preview_.registers_after(fault_.registers));
        report(touches, true);
        return true;
    }

    /// A `rep` that fills, or that copies between separate places, so that it can start over if we fail.
    bool repeat() {
        const Range target = preview_.operands[0].range;
        const Range source = preview_.operands[1].range;
        const bool copies = preview_.kind == PreviewKind::copy;
        if (copies ? source.overlaps(target) : preview_.kind != PreviewKind::fill) return false;
        const TouchList touches = look_ahead();
        std::vector<std::byte> bytes(std::min(target.size(), transfer_size));
        for (std::size_t i = 0; !copies && i < bytes.size(); ++i)
            bytes[i] = preview_.stored.bytes[i & (preview_.element_size - 1)];
        for (std::uint64_t done = 0; done < target.size(); done += bytes.size()) {
            const auto piece = std::span(bytes).first(std::min(bytes.size(), target.size() - done));
            if (copies && space_.memory.read_some(source.begin + done, piece) != piece.size()) return false;
            if (!space_.memory.write(target.begin + done, piece)) return false;
        }
        space_.tracer.set_registers(fault_.tid, preview_.registers_after(fault_.registers, preview_.count));
        report(touches, true);
        return true;
    }

    std::vector<std::byte> code() const {
        return space_.memory.copy({fault_.registers.ip(), fault_.registers.ip() + preview_.length});
    }

    /// Nothing if the thread has ended. After another thread's exec, its id may live on.
    std::optional<arch::Registers> registers_now() const {
        return space_.memory.is_gone() ? std::nullopt : space_.tracer.registers(fault_.tid);
    }

    /// Where a step must run to, or 0 for a plain one.
    Address end_of_step() const {
        const bool runs = known_ && (preview_.repeats || arch::reveals_stepping(code()));
        return runs ? fault_.registers.ip() + preview_.length : 0;
    }

    /// The rights open every protected page to the thread, so no fault would tell of a further operand.
    bool run_with_keys() {
        trace::Tracer& tracer = space_.tracer;
        if (!space_.has_keys() || preview_.repeats || !is_foreseen() ||
            tracer.keys().has_changed_rights(fault_.tid))
            return false;
        const TouchList touches = look_ahead();
        if (space_.memory.is_gone()) return true;
        tracer.keys().grant(fault_.tid, true);
        tracer.stepper().step(fault_.tid, end_of_step());
        tracer.keys().grant(fault_.tid, false);
        if (const auto after = registers_now(); after && after != fault_.registers) report(touches, false);
        return true;
    }

    bool run_on_copy() {
        const arch::Preview::Operand& operand = preview_.operands[0];
        if (preview_.operand_count != 1 || operand.sparse || preview_.repeats) return false;
        const auto step_area = space_.step_area(fault_.tid);
        if (!step_area || space_.memory.is_gone()) return false;
        const Address copy = step_area->operand + operand.range.begin % arch::strictest_alignment;
        const std::vector<std::byte> original = code();
        arch::Registers moved = fault_.registers;
        const bool moves_stack = arch::touches_stack_alone(original);
        if (moves_stack) {
            moved.set_sp(moved.sp() + (copy - operand.range.begin));
        } else {
            const arch::Displaced displaced = arch::displace(original, step_area->code, copy);
            if (displaced.code.empty() || displaced.operand_size != operand.range.size() ||
                !space_.memory.write(step_area->code, displaced.code))
                return false;
            moved.set_ip(step_area->code);
        }
        std::vector<std::byte> before = space_.memory.copy(operand.range);
        if (before.empty() || !space_.memory.write(copy, before)) return false;

        space_.tracer.set_registers(fault_.tid, moved);
        std::vector<std::byte> stored;
        try {
            space_.tracer.stepper().step(fault_.tid);
            if (writes(operand.access)) stored = space_.memory.copy({copy, copy + before.size()});
        } catch (...) {
            // Only the copy has changed, so the instruction can run again in its own place.
            space_.tracer.set_registers(fault_.tid, fault_.registers);
            throw;
        }
        auto after = registers_now();
        if (!after) return true;
        if (after->ip() == moved.ip() && after->sp() == moved.sp()) {
            space_.tracer.set_registers(fault_.tid, fault_.registers);
            // Only a page fault is the step area's doing; any other signal is the instruction's own.
            if (!space_.tracer.next_waiting(trace::Stop::Kind::fault, fault_.tid)) return true;
            space_.tracer.signals().suppress(fault_.tid);
            return false;
        }
        if (moves_stack)
            after->set_sp(after->sp() - (copy - operand.range.begin));
        else
            after->set_ip(fault_.registers.ip() + preview_.length);
        if (writes(operand.access) &&
            (stored.empty() || !space_.put(fault_.tid, operand.range.begin, stored))) {
            space_.tracer.set_registers(fault_.tid, fault_.registers);
            return false;
        }
        space_.tracer.set_registers(fault_.tid, *after);
        TouchList touches;
        touches.add(operand.range, operand.access, std::move(before));
        report(touches, true);
        return true;
    }

    /// Steps, and opens each further page that it faults on. Returns false at a fault that is not ours.
    bool step(std::vector<Range>& opened) {
        for (const Address end = end_of_step(); !space_.tracer.stepper().step(fault_.tid, end);) {
            const auto again = space_.tracer.next_waiting(trace::Stop::Kind::fault, fault_.tid);
            if (!again) break;
            const Range page = pages_of(range_of_byte(*again->address));
            const bool is_open =
                std::ranges::any_of(opened, [&](Range range) { return range.overlaps(page); });
            if (is_open || !space_.plan.layout().at(page.begin).is_restricted()) return false;
            space_.tracer.signals().suppress(fault_.tid);
            open(page, opened);
        }
        return true;
    }

    /// The same with no single step, whose SIGTRAP would kill the program if we died. A debug register stops
    /// the thread at the next instruction or, since a call has none, once the return address is written.
    bool run_without_step(std::vector<Range>& opened) {
        const Address ip = fault_.registers.ip();
        const Address next = ip + preview_.length;
        const bool is_call = !arch::outline(code(), ip, arch::abi_of(fault_.registers)).transfers.empty();
        const arch::Slot end = is_call ? arch::Slot{range_of_byte(*fault_.address), Access::write}
                                       : arch::Slot{range_of_byte(next), Access::execute};
        trace::Userfaults& userfaults = space_.tracer.userfaults();
        while (true) {
            if (!userfaults.run_until(fault_.tid, end)) space_.note_obstacle(no_spare_register());
            const auto again = userfaults.take(fault_.pid, {trace::Userfault::Kind::instruction}, fault_.tid);
            if (!again || !space_.plan.layout().at(*again->address).is_restricted()) break;
            open(again->userfault.range, opened);
        }
        if (const auto after = registers_now(); after && !is_call && after->ip() != ip && after->ip() != next)
            space_.gap("pages-instruction",
                       "a thread stopped late after a write, and ran on with protected pages open");
        return true;
    }

    void open(Range range, std::vector<Range>& opened) {
        const Range pages = opened.emplace_back(pages_of(range));
        if (!known_ || !preview_.complete) unlocated_.emplace_back(pages, space_.memory.copy(pages));
        space_.open(fault_.tid, {&pages, 1});
    }

    /// The part of an operand that the instruction has dealt with, if it has left those registers.
    Range finished_part(Range range, arch::Registers after) const {
        if (!preview_.repeats) return after == fault_.registers ? Range{} : range;
        after.set_ip(fault_.registers.ip());
        arch::Preview rest;
        decoder_.preview(after, {}, rest);
        const std::uint64_t size = (preview_.count - rest.count) * preview_.element_size;
        return preview_.downwards ? Range{range.end - size, range.end}
                                  : Range{range.begin, range.begin + size};
    }

    bool run_in_place() {
        std::vector<Range> opened;
        std::array<std::vector<std::byte>, 2> before;
        for (std::size_t i = 0; const auto& operand : operands()) {
            // A search may name all of memory, and end at once.
            if (!(preview_.repeats && operand.sparse) && space_.plan.obstructs(operand.range, operand.access))
                open(operand.range, opened);
            if (writes(operand.access) && operand.range.size() <= TouchList::largest_copy)
                before.at(i) = space_.memory.copy(operand.range);
            ++i;
        }
        const bool is_plain_store = known_ && preview_.kind == PreviewKind::store;
        TouchList touches = is_plain_store ? look_ahead() : TouchList();
        open(range_of_byte(*fault_.address), opened);
        const bool passed =
            space_.memory.is_gone() || (space_.has_userfaultfd() ? run_without_step(opened) : step(opened));
        const auto after = registers_now();
        space_.close(fault_.tid, opened);
        if (!after) return true;
        if (is_plain_store) {
            if (*after != fault_.registers) report(touches, false);
            return passed;
        }

        for (std::size_t i = 0; const auto& operand : operands()) {
            const Range part = finished_part(operand.range, *after);
            std::vector<std::byte>& old = before.at(i++);
            if (!old.empty()) {
                old.resize(part.end > operand.range.begin ? part.end - operand.range.begin : 0);
                old.erase(old.begin(), old.end() - static_cast<std::ptrdiff_t>(part.size()));
            }
            touches.add(part, operand.access, std::move(old));
        }
        for (const auto& [pages, old] : unlocated_)
            touches.add_changes(pages.begin, old, space_.memory.copy(pages));
        if (!unlocated_.empty())
            space_.gap("pages-instruction",
                       "an instruction with no single address, such as a gather or a load-exclusive loop, "
                       "has touched a "
                       "protected page: only the bytes that it changed are reported");
        report(touches, false);
        return passed;
    }

    ProtectedSpace& space_;
    const trace::Stop& fault_;
    arch::Decoder& decoder_;
    arch::Preview preview_;
    bool known_ = false;
    std::vector<std::byte> vectors_;
    /// What the opened pages held, where the registers do not tell which bytes are touched.
    std::vector<std::pair<Range, std::vector<std::byte>>> unlocated_;
};

/// False if the instruction is part of a restartable sequence that must start over.
bool may_complete(ProtectedSpace& space, const trace::Stop& fault) {
    trace::Tracer& tracer = space.tracer;
    // A syscall that we have injected since the fault has aborted the sequence.
    if (const auto now = tracer.registers(fault.tid); !now || now->ip() != fault.registers.ip()) return false;
    if (!tracer.sequences().is_inside(fault.tid)) return true;
    if (!space.plan.layout().at(*fault.address).shared) return tracer.sequences().take_over(fault.tid);
    space.leave_out(range_of_byte(*fault.address),
                    "a shared page that a restartable sequence uses cannot be protected");
    return false;
}

}  // namespace

bool pass_fault(ProtectedSpace& space, arch::Decoder& decoder, const trace::Stop& fault) {
    if (!fault.address || space.tracer.stopped(fault.tid) == nullptr) return true;
    const Address address = *fault.address;
    // A stack grows without a system call.
    if (!space.plan.layout().at(address).mapped) space.reconcile();
    FaultStepper stepper(space, decoder, fault);
    if (stepper.is_forbidden()) return true;
    space.tracer.signals().suppress(fault.tid);
    if (!may_complete(space, fault)) return false;

    // A cover that has ended leaves its pages as they are until here, as the next may well want them.
    const int applied = space.plan.layout().at(address).applied;
    space.plan.review(space.plan.demands().run_at(address) & space.plan.layout().run_at(address));
    space.settle(fault.tid);
    if (space.plan.layout().at(address).applied != applied) return false;

    return !stepper.go();
}

void pass_userfault(ProtectedSpace& space, arch::Decoder& decoder, const trace::Stop& fault) {
    FaultStepper(space, decoder, fault).go();
}

}  // namespace trapline::capture
