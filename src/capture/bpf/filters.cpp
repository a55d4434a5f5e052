#include "capture/bpf/filters.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "capture/bpf/program.hpp"
#include "os/proc.hpp"

namespace trapline::capture {
namespace {

static_assert(Filter::max_intervals == trapline_max_intervals);

TraplineValueTest value_test(unsigned shift, std::uint64_t mask,
                             std::span<const arch::Interval> intervals) noexcept {
    TraplineValueTest test{.mask = mask, .shift = shift};
    if (intervals.size() > trapline_max_intervals) return test;
    for (const auto& [low, high] : intervals) {
        test.low[test.interval_count] = low;
        test.width[test.interval_count++] = high - low;
    }
    return test;
}

__u8 word_of_pt_regs(int index) noexcept {
    std::array<std::uint64_t, trapline_pt_regs_words> words{};
    std::iota(words.begin(), words.end(), 0);
    return static_cast<__u8>(arch::from_pt_regs(words).general[index]);
}

void write_tests(TraplineFilter& to, const Filter& filter) noexcept {
    to.changes_only = filter.changes_only;
    to.value = value_test(filter.shift, filter.mask, filter.intervals);
    to.precondition = kernel_form_of(filter.precondition);
}

}  // namespace

TraplinePrecondition kernel_form_of(const arch::Precondition& precondition) noexcept {
    TraplinePrecondition written{};
    for (const arch::OperandTest& each : precondition) {
        const arch::Operand& operand = each.operand;
        if (!each.is_for_kernel() || written.count == trapline_max_tests ||
            operand.loads.size() > trapline_max_loads)
            continue;
        TraplineOperandTest& test = written.tests[written.count++];
        test.value = value_test(operand.shift, ~std::uint64_t{0} >> (64 - operand.bits), each.intervals);
        test.has_base = operand.base.has_value();
        test.base = word_of_pt_regs(operand.base.value_or(0));
        for (const auto& [offset, size] : operand.loads) {
            test.offsets[test.load_count] = offset;
            test.sizes[test.load_count++] = static_cast<__u8>(size);
        }
    }
    return written;
}

void BpfFilters::set(std::span<const Filter> filters) noexcept {
    const std::span<TraplineFilter> places(control_.filters);
    for (TraplineFilter& place : places) {
        if (std::ranges::count(filters, place.slot, &Filter::slot) == 0) shared_store(place.slot, 0);
    }
    // While the epoch is odd, the program keeps the histories but skips nothing.
    shared_store(control_.epoch, control_.epoch + 1);
    for (const Filter& filter : filters) {
        auto place = std::ranges::find(places, filter.slot, &TraplineFilter::slot);
        if (place == places.end()) {
            place = std::ranges::find(places, 0, &TraplineFilter::slot);
            if (place == places.end()) continue;
            std::ranges::fill(control_.histories[place - places.begin()], TraplineHistory{});
        }
        write_tests(*place, filter);
        // Two filters on one slot each want their own traps.
        if (std::ranges::count(filters, filter.slot, &Filter::slot) > 1) write_tests(*place, {});
        shared_store(place->slot, filter.slot);
    }
    shared_store(control_.epoch, control_.epoch + 1);
}

void BpfFilters::distrust() noexcept {
    shared_store(control_.epoch, control_.epoch + 2);
}

TraplineHistory* BpfFilters::history(std::size_t index, Pid pid) const noexcept {
    const auto key = static_cast<std::uint64_t>(pid.value);
    for (std::size_t i = 0; i < trapline_history_probes; ++i) {
        TraplineHistory& entry = control_.histories[index][(key + i) % trapline_history_size];
        if (key != 0 && shared_load(entry.pid) == key) return &entry;
    }
    return nullptr;
}

std::uint64_t BpfFilters::doubtful_skips() const noexcept {
    return shared_load(control_.doubtful_skips);
}

std::optional<std::uint64_t> BpfFilters::last_word(Pid pid, Address slot) const noexcept {
    for (std::size_t index = 0; index < trapline_max_filters; ++index) {
        const TraplineHistory* entry = control_.filters[index].slot == slot ? history(index, pid) : nullptr;
        if (entry != nullptr && shared_load(entry->mm) != 0) return shared_load(entry->word);
    }
    return {};
}

void BpfFilters::release_if_ended(Pid pid) {
    for (std::size_t index = 0; index < trapline_max_filters; ++index) {
        TraplineHistory* entry = history(index, pid);
        if (entry == nullptr) continue;
        if (os::live_thread_of(pid)) return;
        entry->mm = 0;
        entry->skipped_ns = 0;
        shared_store(entry->pid, 0);
    }
}

}  // namespace trapline::capture
