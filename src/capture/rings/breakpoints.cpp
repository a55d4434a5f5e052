#include "capture/rings/breakpoints.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <ctime>

#include "arch/step_plan.hpp"
#include "capture/rings/cpu_rings.hpp"
#include "trapline/error.hpp"

namespace trapline::capture {
namespace {

void check_slots(std::span<const arch::Slot> slots) {
    if (arch::slots_taken(slots) > arch::slot_count) {
        throw Error(
            Error::Kind::exhausted,
            fmt::format("{} debug registers are needed, and a thread has {}", slots.size(), arch::slot_count),
            "watch fewer bytes", ENOSPC);
    }
    for (const arch::Slot& slot : slots) {
        if (slot.access == Access::execute && arch::is_kernel_address(slot.range.begin)) {
            throw Error(Error::Kind::unsupported, "the execution of kernel code cannot be watched",
                        "use a kprobe");
        }
        if (arch::is_kernel_address(slot.range.begin) && arch::relies_on_sequences())
            throw Error(
                Error::Kind::unsupported,
                "the kernel's memory cannot be watched on this processor: it has no LSE atomics, so an "
                "atomic operation on that memory would hang the machine",
                "use a kprobe");
    }
}

}  // namespace

Breakpoints::Register Breakpoints::open(Tid thread, arch::Slot slot, Reach reach) const {
    const bool everyone = thread == every_thread;
    perf_event_attr attributes = os::breakpoint_attributes(slot.range, slot.access);
    attributes.sample_period = 1;
    attributes.disabled = 1;
    attributes.exclude_hv = 1;
    attributes.inherit = !everyone && reach == Reach::descendants;
    attributes.remove_on_exec = !everyone;
    attributes.use_clockid = 1;
    attributes.clockid = CLOCK_MONOTONIC;
    wiring_.configure(attributes);

    Register opened{.slot = slot};
    const auto open_on = [&](std::optional<int> cpu) {
        const os::PerfEvent::Scope scope{everyone ? std::nullopt : std::optional(thread), cpu};
        os::PerfEvent& event = opened.events.emplace_back(attributes, scope);
        wiring_.connect(event, cpu);
        if (!slots_are_off_) event.enable();
    };
    const std::vector<int> cpus = everyone && wiring_.cpus.empty() ? os::online_cpus() : wiring_.cpus;
    for (const int cpu : cpus) open_on(cpu);
    if (cpus.empty()) open_on({});
    return opened;
}

os::PerfEvent Breakpoints::open_page_faults(Tid thread, Reach reach) const {
    perf_event_attr attributes = dummy_attributes();
    attributes.config = PERF_COUNT_SW_PAGE_FAULTS_MIN;
    attributes.sample_period = 1;
    attributes.inherit = reach == Reach::descendants;
    attributes.remove_on_exec = 1;
    wiring_.configure(attributes);
    os::PerfEvent event(attributes, {thread, {}});
    wiring_.connect_page_faults(event);
    return event;
}

void Breakpoints::move(Register& moved, arch::Slot slot) const {
    moved.slot = slot;
    moved.in_use = true;
    for (os::PerfEvent& event : moved.events) {
        if (const int error_number = event.move(slot.range, slot.access, !slots_are_off_)) {
            moved.in_use = false;
            for (os::PerfEvent& each : moved.events) each.disable();
            throw Error::from_errno(error_number, fmt::format("moving a watch to {:#x}", slot.range.begin));
        }
    }
}

void Breakpoints::assign(Tid thread, Covered& covered, std::span<const arch::Slot> slots) {
    auto& registers = covered.registers;
    const auto is_wanted = [&](const Register& each) {
        return each.in_use && std::ranges::find(slots, each.slot) != slots.end();
    };
    for (const arch::Slot& slot : slots) {
        const auto holds_slot = [&](const Register& each) { return each.in_use && each.slot == slot; };
        if (std::ranges::any_of(registers, holds_slot)) continue;
        // One that is on already saves turning it off; one at the same address must not trap twice.
        const auto merit = [&](const Register& each) {
            if (is_wanted(each)) return 0;
            if (!each.in_use) return 1;
            return each.slot.range.begin == slot.range.begin ? 3 : 2;
        };
        const auto spare = std::ranges::max_element(registers, {}, merit);
        if (spare != registers.end() && !is_wanted(*spare)) {
            move(*spare, slot);
        } else {
            registers.push_back(open(thread, slot, covered.reach));
        }
    }
    for (Register& each : registers) {
        if (!each.in_use || is_wanted(each)) continue;
        each.in_use = false;
        for (os::PerfEvent& event : each.events) event.disable();
    }
}

bool Breakpoints::cover(Tid thread, std::span<const arch::Slot> slots, Reach reach) {
    check_slots(slots);
    if (const auto known = threads_.find(thread); known != threads_.end() && known->second.reach != reach) {
        forget(thread);
    }
    Covered& covered = threads_[thread];
    covered.reach = reach;
    try {
        // The kernel swaps the events of two tasks instead of switching them if one's are all copies of the
        // other's. A BPF program attached afterwards would then miss this thread. One event that is not
        // inherited prevents that.
        if (reach == Reach::descendants && thread != every_thread && !covered.anchor) {
            covered.anchor.emplace(dummy_attributes(), os::PerfEvent::Scope{thread, {}});
        }
        if (wiring_.connect_page_faults && thread != every_thread && !covered.page_faults && !slots.empty())
            covered.page_faults.emplace(open_page_faults(thread, reach));
        assign(thread, covered, slots);
        return true;
    } catch (const Error& error) {
        if (covered.registers.empty()) threads_.erase(thread);
        if (error.error_number() == ESRCH) return false;
        throw;
    }
}

void Breakpoints::forget(Tid thread) {
    const auto node = threads_.extract(thread);
    if (node.empty()) return;
    for (Register& each : node.mapped().registers) {
        for (os::PerfEvent& event : each.events) {
            // Disabling waits for a trap that is being handled, so that the count is final.
            if (each.in_use && !slots_are_off_) event.disable();
            forgotten_count_ += event.count();
        }
    }
}

void Breakpoints::forget_all() {
    set_slots_off(true);
    while (!threads_.empty()) forget(threads_.begin()->first);
}

void Breakpoints::set_slots_off(bool off) {
    if (std::exchange(slots_are_off_, off) == off) return;
    for (auto& [thread, covered] : threads_) {
        for (Register& each : covered.registers) {
            if (!each.in_use) continue;
            for (os::PerfEvent& event : each.events) off ? event.disable() : event.enable();
        }
    }
}

std::uint64_t Breakpoints::count() const {
    std::uint64_t total = forgotten_count_;
    for (const auto& [thread, covered] : threads_) {
        for (const Register& each : covered.registers) {
            for (const os::PerfEvent& event : each.events) total += event.count();
        }
    }
    return total;
}

}  // namespace trapline::capture
