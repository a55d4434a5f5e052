#include "hunt/holds.hpp"

#include "hunt/analysis.hpp"
#include "hunt/exemptions.hpp"
#include "os/clock.hpp"

namespace trapline::hunt {
namespace {

bool conflicts(const PendingAccess& first, Range range, Access access) {
    return first.range.overlaps(range) && (writes(first.access) || writes(access));
}

arch::Slot slot_for(const HeldAccess& access) {
    return conflict_with(access.watched, access.pending.access);
}

}  // namespace

void Holds::add(Hold hold) {
    ++count_;
    for (HeldAccess& access : hold.accesses) {
        access.watched = sampler_.slot_within(access.pending.range, access.pending.access).range;
        history_.note_hold(access.visit.site);
    }
    hold.began_ns = os::now_ns();
    sampler_.tracer().park(hold.tid, true);
    holds_[hold.tid] = std::move(hold);
}

void Holds::count_unopposed(const CodeSite& site) {
    ++count_;
    history_.note_hold(site);
    tally_.open(Finding::Kind::race, {}, 1);
}

void Holds::release(Tid tid) {
    const auto entry = holds_.extract(tid);
    if (!entry) return;
    const Hold& hold = entry.mapped();
    sampler_.tracer().park(tid, false);
    tally_.open(Finding::Kind::race, {}, 1);
    for (const HeldAccess& access : hold.accesses)
        released_.push_front({hold.program->pid, tid, access, hold.began_ns});
    while (released_.size() > arch::slot_count) released_.pop_back();
}

void Holds::cancel(Pid pid) {
    for (auto each = holds_.begin(); each != holds_.end();)
        if (const Hold& hold = (each++)->second; hold.program->pid == pid) release(hold.tid);
    std::erase_if(released_, [&](const Released& each) { return each.pid == pid; });
}

const Hold* Holds::find(Tid tid) const {
    const auto found = holds_.find(tid);
    return found != holds_.end() ? &found->second : nullptr;
}

/// The thread might never make the access that it stands before, as in a restartable sequence.
bool Holds::confirm(const SampledAccess& sampled) {
    const auto registers = sampler_.tracer().registers(sampled.tid);
    return registers &&
           (!sampled.callee.empty() || registers->ip() != sampled.ip() || sampler_.perform(sampled));
}

void Holds::note_sharing(const HeldAccess& first, std::uint64_t held_ns, const SampledAccess& second) {
    if (second.atomic) return;
    history_.note_sharing(first.visit);
    if (!is_in_runtime(second.program->space, second.ip()))
        history_.note_sharing({site_of(second.program, second.ip())});
    on_sharing_(second.pid(), first.pending.registers.ip(), second.ip(),
                second.time_ns - std::min(second.time_ns, held_ns));
}

/// Ends the hold.
void Holds::prove(const Hold& hold, const HeldAccess& access, const SampledAccess& second) {
    const Tid tid = hold.tid;
    const SampledAccess first = sampler_.describe(hold.program, tid, access.pending);
    if (!second.atomic) history_.note_sharing(access.visit);
    if (confirm(first)) {
        tally_.open(Finding::Kind::race, site_of(first), 1);
        tally_.settle(Finding::Kind::race, first, &second);
    }
    sampler_.tracer().park(tid, false);
    holds_.erase(tid);
}

bool Holds::compare(const Program& program, Tid tid, const HeldAccess& access) {
    const PendingAccess& pending = access.pending;
    for (const auto& [other, hold] : holds_) {
        const auto met = std::ranges::find_if(hold.accesses, [&](const HeldAccess& each) {
            return conflicts(each.pending, pending.range, pending.access);
        });
        if (other == tid || hold.program->pid != program->pid || met == hold.accesses.end()) continue;
        const SampledAccess second = sampler_.describe(program, tid, pending);
        history_.note_sharing(access.visit);
        history_.note_hold(access.visit.site);
        if (confirm(second)) prove(hold, *met, second);
        return pending.callee.empty();
    }
    return false;
}

void Holds::on_trap(const trace::Stop& stop, const arch::Slot& slot) {
    const auto has_slot = [&](const HeldAccess& each) { return slot_for(each) == slot; };
    const auto is_behind_it = [&](const Released& each) {
        return each.pid == stop.pid && each.tid != stop.tid && has_slot(each.access);
    };
    const auto held = std::ranges::find_if(holds_, [&](const auto& entry) {
        return entry.first != stop.tid && entry.second.program->pid == stop.pid &&
               std::ranges::any_of(entry.second.accesses, has_slot);
    });
    const auto released = std::ranges::find_if(released_, is_behind_it);
    if (held == holds_.end() && released == released_.end()) return;

    const auto second = sampler_.explain(stop, slot);
    if (released != released_.end() && second &&
        conflicts(released->access.pending, second->range, second->access))
        note_sharing(released->access, released->held_ns, *second);
    std::erase_if(released_, is_behind_it);
    if (held == holds_.end()) return;
    std::vector<HeldAccess>& accesses = held->second.accesses;
    const auto met = std::ranges::find_if(accesses, has_slot);
    if (second && conflicts(met->pending, second->range, second->access))
        prove(held->second, *met, *second);
    else
        accesses.erase(met);  // Its slot would trap again and again.
}

std::vector<arch::Slot> Holds::slots_of(Pid pid, Tid tid) const {
    std::vector<arch::Slot> slots;
    const auto add = [&](const HeldAccess& access) {
        if (slots.size() < arch::slot_count && std::ranges::count(slots, slot_for(access)) == 0)
            slots.push_back(slot_for(access));
    };
    // Threads that were started one after the other tend to work on neighbouring data.
    auto next = holds_.upper_bound(tid);
    for (std::size_t left = holds_.size(); left != 0; --left, ++next) {
        if (next == holds_.end()) next = holds_.begin();
        if (next->first != tid && next->second.program->pid == pid)
            std::ranges::for_each(next->second.accesses, add);
    }
    for (const Released& each : released_)
        if (each.pid == pid && each.tid != tid) add(each.access);
    return slots;
}

}  // namespace trapline::hunt
