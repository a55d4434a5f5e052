#include "capture/pages/buffers.hpp"

namespace trapline::capture {
namespace {

using BufferExtent = arch::SyscallBuffer::Extent;

/// Direct transfers want their buffers aligned, at most to a page.
std::uint64_t alignment_to_keep(Range range) {
    constexpr std::uint64_t sector = 512;
    return range.begin % sector == 0 && range.size() >= sector ? os::page_size() : alignof(std::max_align_t);
}

Access access_to(const arch::SyscallBuffer& buffer) {
    return !buffer.written ? Access::read : buffer.read ? Access::read_write : Access::write;
}

}  // namespace

std::optional<Range> transferred(const arch::SyscallBuffer& buffer, std::optional<std::int64_t> result,
                                 Memory& memory, Address length_at) {
    const auto first = [&](std::uint64_t total) {
        const std::uint64_t size = std::min(total - std::min(total, buffer.skip), buffer.range.size());
        return Range{buffer.range.begin, buffer.range.begin + size};
    };
    if (!result || buffer.extent == BufferExtent::compared) return {};
    if (buffer.extent == BufferExtent::counted)
        return first(std::max<std::int64_t>(*result, 0) * buffer.unit);
    if (*result < buffer.least_result) return {};
    if (buffer.extent == BufferExtent::whole) return buffer.range;
    return first(memory.try_read<std::uint32_t>(length_at).value_or(0));
}

bool take_in(const TouchedRange& touch, PageMemory& memory, Address address, std::span<std::byte> copy) {
    const Range common = touch.range & Range{address, address + copy.size()};
    if (common.empty() || !writes(touch.access)) return true;
    const auto ours = copy.subspan(common.begin - address, common.size());
    const bool agrees =
        !touch.before.empty() &&
        std::ranges::equal(ours, touch.before.subspan(common.begin - touch.range.begin, common.size()));
    memory.read_some(common.begin, ours);
    return agrees;
}

bool is_obstructed(const PagePlan& plan, const arch::SyscallBuffer& buffer) {
    return plan.obstructs(buffer.range, buffer.pinned ? Access::read_write : access_to(buffer));
}

std::optional<CopiedBuffers> CopiedBuffers::make(ProtectedSpace& space, Tid tid,
                                                 std::span<const arch::SyscallBuffer> buffers,
                                                 arch::SyscallArguments& arguments) {
    CopiedBuffers made;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
        if (!is_obstructed(space.plan, buffers[i])) continue;
        // Whatever contains the pointer to a copy must be a copy too.
        for (std::optional<std::size_t> index = i; index; index = buffers[*index].parent)
            made.copies_[*index].buffer = buffers[*index];
    }
    std::uint64_t size = 0;
    for (auto& [index, copy] : made.copies_) {
        const arch::SyscallBuffer& buffer = copy.buffer;
        // It may lie on a stack that has grown.
        if (!buffer.fixed && !space.plan.is_mapped(buffer.range)) space.reconcile();
        const bool is_compared = buffer.written && buffer.extent != BufferExtent::counted;
        if (buffer.fixed || !space.plan.permits(buffer.range, access_to(buffer)) ||
            (buffer.written && !space.is_reachable(buffer.range)) ||
            (is_compared && buffer.range.size() > TouchList::largest_copy))
            return {};
        copy.place = size + (buffer.range.begin - size) % alignment_to_keep(buffer.range);
        size = copy.place + buffer.range.size();
    }
    made.bounce_buffer_ = space.allocate_bounce_buffer(tid, size);
    if (made.bounce_buffer_.empty()) return {};
    for (auto& [index, copy] : made.copies_) copy.place += made.bounce_buffer_.begin;
    if (made.fill(space, arguments)) return made;
    space.free_bounce_buffer(tid, made.bounce_buffer_);
    return {};
}

bool CopiedBuffers::fill(ProtectedSpace& space, arch::SyscallArguments& arguments) {
    for (const auto& [index, copy] : copies_) {
        const arch::SyscallBuffer& buffer = copy.buffer;
        const bool is_needed = buffer.read || buffer.extent != BufferExtent::counted;
        for (std::uint64_t done = 0; is_needed && done < buffer.range.size(); done += transfer_size) {
            const Address from = buffer.range.begin + done;
            const auto bytes = space.memory.copy(Range{from, from + transfer_size} & buffer.range);
            if (bytes.empty() || !space.memory.write(copy.place + done, bytes)) return false;
        }
        if (!buffer.parent)
            arguments.at(buffer.position) = copy.place;
        else if (!space.memory.write(copies_.at(*buffer.parent).place + buffer.position,
                                     std::as_bytes(std::span(&copy.place, 1))))
            return false;
    }
    for (auto& [index, copy] : copies_)
        if (copy.buffer.written && copy.buffer.extent != BufferExtent::counted)
            copy.given = space.memory.copy({copy.place, copy.place + copy.buffer.range.size()});
    return true;
}

Address CopiedBuffers::relocated(Address address) const {
    for (const auto& [index, copy] : copies_)
        if (copy.buffer.range.contains(address)) return copy.place + (address - copy.buffer.range.begin);
    return address;
}

bool CopiedBuffers::copy_back(ProtectedSpace& space, Tid tid, std::int64_t result, TouchList& touches) {
    bool is_complete = true;
    for (auto& [index, copy] : copies_) {
        const arch::SyscallBuffer& buffer = copy.buffer;
        const Address length_at = buffer.extent == BufferExtent::measured ? relocated(buffer.length_at) : 0;
        const auto known = transferred(buffer, result, space.memory, length_at);
        if (buffer.read) touches.add(known.value_or(buffer.range), Access::read);
        if (!buffer.written) continue;
        const std::uint64_t told = known.value_or(Range{}).size();
        std::vector<Range> runs{{0, told}};
        // Some syscalls write more than the length that they give back.
        std::vector<std::byte> now = space.memory.copy({copy.place, copy.place + copy.given.size()});
        for (const Range run : differences(copy.given, now))
            if (run.end > told) runs.push_back({std::max(run.begin, told), run.end});
        for (const Range run : runs) {
            const Address begin = buffer.range.begin;
            // Keeping the old bytes takes memory, which may be why we have given up.
            if (!space.plan.has_given_up())
                touches.add_ahead(space.memory, {begin + run.begin, begin + run.end}, Access::write);
            for (std::uint64_t done = run.begin; done < run.end; done += transfer_size) {
                const Address end = copy.place + std::min(run.end, done + transfer_size);
                const auto bytes = space.memory.copy({copy.place + done, end});
                is_complete = !bytes.empty() && space.put(tid, begin + done, bytes) && is_complete;
            }
        }
        copy.given = std::move(now);
    }
    return is_complete;
}

OpenedBuffers::OpenedBuffers(ProtectedSpace& space, Tid tid, std::span<const arch::SyscallBuffer> buffers,
                             Way way)
    : way_(way) {
    std::uint64_t kept = 0;
    for (const arch::SyscallBuffer& buffer : buffers) {
        if (!is_obstructed(space.plan, buffer)) continue;
        opened_.push_back(buffer.range);
        if (!buffer.read && !buffer.written) continue;
        space.plan.demands().each(buffer.range, [&](Range run, const PageDemand& demand) {
            if (!demand.is_covered()) return;
            space.plan.layout().each(run, [&](Range range, const PageState& state) {
                if (!state.mapped) return;
                Part& part = parts_.emplace_back(Part{buffer, range, {}});
                if (buffer.written && (kept += range.size()) <= TouchList::largest_copy)
                    part.before = space.memory.copy(range);
            });
        });
    }
    if (way == Way::keys)
        space.tracer.keys().grant(tid, true);
    else
        space.open(tid, opened_);
}

bool OpenedBuffers::overlaps(Range range) const {
    return std::ranges::any_of(opened_, [&](Range opened) { return pages_of(opened).overlaps(range); });
}

void OpenedBuffers::open_to_all(ProtectedSpace& space) {
    way_ = Way::pages;
    for (const Range range : opened_) space.plan.open(range, 1);
}

bool OpenedBuffers::discount(PageMemory& memory, const TouchedRanges& other) {
    // Such a syscall's writes may be known only from a comparison, which sees ours too.
    const bool is_in_place = other.by_syscall && !other.bypassed_slots;
    bool is_clear = true;
    for (Part& part : parts_) {
        for (const TouchedRange& touch : other.ranges) {
            const bool is_mixed = is_in_place && writes(touch.access) && !part.before.empty() &&
                                  touch.range.overlaps(part.range);
            is_clear = take_in(touch, memory, part.range.begin, part.before) && !is_mixed && is_clear;
        }
    }
    return is_clear;
}

void OpenedBuffers::close(ProtectedSpace& space, Tid tid, std::optional<std::int64_t> result,
                          TouchList& touches) const {
    for (const auto& [buffer, range, before] : parts_) {
        const auto known = transferred(buffer, result, space.memory, buffer.length_at);
        const Range done = known.value_or(range) & range;
        if (buffer.read) touches.add(done, Access::read);
        if (!buffer.written || done.empty()) continue;
        const auto old = std::span(before).first(before.empty() ? 0 : done.size());
        if (known)
            touches.add(done, Access::write, {old.begin(), old.end()});
        else if (!before.empty())
            touches.add_changes(range.begin, before, space.memory.copy(range));
        else
            space.gap("pages-syscall", not_comparable);
    }
    space.tracer.keys().grant(tid, false);
    if (way_ == Way::pages) space.close(tid, opened_);
}

}  // namespace trapline::capture
