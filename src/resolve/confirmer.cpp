#include "resolve/confirmer.hpp"

namespace trapline::resolve {
namespace {

bool agree_on(const KnownBytes& one, const KnownBytes& other, KnownBytes::Mask part) {
    return (part & (~one.known | ~other.known | one.differences(other))) == 0;
}

}  // namespace

std::vector<Confirmer::Chain>::iterator Confirmer::chain_of(const WatchedRange& watched) {
    return std::ranges::find_if(
        chains_, [&](const Chain& chain) { return chain.watched->value.shares_history_with(watched.value); });
}

void Confirmer::await(PendingHit& pending, KnownBytes::Mask assumed, Memory& memory) {
    auto chain = chain_of(*pending.watched);
    if (chain == chains_.end()) {
        const std::uint64_t from_ns = values_.now_ns();
        const KnownBytes found = KnownBytes::read(memory, pending.watched->value.range());
        chain = chains_.insert(chain, {++last_id_, pending.watched, 0, pending.transition.after(), found,
                                       from_ns, values_.now_ns()});
    }
    chain->assumed |= assumed;
    pending.unconfirmed = chain->id;
    pending.due_ns = std::max(pending.due_ns, chain->to_ns + ValueTracker::trap_latency_ns);
}

bool Confirmer::try_to_confirm(const Chain& chain) {
    if (!agree_on(chain.expected, chain.found, chain.assumed)) return false;
    queue_.confirm(chain.id);
    ValueTracker::confirm(*chain.watched, chain.assumed);
    return true;
}

/// A write comes a little before its trap, so the reading may show the value from before or after the first
/// write that traps later.
bool Confirmer::ends_at(Chain& chain, const PendingHit& write) {
    const Transition& transition = write.transition;
    const std::uint64_t time_ns = write.hit.time_ns;
    if (time_ns > chain.from_ns && try_to_confirm(chain)) return true;
    if ((transition.touched() & chain.assumed) != 0) {
        if (!transition.is_reversible() || !agree_on(transition.last_seen(), chain.expected, chain.assumed))
            return true;
        chain.assumed |= transition.touched();
    }
    if (transition.contradicted() != 0) return true;
    chain.expected.take(transition.after(), transition.touched());
    return (time_ns > chain.from_ns && try_to_confirm(chain)) || time_ns > chain.to_ns;
}

void Confirmer::on_write(const PendingHit& pending) {
    const auto chain = chain_of(*pending.watched);
    if (chain != chains_.end() && ends_at(*chain, pending)) chains_.erase(chain);
}

void Confirmer::on_exact_value(const WatchedRange& watched, const KnownBytes& found) {
    const auto chain = chain_of(watched);
    if (chain == chains_.end()) return;
    chain->found = found;
    try_to_confirm(*chain);
    chains_.erase(chain);
}

void Confirmer::advance(std::uint64_t time_ns) {
    std::erase_if(chains_, [&](const Chain& chain) {
        return time_ns >= chain.to_ns &&
               (try_to_confirm(chain) || time_ns >= chain.to_ns + ValueTracker::trap_latency_ns);
    });
}

}  // namespace trapline::resolve
