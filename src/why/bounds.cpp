#include "why/bounds.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "debuginfo/types/type.hpp"

namespace trapline::why {
namespace {

bool is_array(const expr::Place& place) {
    return place.type && place.type->kind == debuginfo::Type::Kind::array;
}

bool is_record(const expr::Place& place) {
    return place.type && place.type->kind == debuginfo::Type::Kind::record;
}

bool is_whole_scalar(const expr::Place& place) {
    return place.type && place.type->is_scalar() && place.bit_size == 0;
}

std::uint64_t stride_of(const expr::Place& array) {
    return std::max<std::uint64_t>(array.type->element->size, 1);
}

Range element_holding(const expr::Place& array, Address address) {
    const Address begin = address - (address - array.range.begin) % stride_of(array);
    return {begin, begin + stride_of(array)};
}

std::string with_size(const expr::Place& place) {
    return fmt::format("{} ({})", place.path, count_bytes(place.range.size()));
}

/// The structs and arrays that hold `address`, from `object` inwards. None if one is a union, of which
/// nothing is sure.
std::vector<expr::Place> places_around(expr::Place object, Address address) {
    std::vector<expr::Place> around;
    while (is_array(object) || is_record(object)) {
        around.push_back(object);
        std::vector<expr::Place> parts;
        if (is_record(object))
            parts = expr::children_of(object, SIZE_MAX);
        else if (object.range.size() > stride_of(object))
            parts = {expr::part_of(object, element_holding(object, address))};
        std::erase_if(parts, [&](const expr::Place& each) { return !each.range.contains(address); });
        if (parts.size() > 1) return {};
        if (parts.empty() || parts.front().type == object.type) break;
        object = parts.front();
    }
    return around;
}

std::optional<expr::Place> innermost_array(const expr::Place& object, Address address) {
    const std::vector<expr::Place> around = places_around(object, address);
    const auto found = std::find_if(around.rbegin(), around.rend(), is_array);
    return found != around.rend() ? std::optional(*found) : std::nullopt;
}

/// The variable that a pointer into the stack or to a global was made for.
std::optional<expr::Place> variable_of(const Derivation& pointer, NamedBytes& named) {
    const bool is_static =
        pointer.root == Derivation::Root::stack || pointer.root == Derivation::Root::global;
    return is_static ? named.names.variable_at(pointer.base) : std::nullopt;
}

bool begins_array(const std::optional<expr::Place>& variable, Address address) {
    constexpr std::uint64_t largest_scalar = 16;
    return variable && variable->range.begin == address &&
           (is_array(*variable) || (!variable->type && variable->range.size() > largest_scalar));
}

/// Where the unbroken run of stores began that one line of the source has made, of which `write` is one. A
/// compiler makes such a run of a `memcpy` or `memset` whose size it knows.
Address start_of_line(Program& program, const Position& write) {
    const auto line_of = [&](const Step& step) {
        const debuginfo::RawFrame frame{step.ip()};
        return program.stacks.name(program.space, {&frame, 1}).front().line;
    };
    const int line = line_of(write.step());
    Address start = write->operation.store->range.begin;
    for (std::size_t index = write.index; line != 0 && index-- > 0;) {
        const Step& step = write.window->steps[index];
        if (step.operation.flow != arch::Operation::Flow::next || line_of(step) != line) break;
        if (const auto& store = step.operation.store; store && store->range.contains(start - 1))
            start = store->range.begin;
    }
    return start;
}

}  // namespace

bool Bounds::is_continued_from(const Position& write, Address byte) {
    const auto earlier = slicer_.definition(arch::Location::of_memory({byte, byte + 1}), write).at;
    return earlier && (*earlier)->call->cfa == write->call->cfa &&
           program_.entry_of((*earlier)->ip()) == program_.entry_of(write->ip());
}

std::string Bounds::overflow_of_variable(const Position& write, Range written, const Derivation& pointer,
                                         NamedBytes& named) {
    const auto victim = named.names.variable_at(written.begin);
    if (!victim) return {};
    const auto runs_from = [&](Address start) {
        const auto source = named.names.variable_at(start);
        return source ? fmt::format("it leaves {} and overwrites {}", with_size(*source), victim->path)
                      : fmt::format(
                            "it begins {} {} {}, and overwrites it",
                            count_bytes(std::min(victim->range.begin - start, start - victim->range.begin)),
                            start < victim->range.begin ? "before" : "after", victim->path);
    };
    const auto made_for = variable_of(pointer, named);
    const bool is_for_another_array =
        begins_array(made_for, pointer.base) && made_for->range != victim->range;
    if (pointer.is_by_routine) {
        if (is_for_another_array && !pointers_.may_be_rebased(pointer)) return runs_from(pointer.base);
        // Start-up code clears or copies whole sections, and a collector whole stacks.
        const bool is_plain = made_for || owner_of(write.step(), *pointer.start).has_value();
        return *pointer.start < victim->range.begin && is_plain ? runs_from(*pointer.start) : "";
    }
    const bool is_static =
        pointer.root == Derivation::Root::stack || pointer.root == Derivation::Root::global;
    // An optimiser may begin a little before an array or at its end, but never indexes into a scalar.
    if (pointer.start && is_static && !victim->range.contains(pointer.base) &&
        pointer.base != victim->range.end &&
        (is_for_another_array || (is_whole_scalar(*victim) && !victim->range.contains(*pointer.start))) &&
        !pointers_.may_be_rebased(pointer))
        return runs_from(is_for_another_array ? pointer.base : *pointer.start);
    if (!write->operation.store) return {};
    const Address start = start_of_line(program_, write);
    const auto first = start < victim->range.begin ? named.names.variable_at(start) : std::nullopt;
    // An optimiser merges the stores that clear neighbours, but does not leave a copy's end within another
    // variable.
    return first && is_array(*first) && first->range.begin == start && named.value != 0 && victim->type &&
                   victim->type->is_pointer()
               ? runs_from(start)
               : "";
}

/// A run of writes that has passed a return address has also destroyed the way to the variables beyond it.
std::string Bounds::overflow_of_frame(const Position& write, Range written, const Derivation& pointer,
                                      NamedBytes& named) {
    if (pointer.root != Derivation::Root::stack || !pointer.start) return {};
    const auto owner = owner_of(pointer.made_at->step(), pointer.base);
    const Address top = owner ? owner->call->cfa - sizeof(Address) : 0;
    if (pointer.base >= top || *pointer.start >= top || written.begin <= top ||
        (!pointer.is_by_routine && !is_continued_from(write, top)))
        return {};
    const auto source = named.names.variable_at(pointer.base);
    return fmt::format("it leaves {}, and runs on through the return address of {}",
                       source ? with_size(*source) : "a local", describe_code(program_, owner->pc, false));
}

/// An array beside the named scalar, in one struct, that would hold the scalar at the pointer's index. A
/// compiler may fold the array's own offset into the index, so each value that the index has had is tried.
std::optional<expr::Place> Bounds::member_indexed(const Derivation& pointer, NamedBytes& named) {
    const Range victim = named.place.range;
    const auto object = named.names.object_at(victim);
    if (!object || !pointer.start || pointer.offsets.empty() || !is_whole_scalar(named.place)) return {};
    std::vector<expr::Place> arrays;
    for (const expr::Place& each : places_around(*object, victim.begin)) {
        if (is_array(each)) {
            // The index may be that of this array.
            if (!element_holding(each, victim.begin).contains(*pointer.start)) return {};
        } else if (each.range.contains(*pointer.start)) {
            // With an array of bytes at the struct's start, an index is also the `offsetof` of any member.
            for (const expr::Place& member : expr::children_of(each, SIZE_MAX))
                if (is_array(member) && member.range.size() > stride_of(member) &&
                    !member.range.overlaps(victim) &&
                    (stride_of(member) > 1 || member.range.begin != each.range.begin))
                    arrays.push_back(member);
        }
    }
    if (arrays.empty()) return {};
    for (const std::int64_t index : pointers_.history_of(pointer.offsets.front()).values)
        for (const expr::Place& array : arrays)
            if (const Address element = array.range.begin + index * stride_of(array);
                Range{element, element + stride_of(array)}.overlaps(victim))
                return array;
    return {};
}

/// An array within a struct, from which a loop or a routine has run on to another member.
std::optional<expr::Place> Bounds::member_left(const Position& write, Range written,
                                               const Derivation& pointer, NamedBytes& named) {
    const expr::Place& victim = named.place;
    const auto object = pointer.start ? named.names.object_at(victim.range) : std::nullopt;
    if (!object || !object->range.contains(*pointer.start)) return {};
    auto array = innermost_array(*object, *pointer.start);
    if (!array || array->range.overlaps(written) || array->range.size() <= stride_of(*array)) return {};
    if (pointer.is_text) return array;
    const auto around_victim = innermost_array(*object, written.begin);
    if (array->range.begin != *pointer.start || !is_whole_scalar(victim) ||
        (around_victim && !around_victim->range.contains(array->range)))
        return {};

    // Code may also clear or copy a whole struct, or its tail, starting from an array in it.
    const std::uint64_t stride = stride_of(*array);
    const bool is_whole_struct = array->range.begin == object->range.begin;
    const bool stores_element = !pointer.is_by_routine && write->operation.store &&
                                write->operation.store->range.size() == stride &&
                                (!is_whole_struct || (stride > 1 && named.value != 0));
    const bool cuts_scalar = written.end < victim.range.end;
    if (!stores_element && !cuts_scalar) return {};
    // Any other offset may be that of the member itself.
    return pointer.is_by_routine || pointer.offsets.empty() ||
                   pointers_.history_of(pointer.offsets.front()).is_counter
               ? array
               : std::nullopt;
}

std::string Bounds::overflow_by(const Position& write, Range written, const Derivation& pointer,
                                NamedBytes& named) {
    if (std::string reason = overflow_of_variable(write, written, pointer, named); !reason.empty())
        return reason;
    auto array = member_left(write, written, pointer, named);
    if (!array && !pointer.is_by_routine) array = member_indexed(pointer, named);
    if (!array) return overflow_of_frame(write, written, pointer, named);
    return fmt::format("it leaves {} and overwrites {}{}", with_size(*array),
                       written.size() < named.place.range.size() ? "a part of " : "", named.place.path);
}

std::string Bounds::array_left_by(const Derivation& pointer, NamedBytes& named) {
    const Range bytes = named.place.range;
    const auto made_for = variable_of(pointer, named);
    const auto victim = named.names.variable_at(bytes.begin);
    const bool leaves_variable = begins_array(made_for, pointer.base) && !made_for->range.overlaps(bytes) &&
                                 !(victim && victim->range.end == pointer.base) &&
                                 !pointers_.may_be_rebased(pointer);
    const auto array = leaves_variable ? made_for : member_indexed(pointer, named);
    return array ? with_size(*array) : "";
}

}  // namespace trapline::why
