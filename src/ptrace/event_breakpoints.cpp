#include "ptrace/event_breakpoints.hpp"

#include <sys/syscall.h>

#include <algorithm>

#include "arch/displace.hpp"

namespace trapline::trace {
namespace {

const Tracee* any_stopped(const Space& space) {
    const auto found = std::ranges::find_if(space.threads, &Thread::is_stopped);
    return found != space.threads.end() ? &(*found)->tracee : nullptr;
}

std::optional<Breakpoints::Instruction> first_bytes_at(const Space& space, Address address) {
    Breakpoints::Instruction found{};
    const Tracee* tracee = any_stopped(space);
    return tracee != nullptr && tracee->peek(address, found) ? std::optional(found) : std::nullopt;
}

/// The thread of the process that is likely to live longest, but for `leaving`.
Tid anchor_in(const Space& space, Pid pid, Tid leaving = {}) {
    Tid best;
    for (const Thread* thread : space.threads) {
        const bool is_candidate = thread->process->pid == pid && thread->tid() != leaving &&
                                  !(thread->is_stopped() && thread->place == Thread::Place::exit);
        if (is_candidate && (best == Tid() || thread->tid().value == pid.value)) best = thread->tid();
    }
    return best;
}

CodeSlots code_slots_of(const Thread& thread) {
    CodeSlots slots;
    for (const auto& [address, site] : thread.space().events.sites)
        if (!site.has_uprobe() && site.stops(thread.tid())) slots.emplace(address, site.probe);
    return slots;
}

/// Returns false if the kernel refuses. A thread that runs gets its slots when it is next resumed.
bool update_code_slots(Thread& thread) {
    CodeSlots slots = code_slots_of(thread);
    if (!slots.empty()) thread.process->guard_against_our_death();
    thread.slots.want_code(std::move(slots));
    return thread.state == Thread::State::running || thread.slots.try_to_apply_code(thread.tid());
}

/// Before a breakpoint leaves the registers: a thread that has trapped there, and has yet to run the
/// instruction, must not arrive again.
void note_threads_at(const Space& space, Address address) {
    for (Thread* thread : space.threads) {
        const arch::Registers registers =
            thread->is_stopped() ? thread->tracee.registers() : arch::Registers();
        if (registers.ip() == address && arch::has_passed_code_slot(registers))
            thread->step.at_breakpoint = address;
    }
}

void close_spare_events(const Space& space) {
    for (Thread* thread : space.threads) thread->slots.events().close_spare();
}

}  // namespace

void EventBreakpoints::use_probes(std::shared_ptr<Probes> probes, bool loads_trap) noexcept {
    if (!probes_) probes_ = std::move(probes);
    loads_trap_ = loads_trap;
}

Space* EventBreakpoints::space_of(Pid pid) const {
    const auto process = table_.find(pid);
    return process ? process->space.get() : nullptr;
}

EventBreakpoints::Displaced EventBreakpoints::add(Pid pid, Address address,
                                                  const BreakpointOptions& options) {
    Space* space = space_of(pid);
    if (space == nullptr) return {address};
    auto& sites = space->events.sites;
    const auto known = sites.find(address);
    const bool is_first = known == sites.end() || known->second.owners.empty();
    if (is_first) {
        const auto found = first_bytes_at(*space, address);
        // The library that a kept uprobe was in may have been unloaded.
        if (found != arch::breakpoint_instruction) sites.erase(address);
        if (!found) return {address};
    }
    table_.find(pid)->guard_against_our_death();

    EventSite& site = sites[address];
    ++site.owners[options.thread];
    site.recurs |= options.recurs;
    if (is_first) site.precondition = options.precondition;
    site.other_owners += site.precondition != options.precondition ? 1 : 0;
    if (!site.precondition.empty() && !site.probe && probes_) {
        // Few arrivals will stop, so what counts is the price of the trap.
        const bool has_uprobe =
            uprobe_fit(*space, address) == arch::UprobeFit::emulated && try_uprobe(pid, *space, address);
        if (!has_uprobe && !site.probe) site.probe = probes_->open(pid, address);
    }
    site.update_probe();
    return site.has_uprobe() ? Displaced() : fit_into_registers(pid, *space, options.thread, address);
}

void EventBreakpoints::remove(Pid pid, Address address, const BreakpointOptions& options) {
    const Tid thread = options.thread;
    Space* space = space_of(pid);
    if (space == nullptr || !space->events.sites.contains(address)) return;
    EventSite& site = space->events.sites.at(address);
    site.other_owners -= site.precondition != options.precondition ? 1 : 0;
    if (--site.owners[thread] == 0) site.owners.erase(thread);
    site.update_probe();
    if (site.stops(thread)) return;
    const bool has_uprobe = site.has_uprobe();
    // Placing a uprobe is slow.
    if (site.owners.empty() && !(has_uprobe && site.recurs)) space->events.sites.erase(address);
    for (Thread* each : space->threads) {
        if (thread != Tid() && each->tid() != thread) continue;
        if (!has_uprobe) update_code_slots(*each);
        if (auto& repeated = each->step.repeated_arrival; repeated && repeated->ip() == address)
            repeated.reset();
    }
}

/// The kernel takes a while to put back what a uprobe has replaced, and leaves the code alone if we have.
void EventBreakpoints::withdraw(Pid pid, Address address) {
    Space* space = space_of(pid);
    if (space == nullptr) return;
    space->events.sites.erase(address);
    const auto replaced = space->events.replaced.find(address);
    if (const Tracee* tracee = any_stopped(*space);
        tracee != nullptr && replaced != space->events.replaced.end())
        replace_instruction(*tracee, address, arch::breakpoint_instruction, replaced->second);
    for (Thread* thread : space->threads) {
        update_code_slots(*thread);
        if (auto& repeated = thread->step.repeated_arrival; repeated && repeated->ip() == address)
            repeated.reset();
    }
}

void EventBreakpoints::release_unused(Pid pid) {
    Space* space = space_of(pid);
    if (space == nullptr) return;
    std::erase_if(space->events.sites, [](const auto& entry) { return entry.second.owners.empty(); });
    close_spare_events(*space);
}

bool EventBreakpoints::has_become_hot(Pid pid, Address address) {
    constexpr unsigned hot_arrivals = 200;
    Space* space = space_of(pid);
    if (space == nullptr || !space->events.sites.contains(address) || space->events.has_uprobe_at(address))
        return false;
    return ++space->events.arrivals[address] == hot_arrivals;
}

void EventBreakpoints::prefer_uprobe(Pid pid, Address address) {
    Space* space = space_of(pid);
    if (space == nullptr || !space->events.sites.contains(address) || !try_uprobe(pid, *space, address))
        return;
    note_threads_at(*space, address);
    for (Thread* thread : space->threads) update_code_slots(*thread);
}

std::size_t EventBreakpoints::reserved_slots(Pid pid) const {
    const Space* space = space_of(pid);
    return space != nullptr ? space->events.reserved_slots : arch::slot_count;
}

EventBreakpoints::Displaced EventBreakpoints::reserve_slots(Pid pid, std::size_t count) {
    Space* space = space_of(pid);
    if (space == nullptr) return {};
    space->events.reserved_slots = count;
    Displaced displaced =
        space->events.sites.empty() ? Displaced() : fit_into_registers(pid, *space, Tid(), 0);
    close_spare_events(*space);
    return displaced;
}

/// Writes the slots of the thread `only`, or of all. Where they do not fit, a breakpoint that can be a uprobe
/// becomes one; failing that, `newest` is displaced, or any other.
EventBreakpoints::Displaced EventBreakpoints::fit_into_registers(Pid pid, Space& space, Tid only,
                                                                 Address newest) {
    const std::size_t room =
        arch::usable_slots() - std::min(space.events.reserved_slots, arch::usable_slots());
    Displaced displaced;
    bool any_has_left = false;
    for (Thread* thread : space.threads) {
        if (only != Tid() && thread->tid() != only) continue;
        for (CodeSlots slots = code_slots_of(*thread);
             !slots.empty() && (slots.size() > room || !update_code_slots(*thread));
             slots = code_slots_of(*thread)) {
            any_has_left = true;
            const auto probed = std::ranges::find_if(
                slots, [&](const auto& slot) { return try_uprobe(pid, space, slot.first); });
            const Address leaving = probed != slots.end()    ? probed->first
                                    : slots.contains(newest) ? newest
                                                             : slots.begin()->first;
            note_threads_at(space, leaving);
            if (probed != slots.end()) continue;
            space.events.sites.erase(leaving);
            displaced.push_back(leaving);
        }
    }
    if (!any_has_left) return {};
    for (Thread* thread : space.threads) update_code_slots(*thread);
    return displaced;
}

arch::UprobeFit EventBreakpoints::uprobe_fit(const Space& space, Address address) const {
    const Tracee* tracee = any_stopped(space);
    std::array<std::byte, arch::longest_instruction> code{};
    if (!probes_ || space.events.refused.contains(address) || tracee == nullptr ||
        !tracee->peek(address, code))
        return arch::UprobeFit::none;
    if (const auto replaced = space.events.replaced.find(address);
        replaced != space.events.replaced.end() &&
        std::ranges::equal(std::span(code).first(replaced->second.size()), arch::breakpoint_instruction))
        std::ranges::copy(replaced->second, code.begin());
    return arch::uprobe_fit(code, tracee->abi(), loads_trap_);
}

bool EventBreakpoints::try_uprobe(Pid pid, Space& space, Address address) {
    if (uprobe_fit(space, address) == arch::UprobeFit::none) return false;
    EventSite& site = space.events.sites.at(address);
    if (!site.probe) site.probe = probes_->open(pid, address);
    site.recurs |= space.events.replaced.contains(address);
    const auto original = first_bytes_at(space, address);
    if (site.probe && original && original != arch::breakpoint_instruction)
        space.events.replaced[address] = *original;
    const Tid anchor = anchor_in(space, pid);
    if (!site.probe || anchor == Tid() || !site.probe->place_uprobe(anchor)) {
        space.events.refused.insert(address);
        if (site.precondition.empty()) site.probe.reset();
        return false;
    }
    site.anchor = anchor;
    site.update_probe();
    return true;
}

void EventBreakpoints::on_birth(Thread& thread) {
    if (!update_code_slots(thread)) report_lost(thread, 1);
}

void EventBreakpoints::on_exit(Thread& thread) {
    if (!probes_) return;
    report_lost(thread, probes_->take_lost());
    for (auto& [address, site] : thread.space().events.sites) {
        if (site.anchor != thread.tid()) continue;
        // Otherwise the whole process is ending, or is running another program.
        const auto state = thread.tracee.state();
        const Tid next = state && state->syscall_number() == SYS_exit
                             ? anchor_in(thread.space(), thread.process->pid, thread.tid())
                             : Tid();
        if (next == Tid()) return;
        site.anchor = next;
        if (!site.probe->place_uprobe(next)) report_lost(thread, 1);
    }
}

void EventBreakpoints::report_uprobe(Thread& thread) {
    if (thread.space().events.replaced.empty()) return;
    report_lost(thread, probes_->take_lost());
    auto arrival = probes_->take_arrival(thread.tid());
    auto& repeated = thread.step.repeated_arrival;
    if (!arrival && !repeated) return;
    const arch::Registers now = thread.tracee.registers();
    if (!arrival) {
        if (now.ip() != repeated->ip()) repeated.reset();
        return;
    }
    thread.slots.events().expect_signal();
    // The instruction has faulted.
    if (now.ip() == arrival->ip() && now.sp() == arrival->sp()) thread.step.at_breakpoint = now.ip();
    if (const auto earlier = std::exchange(repeated, {}); earlier && earlier->general == arrival->general)
        return;
    arrival->thread_pointer = now.thread_pointer;
    report(thread, *arrival);
}

bool EventBreakpoints::take_code_slots(Thread& thread, const arch::Registers& registers,
                                       std::vector<arch::Slot>& fired) {
    // An event with a precondition also counts the arrivals that have failed it, long ago.
    const arch::Slot here{{registers.ip(), registers.ip() + 1}, Access::execute};
    const bool has_arrived = std::ranges::count(fired, here) != 0 && arch::has_passed_code_slot(registers);
    if (has_arrived) thread.step.at_breakpoint = registers.ip();
    std::erase_if(fired, [&](const arch::Slot& slot) {
        return slot.access == Access::execute && std::ranges::count(thread.slots.applied(), slot) == 0;
    });
    return has_arrived;
}

void EventBreakpoints::report(Thread& thread, const arch::Registers& registers) {
    const auto& sites = thread.space().events.sites;
    const auto site = sites.find(registers.ip());
    if (site == sites.end() || !site->second.stops(thread.tid())) return;
    Stop& stop = stops_.push(Stop::Kind::breakpoint, thread);
    stop.registers = registers;
    stop.address = registers.ip();
}

void EventBreakpoints::report_lost(Thread& thread, std::uint64_t count) {
    if (count != 0) stops_.push(Stop::Kind::debug_trap, thread).lost = count;
}

}  // namespace trapline::trace
