#include "why/blocks.hpp"

#include <algorithm>

namespace trapline::why {
namespace {

/// The GNU C library keeps a block's size there, and each `free` and `realloc` of the block begins by reading
/// it.
Event header_of(Address block) {
    return {Event::Kind::access, {block - sizeof(Address), block}};
}

}  // namespace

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
    if (block.allocator == nullptr) return block;
    if (block.allocator->fixed_size != 0) block.size = block.allocator->fixed_size;
    const auto given =
        block.allocator->size_argument ? slicer_.entry(at, *inside->call, inside->pc) : std::nullopt;
    if (!given) return block;
    block.size = (*given)->value_of(argument_location(*block.allocator->size_argument));
    if (block.allocator->kind == heap::Function::Kind::allocate_array)
        *block.size *= *(*given)->value_of(argument_location(0));
    if (block.allocator->kind == heap::Function::Kind::allocate_pages) block.size.reset();
    return block;
}

std::vector<Event> Blocks::signs_of_free(const Allocation& block) {
    const heap::Layer layer = block.allocator != nullptr ? block.allocator->layer : heap::malloc_layer;
    std::vector<Event> events;
    for (const auto& [entry, function] : program_.allocators.functions()) {
        if (function.layer != layer || !program_.releases(entry)) continue;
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

std::optional<Position> Blocks::free_of(const Allocation& block, const Position& end) {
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
        }
    } catch (const TooFrequent&) {
        // Nothing is known, so nothing is claimed.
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
