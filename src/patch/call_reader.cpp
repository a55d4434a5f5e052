#include "patch/call_reader.hpp"

#include <bit>

namespace trapline::patch {

/// Goes backwards. Where two addresses meet in the table, the later calls are simply kept.
std::span<const CallSieve::Kept> CallSieve::sift(std::span<const arch::CallEntry> entries) {
    using enum arch::CallTag::Event;
    constexpr std::uint64_t spreading_factor = 0x9e3779b97f4a7c15;
    constexpr int most_bits = 13;
    const int bits = std::clamp(static_cast<int>(std::bit_width(entries.size())), 1, most_bits);
    table_.assign(std::size_t{1} << bits, {});
    kept_.clear();
    const auto keep_release = [&](Later& later) {
        if (later.release != 0) kept_.push_back({std::exchange(later.release, 0) - 1});
    };

    std::uint32_t blocks = 0;
    for (auto index = static_cast<std::uint32_t>(entries.size()); index-- != 0;) {
        const auto& [ticks, pointer, size, tag] = entries[index];
        Later& later = table_[(pointer + tag.layer) * spreading_factor >> (64 - bits)];
        if (later.pointer != pointer || later.layer != tag.layer || tag.event == reallocating) {
            keep_release(later);
            later = {.pointer = pointer, .layer = tag.layer};
        }
        if (tag.event == released) {
            keep_release(later);
            later.release = index + 1;
        } else if (tag.event == reallocating || tag.event == reallocated || pointer == 0) {
            keep_release(later);
            kept_.push_back({index});
        } else {
            const bool is_new = tag.event != measured;
            blocks += is_new ? 1 : 0;
            if (later.release != 0 && std::max<std::uint64_t>(size, 1) <= later.covered) {
                if (is_new) later.release = 0;
                continue;
            }
            keep_release(later);
            later.covered = std::max({later.covered, size, std::uint64_t{1}});
            kept_.push_back({index, is_new ? blocks : 0});
        }
    }
    std::ranges::for_each(table_, keep_release);

    // So far each new block has the number of those from it on.
    std::ranges::sort(kept_, {}, &Kept::index);
    for (Kept& kept : kept_)
        if (const std::uint32_t from_here = kept.blocks_left_out)
            kept.blocks_left_out = std::exchange(blocks, from_here - 1) - from_here;
    return kept_;
}

/// In place, and so no further than the end of the ring's memory.
void CallReader::read_alone(Ring& ring) {
    const auto rest = ring.entries.subspan(&ring[ring.tail] - ring.entries.data());
    const auto entries = rest.first(std::min<std::uint64_t>(rest.size(), ring.end - ring.tail));
    for (const auto [index, left_out] : sieve_.sift(entries))
        result_.push_back({entries[index], ring.thread, left_out});
    count_ += entries.size();
    ring.end = ring.tail + entries.size();
    ring.finish_part();
}

void CallReader::merge() {
    calls_.clear();
    for (Ring& ring : rings_) {
        const auto earlier = std::ssize(calls_);
        for (std::uint64_t position = ring.tail; position != ring.end; ++position)
            calls_.push_back({ring[position], ring.thread});
        ring.finish_part();
        std::ranges::inplace_merge(calls_, calls_.begin() + earlier, {},
                                   [](const Call& call) { return call.entry.ticks; });
    }
    merged_.resize(calls_.size());
    std::ranges::transform(calls_, merged_.begin(), &Call::entry);
    for (const auto [index, left_out] : sieve_.sift(merged_))
        result_.push_back({merged_[index], calls_[index].tid, left_out});
    count_ += calls_.size();
}

std::optional<std::span<const Call>> CallReader::read(std::uint64_t ticks) {
    // The more there are, the more of them are left out.
    constexpr std::uint64_t most_calls = 1 << 16;
    const std::size_t parts = rings_.find_parts(ticks, most_calls);
    if (parts == 0) return {};
    result_.clear();
    parts == 1
        ? read_alone(*std::ranges::find_if(rings_, [](const Ring& ring) { return ring.end != ring.tail; }))
        : merge();
    return result_;
}

}  // namespace trapline::patch
