#include "capture/pages/kernel_writes.hpp"

namespace trapline::capture {

bool KernelWrites::finish(std::optional<trace::Stop> first) {
    using enum trace::Userfault::Kind;
    const auto next = [&] {
        return first ? std::exchange(first, {})
                     : space_.tracer.userfaults().take(space_.pid, {kernel_waits, kernel_done, signal_frame});
    };
    for (bool has_handled = false;;) {
        std::vector<Tid> tids;
        std::vector<Range> ranges;
        while (const auto stop = next()) {
            has_handled = true;
            if (stop->userfault.kind != kernel_waits) {
                conclude(*stop);
                continue;
            }
            tids.push_back(stop->tid);
            ranges.push_back(pages_to_open(writers_[stop->tid], stop->userfault.range.begin));
        }
        if (tids.empty()) return has_handled;
        let_write(tids, ranges);
    }
}

/// A long transfer gets twice as many pages each time.
Range KernelWrites::pages_to_open(Writer& writer, Address address) {
    const Range page = pages_of(range_of_byte(address));
    if (!space_.plan.is_mapped(page)) space_.reconcile();
    space_.plan.doubt(page);
    const std::uint64_t size =
        page.begin == writer.latest.end ? std::min(2 * writer.latest.size(), transfer_size) : page.size();
    return writer.latest = Range{page.begin, page.begin + size} & space_.plan.demands().run_at(address);
}

/// Each thread may get to any page that is open.
void KernelWrites::let_write(std::span<const Tid> tids, std::span<const Range> ranges) {
    const std::uint64_t size = os::page_size();
    trace::Userfaults& userfaults = space_.tracer.userfaults();
    for (const Tid tid : tids) {
        auto& before = writers_[tid].before;
        for (const Range range : ranges)
            for (Address page = range.begin; page < range.end; page += size)
                if (const auto [entry, is_new] = before.try_emplace(page);
                    is_new && before.size() * size <= TouchList::largest_copy)
                    entry->second = space_.memory.copy({page, page + size});
    }
    space_.open({}, ranges);
    for (const Tid tid : tids) userfaults.note_woken(tid);
    for (const Range range : ranges) space_.wake(range);
    for (const Tid tid : tids) userfaults.await_kernel(tid);
    space_.close({}, ranges);
}

void KernelWrites::conclude(const trace::Stop& stop) {
    const auto entry = writers_.extract(stop.tid);
    if (!entry) return;
    const trace::SystemCall& syscall = stop.syscall;
    if (syscall.number < 0 && stop.userfault.kind != trace::Userfault::Kind::signal_frame)
        return unexplained_.push_back(stop.userfault.range.begin);

    // Whatever has changed is this thread's work, unless other threads have had the pages too.
    RunMap<bool> suspected;
    const auto suspect = [&](Range range, bool value) {
        suspected.update(range, [&](bool& each) { each = value; });
    };
    const bool shares_pages = std::ranges::any_of(
        entry.mapped().before, [&](const auto& page) { return has_opened(range_of_byte(page.first)); });
    suspect(all_memory, !shares_pages);
    std::vector<Range> known;
    if (syscall.number < 0) {
        const Address sp = stop.registers.sp();
        suspect({sp - std::min(sp, arch::largest_signal_frame() + arch::red_zone_size), sp}, true);
    } else {
        const arch::Footprint footprint =
            arch::footprint_of(syscall.number, syscall.arguments, 0, space_.memory, false);
        if (footprint.kind == arch::Footprint::Kind::asynchronous)
            space_.gap("pages-syscall",
                       "io_uring or asynchronous I/O has used protected pages, and may write them later with "
                       "no fault");
        for (const arch::SyscallBuffer& buffer : footprint.buffers) {
            if (!buffer.written) continue;
            if (const auto part = transferred(buffer, syscall.result, space_.memory, buffer.length_at))
                known.push_back(*part);
            else
                suspect(buffer.range, true);
        }
    }
    TouchList touches;
    for (const Range range : known) {
        suspect(range, false);
        space_.plan.demands().each(range, [&](Range run, const PageDemand& demand) {
            if (demand.is_covered()) add_known(entry.mapped(), run, touches);
        });
    }
    add_compared(entry.mapped(), suspected, touches);
    touches.report(space_.sink, {stop.time_ns, stop.pid, stop.tid}, stop.registers, {.by_syscall = true});
}

void KernelWrites::add_known(const Writer& writer, Range range, TouchList& touches) const {
    std::vector<std::byte> old;
    for (Address at = range.begin; at < range.end; at = range.begin + old.size()) {
        const Range page = pages_of(range_of_byte(at));
        const auto copy = writer.before.find(page.begin);
        if (copy == writer.before.end() || copy->second.empty()) return touches.add(range, Access::write);
        const auto part = std::span(copy->second).subspan(at - page.begin, (page & range).size());
        old.insert(old.end(), part.begin(), part.end());
    }
    touches.add(range, Access::write, std::move(old));
}

void KernelWrites::add_compared(const Writer& writer, const RunMap<bool>& suspected,
                                TouchList& touches) const {
    for (const auto& copy : writer.before) {
        suspected.each(pages_of(range_of_byte(copy.first)), [&](Range part, bool is_suspected) {
            if (!is_suspected) return;
            if (copy.second.empty()) return space_.gap("pages-syscall", not_comparable);
            touches.add_changes(part.begin,
                                std::span(copy.second).subspan(part.begin - copy.first, part.size()),
                                space_.memory.copy(part));
        });
    }
}

void KernelWrites::discount(const TouchedRanges& other) {
    for (auto& [tid, writer] : writers_) {
        for (const TouchedRange& touch : other.ranges) {
            for (auto page = writer.before.lower_bound(pages_of(touch.range).begin);
                 page != writer.before.end() && page->first < touch.range.end; ++page)
                if (!take_in(touch, space_.memory, page->first, page->second))
                    space_.gap("pages-syscall",
                               "protected bytes were written while a system call had access to them "
                               "too, so one of the writes may be missed or misplaced");
        }
    }
}

bool KernelWrites::has_opened(Range range) const {
    return std::ranges::any_of(writers_, [&](const auto& entry) {
        const auto page = entry.second.before.lower_bound(pages_of(range).begin);
        return page != entry.second.before.end() && page->first < range.end;
    });
}

}  // namespace trapline::capture
