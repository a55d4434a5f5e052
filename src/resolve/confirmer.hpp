// Confirming values that rest on the last value seen, where a write may have gone unseen since.
#pragma once

#include <memory>
#include <vector>

#include "resolve/hit_queue.hpp"

namespace trapline::resolve {

/// Such a hit waits while memory is read once more. If the writes up to that reading lead to just what it
/// finds, and each of them would have passed on an error, the hit's value is confirmed. Otherwise the hit is
/// approximate.
class Confirmer {
public:
    /// Both must outlive it.
    Confirmer(const ValueTracker& values, HitQueue& queue) noexcept : values_(values), queue_(queue) {}

    /// Has `pending` wait for the confirmation of its `assumed` bytes.
    void await(PendingHit& pending, KnownBytes::Mask assumed, Memory& memory);
    /// Call it for each trap of a write, before `await`.
    void on_write(const PendingHit& pending);
    /// The range is known to have held `found` just after the writes so far.
    void on_exact_value(const WatchedRange& watched, const KnownBytes& found);
    /// Every write up to that time has been given. UINT64_MAX ends all waiting.
    void advance(std::uint64_t time_ns);

private:
    /// The writes to one range that one reading of memory is to confirm.
    struct Chain {
        std::uint64_t id = 0;
        std::shared_ptr<WatchedRange> watched;
        KnownBytes::Mask assumed = 0;
        KnownBytes expected;  ///< After the latest of the writes.
        KnownBytes found;
        std::uint64_t from_ns = 0;  ///< The reading lies between these two times.
        std::uint64_t to_ns = 0;
    };

    std::vector<Chain>::iterator chain_of(const WatchedRange& watched);
    bool try_to_confirm(const Chain& chain);
    bool ends_at(Chain& chain, const PendingHit& write);

    const ValueTracker& values_;
    HitQueue& queue_;
    std::vector<Chain> chains_;
    std::uint64_t last_id_ = 0;
};

}  // namespace trapline::resolve
