#include "patch/code_space.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

namespace trapline::patch {
namespace {

constexpr Address lowest_code = 1 << 20;
constexpr std::uint64_t room_for_heap = 256 << 20;
constexpr std::uint64_t stack_guard_gap = 2 << 20;
constexpr std::uint64_t usual_chunk_size = 32 << 10;
constexpr std::uint64_t code_alignment = 16;

constexpr Address round_down(Address address, std::uint64_t unit) noexcept {
    return address / unit * unit;
}

/// The unmapped ranges below the main stack, less those into which it and the heap are likely to grow.
std::vector<Range> free_ranges(const Remote& remote) {
    constexpr int start_of_heap_field = 47;
    Address heap_end = os::stat_field(remote.thread(), start_of_heap_field).value_or(0);
    rlimit stack_limit{RLIM_INFINITY, RLIM_INFINITY};
    prlimit(remote.pid().value, RLIMIT_STACK, nullptr, &stack_limit);

    std::vector<Range> taken;
    Address top = 0;
    for (const os::Mapping& mapping : os::mappings_of(remote.pid())) {
        taken.push_back(mapping.range);
        if (mapping.path == "[heap]") heap_end = std::max(heap_end, mapping.range.end);
        if (mapping.path != "[stack]") continue;
        constexpr std::uint64_t largest_stack = std::uint64_t{64} << 30;
        top = mapping.range.end - std::min<std::uint64_t>(stack_limit.rlim_cur, largest_stack) -
              stack_guard_gap;
    }
    heap_end = round_down(heap_end, os::page_size());
    taken.push_back({heap_end, heap_end + room_for_heap});
    std::ranges::sort(taken);

    std::vector<Range> gaps;
    Address from = lowest_code;
    for (const Range range : taken) {
        if (const Range gap{from, std::min(range.begin, round_down(top, os::page_size()))}; !gap.empty())
            gaps.push_back(gap);
        from = std::max(from, range.end);
    }
    return gaps;
}

}  // namespace

std::optional<Address> CodeSpace::take(Range reach, std::size_t size) {
    const auto aligned = [&](Address address) {
        const Address up = round_down(address + code_alignment - 1, code_alignment);
        return up < reach.end ? up : address;
    };
    for (const Range chunk : chunks_) {
        Address begin = aligned(std::max(chunk.begin, reach.begin));
        for (auto used = used_.lower_bound({chunk.begin, 0});
             used != used_.end() && used->begin < begin + size; ++used)
            begin = std::max(begin, aligned(used->end));
        if (begin >= reach.end || begin + size > chunk.end) continue;
        used_.insert({begin, begin + size});
        return begin;
    }
    return {};
}

std::optional<Address> CodeSpace::map(Remote& remote, Range reach, std::size_t size) {
    const std::uint64_t page = os::page_size();
    // The middle of a wide reach is the instruction's own place, near which later trampolines will be needed.
    const Address middle = reach.begin + reach.size() / 2;
    const auto distance = [&](Address address) {
        return std::max(address, middle) - std::min(address, middle);
    };
    std::optional<Range> best;
    for (const Range gap : free_ranges(remote)) {
        const Range starts = Range{gap.begin, gap.end - std::min<std::uint64_t>(gap.end, size)} & reach;
        if (starts.empty()) continue;
        const Address last =
            std::min(starts.end - 1, std::max(starts.begin, gap.end - std::min(gap.end, usual_chunk_size)));
        const Address begin = round_down(std::clamp(middle, starts.begin, last), page);
        const Range chunk{begin, std::min(gap.end, begin + usual_chunk_size)};
        if (!best || distance(begin) < distance(best->begin)) best = chunk;
    }
    if (!best) return {};
    const Address mapped =
        remote.call("mmap", SYS_mmap,
                    {best->begin, best->size(), PROT_READ | PROT_EXEC,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, ~std::uint64_t{0}, 0});
    chunks_.push_back({mapped, mapped + best->size()});
    return take(reach, size);
}

}  // namespace trapline::patch
