#include "why/slicer.hpp"

#include <algorithm>

namespace trapline::why {
namespace {

using arch::Location;

bool is_preserved(const Location& location) {
    return location.kind == Location::Kind::general &&
           (arch::preserved_registers & arch::register_bit(location.number)) != 0;
}

bool may_write(const arch::Operation& operation, const Location& location) {
    const auto overlaps = [&](const Location& each) { return each.overlaps(location); };
    return std::ranges::any_of(operation.results, overlaps) ||
           std::ranges::any_of(operation.copies, overlaps, &arch::Operation::Copy::to);
}

/// Has the step at `index`, which is not the window's last, written the location?
bool defines(const Window& window, std::size_t index, const Location& location, const Skipped& skipped) {
    const Step& step = window.steps[index];
    if (skipped.contains(step.operation.instruction.end) || !may_write(step.operation, location))
        return false;
    return !step.operation.is_conditional ||
           step.value_of(location) != window.steps[index + 1].value_of(location);
}

/// Where a register may have got the value that it has at some instruction.
struct Origins {
    /// The places at which to stop, each with the steps to take from there.
    std::map<Address, std::size_t> stops;
    bool crosses_call = false;
};

/// Walks a function's code backwards from `start`. With `over_calls`, the register is one that calls
/// preserve.
Origins origins_of(Program& program, const Location& location, Address start, const Skipped& skipped,
                   bool over_calls) {
    Origins origins;
    std::set<Address> seen;
    const auto entry = program.entry_of(start);
    for (std::vector<Address> open{start}; !open.empty() && origins.stops.size() < arch::slot_count;) {
        const Address address = open.back();
        open.pop_back();
        if (!seen.insert(address).second) continue;
        if (address == entry) origins.stops.try_emplace(address, 0);
        auto before = program.predecessors(address);
        // It may be a case of a switch.
        if (before.empty() && address != entry)
            for (const arch::Operation& each : program.listing(start))
                if (each.flow == arch::Operation::Flow::jump && !each.target) before.push_back(&each);
        for (const arch::Operation* each : before) {
            const bool is_call = each->flow == arch::Operation::Flow::call;
            origins.crosses_call |= is_call;
            if (may_write(*each, location) && !skipped.contains(each->instruction.end))
                origins.stops[each->instruction.begin] = 1;
            else if (is_call && !over_calls)
                origins.stops.try_emplace(is_preserved(location) ? each->instruction.begin : address, 0);
            else
                open.push_back(each->instruction.begin);
        }
    }
    return origins;
}

}  // namespace

std::optional<Location> written_part(const Step& step, const Location& wanted) {
    Range all{~Address{0}, 0};
    const auto add = [&](const Location& each) {
        if (each.overlaps(wanted))
            all = {std::min(all.begin, each.bytes.begin), std::max(all.end, each.bytes.end)};
    };
    for (const arch::Operation::Copy& copy : step.operation.copies) add(copy.to);
    for (const Location& result : step.operation.results) add(result);
    return all.empty() ? std::nullopt
                       : std::optional(Location{wanted.kind, wanted.number, all & wanted.bytes});
}

std::optional<Location> copied_from(const Step& step, const Location& written) {
    const Location first{written.kind, written.number, {written.bytes.begin, written.bytes.begin + 1}};
    for (const auto& [to, from] : step.operation.copies) {
        if (!to.overlaps(first)) continue;
        const Address begin = from.bytes.begin + (first.bytes.begin - to.bytes.begin) % from.bytes.size();
        return Location{from.kind, from.number,
                        Range{begin, begin + (to.bytes & written.bytes).size()} & from.bytes};
    }
    return {};
}

std::vector<Event> writes_to(Range bytes) {
    std::vector<Event> events;
    for (Address next = bytes.begin; next < bytes.end; next = arch::word_around(next).end) {
        const Range part = bytes & arch::word_around(next);
        Range slot{part.begin, part.begin + 1};
        for (std::uint64_t size = 2; !slot.contains(part); size *= 2)
            slot = {part.begin / size * size, part.begin / size * size + size};
        events.push_back({Event::Kind::write, slot});
    }
    return events;
}

arch::Location argument_location(std::size_t index) {
    return arch::Location::of_register(arch::argument_register(index, arch::Abi::native).value_or(0));
}

Definition Slicer::definition(const Location& location, const Position& before, const Skipped& skipped) {
    const std::tuple key(before.window, before.index, location, skipped);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    try {
        const Definition found = location.is_memory() ? memory_definition(location.bytes, before, skipped)
                                                      : register_definition(location, before, skipped);
        return known_[key] = found;
    } catch (const TooFrequent&) {
        return known_[key] = {.is_lost = true};
    }
}

Definition Slicer::memory_definition(Range bytes, const Position& before, const Skipped& skipped,
                                     const Timeline::Filter& goes_on) {
    const Location location = Location::of_memory(bytes);
    for (std::size_t index = before.index; index-- > 0;)
        if (defines(*before.window, index, location, skipped)) return {before.at(index)};

    // A slot may cover more than these bytes, and a masked store may trap for bytes that it leaves alone.
    constexpr int most_false_alarms = 24;
    int false_alarms = 0;
    Definition found;
    timeline_.last_before(writes_to(bytes), before.window->begin, [&](const Occurrence& write) {
        if (goes_on && !goes_on(write)) return found.is_lost = true;
        if (skipped.contains(write.moment.registers.ip())) return false;
        const auto end = windows_.ending_at(write.moment);
        if (end && end->index > 0 && defines(*end->window, end->index - 1, location, skipped))
            found.at = end->at(end->index - 1);
        found.is_lost = !found.at && (!end || ++false_alarms > most_false_alarms);
        return found.at || found.is_lost;
    });
    return found;
}

/// Goes from `from` to before its window, and as far as the function's code shows that the register is left
/// alone: past calls and loops, however long.
std::optional<Position> Slicer::skip_back(const Location& location, const Position& from,
                                          const Skipped& skipped) {
    Origins origins = origins_of(program_, location, from->ip(), skipped, is_preserved(location));
    if (origins.stops.size() >= arch::slot_count)
        origins = origins_of(program_, location, from->ip(), skipped, false);
    if (origins.stops.empty() || origins.stops.size() >= arch::slot_count) return {};
    if (const auto here = origins.stops.find(from->ip());
        here != origins.stops.end() && here->second == 0 && origins.stops.size() == 1)
        return {};

    std::vector<Event> events;
    for (const auto& [address, steps] : origins.stops) events.push_back(Event::arrival_at(address));
    const Moment& begin = from.window->begin;
    const auto arrival = timeline_.last_before(events, begin, [&](const Occurrence& each) {
        // The others are in calls of the same function from within this one.
        return each.moment.thread == begin.thread && (!origins.crosses_call || !is_preserved(location) ||
                                                      each.moment.registers.sp() >= from->registers.sp());
    });
    if (!arrival) return {};
    const std::size_t steps = origins.stops.at(arrival->moment.event.range.begin);
    if (steps == 0 && skipped.empty() &&
        Step{arrival->moment.registers}.value_of(location) != from->value_of(location))
        return {};
    auto found = windows_.only(arrival->moment.after(steps));
    if (skipped.empty() && found->value_of(location) != from->value_of(location)) return {};
    return found;
}

Definition Slicer::register_definition(const Location& location, Position before, const Skipped& skipped) {
    using enum arch::Operation::Flow;
    const bool is_general = location.kind == Location::Kind::general;
    for (int windows = 0; windows < (is_general ? 24 : 6); ++windows) {
        const std::vector<Step>& steps = before.window->steps;
        std::optional<Position> earlier;
        std::size_t index = before.index;
        while (!earlier && index-- > 0) {
            if (defines(*before.window, index, location, skipped)) return {before.at(index)};
            if (steps[index].operation.flow != ret || !is_preserved(location)) continue;
            // The callee may have saved and restored the register. That matters only if the value has
            // changed.
            const auto first = std::ranges::find(steps, steps[index].call, &Step::call);
            if (first == steps.begin() || std::prev(first)->operation.flow != call)
                earlier = skip_back(location, before.at(index + 1), skipped);
            else if (first->value_of(location) == steps[index].value_of(location))
                index = first - steps.begin();
        }
        const bool is_at_entry = program_.entry_of(steps.front().ip()) == steps.front().ip();
        if (!earlier && is_general && !is_at_entry) earlier = skip_back(location, before.at(0), skipped);
        if (!earlier) earlier = windows_.before(*before.window);
        if (!earlier) break;
        before = *earlier;
    }
    return {.is_lost = true};
}

/// Looks no further back than the instruction that made the call.
std::optional<Position> Slicer::last_arrival(const Position& inside, const Call& call, Address address) {
    const arch::Operation* site =
        call.returns_to != 0 ? program_.instruction_before(call.returns_to) : nullptr;
    const Address site_address =
        site != nullptr && site->flow == arch::Operation::Flow::call ? site->instruction.begin : 0;
    const bool wants_site = address == site_address;
    const Address sp = wants_site ? call.cfa : call.cfa - arch::call_stack_size;
    const auto is_it = [&](const arch::Registers& each) { return each.ip() == address && each.sp() == sp; };
    for (std::size_t index = inside.index + 1; index-- > 0;) {
        if (is_it(inside.at(index)->registers)) return inside.at(index);
        if (index != inside.index && inside.at(index)->registers.sp() >= call.cfa) return {};
    }
    std::vector<Event> events{Event::arrival_at(address)};
    if (!wants_site && site_address != 0) events.push_back(Event::arrival_at(site_address));
    const Moment& begin = inside.window->begin;
    try {
        const auto arrival = timeline_.last_before(events, begin, [&](const Occurrence& each) {
            return each.moment.thread == begin.thread && each.moment.registers.sp() >= sp;
        });
        if (arrival && is_it(arrival->moment.registers)) return windows_.only(arrival->moment);
    } catch (const TooFrequent&) {
        // It stays unknown.
    }
    return {};
}

std::optional<Position> Slicer::call_site(const Position& inside, const Call& call) {
    const arch::Operation* site =
        call.returns_to != 0 ? program_.instruction_before(call.returns_to) : nullptr;
    if (site == nullptr || site->flow != arch::Operation::Flow::call) return {};
    return last_arrival(inside, call, site->instruction.begin);
}

std::optional<Position> Slicer::entry(const Position& inside, const Call& call, Address pc) {
    const auto address = program_.entry_of(pc);
    return address && call.cfa != 0 ? last_arrival(inside, call, *address) : std::nullopt;
}

std::optional<Position> Slicer::arguments(const Position& inside, const Call& call, Address pc) {
    // The call site saves the way through the dynamic linker. But another function may lie between, which has
    // changed the arguments and left by a jump.
    auto entered = entry(inside, call, pc);
    const auto site = entered ? call_site(*entered, *(*entered)->call) : std::nullopt;
    for (std::size_t index = 0; site && index < 3; ++index)
        if ((*site)->value_of(argument_location(index)) != (*entered)->value_of(argument_location(index)))
            return entered;
    return site ? site : entered;
}

std::optional<Position> Slicer::last_branch(Position before) {
    const Address cfa = before->call->cfa;
    for (int windows = 0; windows < 8; ++windows) {
        for (std::size_t index = before.index; index-- > 0;)
            if (const Position each = before.at(index);
                each->operation.flow == arch::Operation::Flow::branch &&
                (each->call->cfa >= cfa || each->call->cfa == 0))
                return each;
        // Rather than go through a call that the window begins in or after, go to where it was made.
        const Step& first = before.window->steps.front();
        const Call* call = first.call.get();
        while (call->caller && call->caller->cfa != 0 && call->caller->cfa < cfa) call = call->caller.get();
        const Call returned{first.registers.sp(), first.ip(), first.call};
        auto earlier = call_site(before.at(0), call->cfa < cfa ? *call : returned);
        if (!earlier) earlier = windows_.before(*before.window);
        if (!earlier) break;
        before = *earlier;
    }
    return {};
}

}  // namespace trapline::why
