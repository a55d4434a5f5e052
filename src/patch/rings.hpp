// The reader's side of the rings in which trampolines log one kind of entry.
#pragma once

#include <algorithm>
#include <vector>

#include "patch/shared_memory.hpp"

namespace trapline::patch {

template <typename Entry>
class Rings {
public:
    struct Ring {
        Tid thread;
        arch::Ring* shared = nullptr;
        std::span<const Entry> entries;
        std::uint64_t tail = 0;
        std::uint64_t end = 0;  ///< Of the part that is being read.

        const Entry& operator[](std::uint64_t position) const noexcept {
            return entries[position & (entries.size() - 1)];
        }
        std::uint64_t head() const noexcept {
            return std::atomic_ref(shared->head).load(std::memory_order_acquire);
        }
        /// Gives the room of that part back to the thread.
        void finish_part() noexcept {
            tail = end;
            publish(shared->limit, tail + entries.size());
        }
    };

    explicit Rings(SharedMemory& shared) noexcept : shared_(shared) {}

    auto begin() noexcept { return rings_.begin(); }
    auto end() noexcept { return rings_.end(); }
    std::size_t size() const noexcept { return rings_.size(); }

    /// Does nothing if the thread has one, or if all are taken: the thread then goes the usual way.
    void give(Tid thread, arch::Ring& shared) {
        const std::span<std::byte> bytes =
            find(thread) == nullptr ? shared_.take_ring() : std::span<std::byte>();
        if (bytes.empty()) return;
        Ring& ring = rings_.emplace_back(Ring{
            thread, &shared, {reinterpret_cast<const Entry*>(bytes.data()), bytes.size() / sizeof(Entry)}});
        shared.index_mask = ring.entries.size() - 1;
        shared.entries = shared_.remote(bytes.data());
        ring.end = ring.head();
        ring.finish_part();
    }

    /// For a thread that has ended, and whose entries have been read.
    void take_back(Tid thread) {
        const Ring* ring = find(thread);
        if (ring == nullptr) return;
        publish(ring->shared->limit, 0);
        shared_.release_ring(ring->entries.data());
        rings_.erase(rings_.begin() + (ring - rings_.data()));
    }

    /// See `TrampolineExit::owes_entry`.
    void complete_entry(Tid thread) {
        if (const Ring* ring = find(thread)) publish(ring->shared->head, ring->head() + 1);
    }

    bool has_entries() const {
        return std::ranges::any_of(rings_, [](const Ring& ring) { return ring.head() != ring.tail; });
    }
    /// Is a ring nearly full?
    bool is_behind() const {
        return std::ranges::any_of(
            rings_, [](const Ring& ring) { return ring.head() - ring.tail > ring.entries.size() / 4 * 3; });
    }

    /// Sets the `end` of each ring: at most so many entries on, and not past that time. Every part ends at
    /// the same time, so that no later one has an earlier entry. Returns how many rings have a part.
    std::size_t find_parts(std::uint64_t ticks, std::uint64_t most_entries) {
        for (Ring& ring : rings_) {
            ring.end = ring.head();
            if (ring.end - ring.tail > ring.entries.size()) {
                is_damaged_ = true;
                ring.finish_part();
            }
            if (ring.end - ring.tail <= most_entries) continue;
            ring.end = ring.tail + most_entries;
            ticks = std::min(ticks, ring[ring.end - 1].ticks);
        }
        for (Ring& ring : rings_)
            for (std::uint64_t low = ring.tail; low != ring.end;) {
                const std::uint64_t middle = low + (ring.end - low) / 2;
                ring[middle].ticks <= ticks ? low = middle + 1 : ring.end = middle;
            }
        return std::ranges::count_if(rings_, [](const Ring& ring) { return ring.end != ring.tail; });
    }

    /// Has the program overwritten a ring?
    bool is_damaged() const noexcept { return is_damaged_; }
    void note_damage() noexcept { is_damaged_ = true; }

private:
    const Ring* find(Tid thread) const {
        const auto found = std::ranges::find(rings_, thread, &Ring::thread);
        return found != rings_.end() ? &*found : nullptr;
    }

    SharedMemory& shared_;
    std::vector<Ring> rings_;
    bool is_damaged_ = false;
};

}  // namespace trapline::patch
