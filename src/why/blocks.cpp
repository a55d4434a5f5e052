#include "why/blocks.hpp"

#include <algorithm>

#include "os/proc.hpp"

namespace trapline::why {
namespace {

/// The GNU C library keeps a block's size there, and each `free` and `realloc` of the block begins by reading
/// it.
Event header_of(Address block) {
    return {Event::Kind::access, {block - sizeof(Address), block}};
}

}  // namespace

Range Allocation::usable() const {
    constexpr std::uint64_t least_mapped = 128 * 1024;
    if (allocator->layer != heap::malloc_layer) return {address, address + *size};
    // Other allocators have at least four classes of size for each power of two.
    if (!allocator->has_chunk_header) return {address, address + (*size + *size / 4 + 15) / 16 * 16};
    const std::uint64_t in_heap = std::max<std::uint64_t>((*size + 7) / 16 * 16 + 8, 24);
    return {address, address + in_heap + (*size >= least_mapped ? os::page_size() : 0)};
}

std::vector<debuginfo::RawFrame> frames_from_allocator(Program& program, const Step& step) {
    std::vector<debuginfo::RawFrame> frames = step.frames();
    if (const auto inside = allocator_call(program, step))
        frames.erase(frames.begin(), std::ranges::find(frames, inside->call->cfa, &debuginfo::RawFrame::cfa));
    return frames;
}

Allocation Blocks::allocation_of(const Derivation& pointer) {
    const Position& at = *pointer.made_at;
    Allocation block{pointer.base, {}, at, frames_from_allocator(program_, at.step())};
    const auto inside = allocator_call(program_, at.step());
    block.allocator = program_.allocator_function(inside->pc);
    if (block.allocator != nullptr) block.size = size_asked_for(at, *inside);
    return block;
}

/// `call` is one of a function of the allocator's interface.
std::optional<std::uint64_t> Blocks::size_asked_for(const Position& inside, const OpenCall& call) {
    const heap::Function& function = *program_.allocator_function(call.pc);
    const auto given = function.size_argument ? slicer_.entry(inside, *call.call, call.pc) : std::nullopt;
    if (!given || function.kind == heap::Function::Kind::allocate_pages)
        return function.fixed_size != 0 ? std::optional(function.fixed_size) : std::nullopt;
    const auto argument = [&](std::size_t index) { return *(*given)->value_of(argument_location(index)); };
    return argument(*function.size_argument) *
           (function.kind == heap::Function::Kind::allocate_array ? argument(0) : 1);
}

std::vector<Event> Blocks::signs_of_free(const Allocation& block) {
    const heap::Layer layer = block.allocator != nullptr ? block.allocator->layer : heap::malloc_layer;
    // The C library's allocator is still there when another has taken its place.
    const auto maker = program_.space.module_at(allocator_call(program_, block.at.step())->pc);
    std::vector<Event> events;
    for (const auto& [entry, function] : program_.allocators.functions()) {
        if (function.layer != layer || !program_.releases(entry) ||
            (layer == heap::malloc_layer && maker && !maker->range.contains(entry)))
            continue;
        if (function.has_chunk_header) return {header_of(block.address)};
        // The plain ones matter most.
        events.insert(function.name == "free" || function.name == "realloc" ? events.begin() : events.end(),
                      Event::arrival_at(entry));
    }
    events.resize(std::min(events.size(), arch::slot_count - 1));
    return events;
}

bool Blocks::shows_free(const Occurrence& occurrence, Address address) {
    const arch::Registers& registers = occurrence.moment.registers;
    if (occurrence.moment.event.kind == Event::Kind::arrival) {
        const auto is_given = [&](std::size_t index) {
            return Step{registers}.value_of(argument_location(index)) == address;
        };
        const auto argument = program_.allocator_function(registers.ip())->block_argument;
        return argument ? is_given(*argument) : is_given(0) || is_given(1);
    }
    return program_.releases(registers.ip()) && std::ranges::count(registers.general, address) != 0;
}

std::optional<Position> Blocks::free_of(Allocation& block, const Position& end) {
    constexpr std::size_t most_reallocations = 40;
    try {
        const std::vector<Event> events = signs_of_free(block);
        if (events.empty()) return {};
        const auto calls =
            timeline_.between(events, block.at.moment(), end.moment(),
                              [&](const Occurrence& each) { return shows_free(each, block.address); });
        for (const Occurrence& each : std::span(calls).first(std::min(calls.size(), most_reallocations))) {
            const Position inside = windows_.only(each.moment);
            if (program_.allocator_function(inside->ip())->kind == heap::Function::Kind::release)
                return inside;
            // A `realloc` that fails, or resizes the block where it is, frees nothing.
            const Address result = timeline_.next_arrival(each.moment, inside->call->returns_to)
                                       .general[arch::result_register()];
            if (result != 0 && result != block.address) return inside;
            if (result != 0) block.size = size_asked_for(inside, {inside->call.get(), inside->ip()});
        }
        if (calls.size() > most_reallocations) block.size.reset();
    } catch (const TooFrequent&) {
        // Nothing is known, so nothing is claimed.
    }
    return {};
}

std::optional<Position> Blocks::unmapping_of(const Derivation& pointer, Address address,
                                             const Position& end) {
    std::vector<Event> events;
    for (const auto& [entry, function] : program_.allocators.functions())
        if (function.kind == heap::Function::Kind::unmap && events.size() + 1 < arch::slot_count)
            events.push_back(Event::arrival_at(entry));
    const auto covers = [&](const Occurrence& each) {
        const Step call{each.moment.registers};
        return address - *call.value_of(argument_location(0)) < *call.value_of(argument_location(1));
    };
    try {
        const auto calls = events.empty()
                               ? std::vector<Occurrence>()
                               : timeline_.between(events, pointer.made_at->moment(), end.moment(), covers);
        if (!calls.empty()) return windows_.only(calls.back().moment);
    } catch (const TooFrequent&) {
        // As above.
    }
    return {};
}

std::optional<Position> Blocks::last_free(Address address, const Position& end) {
    try {
        const auto found =
            timeline_.last_before({header_of(address)}, end.moment(),
                                  [&](const Occurrence& each) { return shows_free(each, address); });
        if (found) return windows_.only(found->moment);
    } catch (const TooFrequent&) {
        // As above.
    }
    return {};
}

bool Blocks::is_unwritten(const Allocation& block, Range bytes, const Position& end) {
    if (block.allocator == nullptr || block.allocator->kind != heap::Function::Kind::allocate ||
        block.allocator->layer != heap::malloc_layer)
        return false;
    try {
        return timeline_
            .between(
                writes_to(bytes), block.at.moment(), end.moment(),
                [&](const Occurrence& each) { return !program_.is_allocator(each.moment.registers.ip()); })
            .empty();
    } catch (const TooFrequent&) {
        return false;
    }
}

}  // namespace trapline::why
