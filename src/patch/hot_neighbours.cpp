// The part of the `Patcher` that learns from the faults beside watched bytes, on protected pages.
#include "capture/pages/space_state.hpp"
#include "os/clock.hpp"
#include "patch/process_state.hpp"

namespace trapline::patch {
namespace {

/// The unwatched bytes around `operand`, on its pages. Empty if some of its own are watched.
Range unwatched_around(const resolve::RangeSet& ranges, Range operand) {
    Range around = capture::pages_of(operand);
    for (const auto& list : {ranges.in_registers(), ranges.on_pages(around)}) {
        for (const auto& watched : list) {
            const Range range = watched->place.range;
            if (range.overlaps(operand)) return {};
            if (range.end <= operand.begin) around.begin = std::max(around.begin, range.end);
            if (range.begin >= operand.end) around.end = std::min(around.end, range.begin);
        }
    }
    return around;
}

/// Throws `Obstacle` if that cannot be.
void protect_by_keys(control::Process& process) {
    capture::SpaceState* pages = capture::SpaceState::of(&process);
    if (pages != nullptr && pages->has_userfaultfd() && pages->may_take_keys())
        pages->forgo_userfaultfd(
            {"--patch needs protection keys for the accesses beside the watched bytes", "leave out --patch"});
    if (pages == nullptr || !pages->has_keys()) throw Obstacle("no protection keys can be had");
}

}  // namespace

const capture::Event* Patcher::on_touch(control::Process& process, const capture::Event& event) {
    State& state = process.state<State>();
    const auto& access = std::get<capture::MemoryAccess>(event.what);
    if (std::get<capture::TouchedRanges>(access.where).by_syscall) return &event;
    const arch::Trampoline* trampoline = state.trampoline_at(access.registers.ip());
    const auto* copy =
        trampoline != nullptr ? trampoline->copy_at(access.registers.ip(), &Range::begin) : nullptr;
    if (trampoline != nullptr && copy == nullptr) {
        // The trampoline has used a protected part of the stack, and would again.
        state.faulted.insert(trampoline->site.begin);
        state.is_outdated = true;
        return nullptr;
    }
    if (may_patch(process))
        examine_neighbour(process, event, copy != nullptr ? copy->original.begin : access.registers.ip());
    if (copy == nullptr) return &event;
    translated_ = event;
    std::get<capture::MemoryAccess>(translated_.what).registers.set_ip(copy->original.begin);
    return &translated_;
}

void Patcher::examine_neighbour(control::Process& process, const capture::Event& event, Address site) {
    // Keys bring stops at every system call, so slower faults are left to a userfaultfd.
    constexpr std::uint64_t longest_interval_ns = os::millisecond / 2;
    State& state = process.state<State>();
    const auto touches =
        std::get<capture::TouchedRanges>(std::get<capture::MemoryAccess>(event.what).where).ranges;
    const capture::SpaceState* pages = capture::SpaceState::of(&process);
    // In shared memory, page protection must see a robust lock being taken.
    if (touches.size() != 1 || pages == nullptr || pages->is_shared(touches.front().range)) return;
    const Range around = unwatched_around(context_.view_of(process, {}).ranges, touches.front().range);
    if (around.empty()) return;

    const Job job{site, arch::Trampoline::Kind::neighbour};
    const bool is_patched = state.current() != nullptr && state.current()->image().has(site, job.kind);
    if (!is_patched) {
        State::Faults& faults = state.faults[site];
        if (faults.count++ == 0) faults.since_ns = event.time_ns;
        if (faults.count < threshold(state) || !is_new(state, job)) return;
        if (pages->has_userfaultfd() && !context_.settings.after_traps &&
            event.time_ns - faults.since_ns > faults.count * longest_interval_ns) {
            faults = {};
            return;
        }
        propose(process, job, [site](const control::Paused& paused, Remote& remote, Patches& patches) {
            patches.add_neighbour(paused, remote, site, [&] { protect_by_keys(paused.process()); });
        });
    }
    std::erase(state.neighbours, around);
    state.neighbours.push_back(around);
    if (state.neighbours.size() > arch::RangeList::capacity) state.neighbours.pop_front();
}

/// Without those that have been given a watch since.
std::vector<Range> Patcher::current_neighbours(control::Process& process) {
    State& state = process.state<State>();
    if (state.neighbours.empty()) return {};
    const resolve::RangeSet& ranges = context_.view_of(process, {}).ranges;
    const resolve::RangeSet::List in_registers = ranges.in_registers();
    const bool has_new_protection = std::exchange(state.has_new_protection, false);
    std::erase_if(state.neighbours, [&](Range range) {
        const auto overlaps_it = [&](const auto& watched) { return watched->place.range.overlaps(range); };
        return std::ranges::any_of(in_registers, overlaps_it) ||
               (has_new_protection && !ranges.on_pages(range).empty());
    });
    return {state.neighbours.begin(), state.neighbours.end()};
}

}  // namespace trapline::patch
