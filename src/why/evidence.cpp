#include "why/evidence.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "debuginfo/types/type.hpp"

namespace trapline::why {
namespace {

using TypeKind = debuginfo::Type::Kind;

bool is_array(const expr::Place& place) {
    return place.type && place.type->kind == TypeKind::array;
}

bool classify(Judgement& judgement, Cause::Kind kind, std::string reason) {
    judgement.kind = kind;
    judgement.reason = std::move(reason);
    return true;
}

std::string with_size(const expr::Place& place) {
    return fmt::format("{} ({})", place.path, count_bytes(place.range.size()));
}

/// The innermost array within `object` that holds `address`. Nothing is sure of a union.
std::optional<expr::Place> array_holding(expr::Place object, Address address) {
    std::optional<expr::Place> array;
    while (object.type && (is_array(object) || object.type->kind == TypeKind::record)) {
        std::vector<expr::Place> parts;
        if (is_array(object)) {
            array = object;
            const std::uint64_t stride = std::max<std::uint64_t>(object.type->element->size, 1);
            const Address begin = address - (address - object.range.begin) % stride;
            if (object.range.size() > stride) parts = {expr::part_of(object, {begin, begin + stride})};
        } else {
            parts = expr::children_of(object, SIZE_MAX);
        }
        std::erase_if(parts, [&](const expr::Place& each) { return !each.range.contains(address); });
        if (parts.size() > 1) return {};
        if (parts.empty() || parts.front().type == object.type) break;
        object = parts.front();
    }
    return array;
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
        const Step& step = write.at(index).step();
        if (step.operation.flow != arch::Operation::Flow::next || line_of(step) != line) break;
        if (const auto& store = step.operation.store; store && store->range.contains(start - 1))
            start = store->range.begin;
    }
    return start;
}

}  // namespace

Stack Evidence::stack_of(const std::vector<debuginfo::RawFrame>& frames) {
    return program_.stacks.name(program_.space, frames);
}

Judgement Evidence::locate(const Position& position, Range bytes, bool is_write) {
    Judgement judgement{.pointer = pointers_.of_access(position, bytes, is_write)};
    if (judgement.pointer.root != Derivation::Root::heap) return judgement;
    const Allocation& block = judgement.allocation.emplace(blocks_.allocation_of(judgement.pointer));
    judgement.block = {
        .number = 1, .address = block.address, .size = block.size, .allocated_at = stack_of(block.frames)};
    judgement.name = describe_in_block(bytes.begin, block.address, block.size);
    // Of a pool's block only the start is known.
    const Range extent{
        block.address,
        block.address + block.size.value_or(judgement.pointer.may_be_rebased ? 0 : os::page_size())};
    judgement.is_within_bounds = is_write ? extent.contains(bytes) : extent.overlaps(bytes);
    if (judgement.is_within_bounds) judgement.free = blocks_.free_of(block, position);
    if (judgement.free)
        judgement.block->freed_at = stack_of(frames_from_allocator(program_, judgement.free->step()));
    return judgement;
}

Judgement Evidence::of_read(const Read& read) {
    const Step& step = read.at.step();
    // A variable of the function's own, or a global by its name.
    if (!read.is_by_step() || allocator_call(program_, step)) return {};
    if (const auto& use = *step.operation.load;
        !use.index && (!use.base || points_into_frame(step, *use.base)))
        return {.is_within_bounds = true};

    Judgement judgement = locate(read.at, read.bytes, false);
    const Derivation& pointer = judgement.pointer;
    const std::string reader = describe_code(program_, step.ip(), true);
    if (judgement.free) {
        classify(judgement, Cause::Kind::use_after_free,
                 fmt::format(
                     "the block is freed here, and {} later reads {}, through a pointer from before the free",
                     reader, judgement.name));
    } else if (judgement.allocation && judgement.allocation->size && !judgement.is_within_bounds &&
               !pointer.may_be_rebased) {
        classify(judgement, Cause::Kind::origin,
                 "it reads " + judgement.name + ", which the pointer was made for");
    } else if (pointer.root == Derivation::Root::stack) {
        const auto then = owner_of(pointer.made_at->step(), pointer.base);
        const auto now = owner_of(step, pointer.base);
        const bool is_same_thread = pointer.made_at->window->begin.thread == read.at.window->begin.thread;
        judgement.is_within_bounds = true;
        if (then && is_same_thread &&
            (now ? now->call->cfa != then->call->cfa
                 : pointer.base < step.registers.sp() && step.registers.sp() - pointer.base < (1U << 20)))
            classify(judgement, Cause::Kind::origin,
                     fmt::format("it reads a local of {}, which has returned",
                                 describe_code(program_, then->pc, false)));
    }
    judgement.is_within_bounds |= pointer.root == Derivation::Root::global;
    return judgement;
}

/// A return address, a saved register and a canary are written once, as their call begins.
bool Evidence::judge_control_data(const Position& write, const Read& read, Judgement& judgement) {
    const auto owner = owner_of(write.step(), read.bytes.begin);
    if (!owner || write->operation.pushes) return false;
    const std::uint64_t depth = owner->call->cfa - read.bytes.begin;
    const bool is_readers = program_.entry_of(owner->pc) == program_.entry_of(read.at->ip());
    constexpr std::uint64_t deepest_saved_register = 7 * sizeof(Address);
    const char* what = nullptr;
    if (depth <= sizeof(Address) && (read.at->operation.pops || !read.is_by_step()) &&
        read.use == Use::pointer)
        what = "the return address";
    else if (read.at->operation.pops && is_readers && depth <= deepest_saved_register)
        what = "a saved register";
    else if (read.use == Use::canary && is_readers)
        what = "the stack canary";
    if (what == nullptr) return false;
    judgement.name = fmt::format("{} of {}", what, describe_code(program_, owner->pc, false));
    return classify(judgement, Cause::Kind::overflow, "it overwrites " + judgement.name);
}

/// Has the same instruction, in the same frame, also been the last to write that byte?
bool Evidence::is_continued_from(const Position& write, Address byte) {
    const auto earlier = slicer_.definition(arch::Location::of_memory({byte, byte + 1}), write).at;
    return earlier && (*earlier)->call->cfa == write->call->cfa &&
           program_.entry_of((*earlier)->ip()) == program_.entry_of(write->ip());
}

bool Evidence::judge_block(const Position& write, const Read& read, Range written, Judgement& judgement) {
    if (judgement.free)
        return classify(judgement, Cause::Kind::write_after_free,
                        "it writes " + judgement.name + ", which has been freed");
    if (!judgement.allocation || !judgement.allocation->size || judgement.is_within_bounds) return false;
    const Range block{judgement.allocation->address,
                      judgement.allocation->address + *judgement.allocation->size};
    // A program may use what `malloc_usable_size` allows, and the allocator then leaves that alone.
    const Address usable_end = block.begin + std::max<std::uint64_t>((block.size() + 7) / 16 * 16 + 8, 24);
    if (Range{block.begin, usable_end}.contains(written) && read.use != Use::bookkeeping) return false;
    const bool began_inside = judgement.pointer.is_by_routine && block.contains(*judgement.pointer.start);
    if (judgement.pointer.may_be_rebased && !began_inside && read.use != Use::bookkeeping &&
        (written.begin < block.begin || !is_continued_from(write, usable_end)))
        return false;
    const Address outside = written.begin < block.begin ? written.begin : std::max(written.begin, block.end);
    return classify(
        judgement, Cause::Kind::overflow,
        fmt::format("it writes {}{}", describe_in_block(outside, block.begin, block.size()),
                    read.use == Use::bookkeeping ? ", where the allocator keeps its own data" : ""));
}

bool Evidence::judge_variable(const Position& write, Range written, NamedBytes& named, Judgement& judgement) {
    const Derivation& pointer = judgement.pointer;
    const auto victim = named.names.variable_at(written.begin);
    if (!victim) return false;
    const auto runs_from = [&](Address start) {
        const auto source = named.names.variable_at(start);
        return classify(
            judgement, Cause::Kind::overflow,
            source
                ? fmt::format("it leaves {} and overwrites {}", with_size(*source), victim->path)
                : fmt::format("it begins {} {} {}, and overwrites it",
                              count_bytes(std::min(victim->range.begin - start, start - victim->range.begin)),
                              start < victim->range.begin ? "before" : "after", victim->path));
    };
    const bool is_static =
        pointer.root == Derivation::Root::stack || pointer.root == Derivation::Root::global;
    const auto made_for = is_static ? named.names.variable_at(pointer.base) : std::nullopt;
    const bool is_for_another_array =
        made_for && made_for->range != victim->range && made_for->range.begin == pointer.base &&
        (is_array(*made_for) || (!made_for->type && made_for->range.size() > 16));
    if (pointer.is_by_routine) {
        // Start-up code clears or copies whole sections, and a collector whole stacks.
        const bool is_plain = made_for || owner_of(write.step(), *pointer.start).has_value();
        if (is_for_another_array) return runs_from(pointer.base);
        return *pointer.start < victim->range.begin && is_plain && runs_from(*pointer.start);
    }
    if (pointer.start && is_static && !victim->range.contains(pointer.base)) {
        // An optimiser may begin a little before an array or at its end, but never indexes into a scalar.
        if (is_for_another_array && pointer.base != victim->range.end) return runs_from(pointer.base);
        if (victim->type && victim->type->is_scalar() && !victim->range.contains(*pointer.start) &&
            pointer.base != victim->range.end)
            return runs_from(*pointer.start);
    }
    if (!write->operation.store) return false;
    const Address start = start_of_line(program_, write);
    const auto first = start < victim->range.begin ? named.names.variable_at(start) : std::nullopt;
    // An optimiser merges the stores that clear neighbours, but does not leave a copy's end within another
    // variable.
    return first && is_array(*first) && first->range.begin == start && named.value != 0 && victim->type &&
           victim->type->is_pointer() && runs_from(start);
}

bool Evidence::judge_member(const Position& write, const Read& read, Range written, NamedBytes& named,
                            Judgement& judgement) {
    const Derivation& pointer = judgement.pointer;
    if (!pointer.start) return false;
    const bool ends_inside = written.end < read.bytes.end;
    const auto object = named.names.object_at(read.bytes);
    const auto array = object && object->range.contains(*pointer.start)
                           ? array_holding(*object, *pointer.start)
                           : std::nullopt;
    const expr::Place& victim = named.place;
    if (!array || array->range.begin != *pointer.start || array->range.overlaps(read.bytes) ||
        array->range.size() <= array->type->element->size || !victim.type || !victim.type->is_scalar() ||
        victim.bit_size != 0)
        return false;
    const auto around_victim = array_holding(*object, read.bytes.begin);
    if (around_victim && !around_victim->range.contains(array->range)) return false;

    // Code may also clear or copy a whole struct, or its tail, starting from an array in it.
    const std::uint64_t element = array->type->element->size;
    const bool is_whole_struct = array->range.begin == object->range.begin;
    const std::string routine = program_.symbol_at(write->ip());
    const bool writes_text =
        pointer.is_by_routine && (routine.find("str") != routine.npos ||
                                  routine.find("stp") != routine.npos || routine.find("wcs") != routine.npos);
    const bool stores_element = !pointer.is_by_routine && write->operation.store &&
                                write->operation.store->range.size() == element &&
                                (!is_whole_struct || (element > 1 && named.value != 0));
    const bool cuts_scalar = ends_inside && victim.range == read.bytes;
    return (writes_text || stores_element || cuts_scalar) &&
           classify(judgement, Cause::Kind::overflow,
                    fmt::format("it leaves {} and overwrites {}{}", with_size(*array),
                                written.size() < victim.range.size() ? "a part of " : "", victim.path));
}

Judgement Evidence::of_write(const Position& write, const Read& read, NamedBytes& named) {
    if (allocator_call(program_, write.step())) return {};
    const Range written = written_part(write.step(), arch::Location::of_memory(read.bytes))->bytes;
    if (Judgement control; judge_control_data(write, read, control)) return control;
    Judgement judgement = locate(write, written, true);
    if (judge_block(write, read, written, judgement) || judge_variable(write, written, named, judgement))
        return judgement;
    judge_member(write, read, written, named, judgement);
    return judgement;
}

Judgement Evidence::of_faulting_write(const Position& write, Address fault) {
    Judgement judgement = locate(write, {fault, fault + 1}, true);
    const Derivation& pointer = judgement.pointer;
    if (judgement.free) {
        classify(judgement, Cause::Kind::write_after_free,
                 "it writes " + judgement.name + ", which has been freed");
        return judgement;
    }
    // Only a run that has come all the way from its object stops at the first bytes that cannot be written.
    constexpr std::uint64_t longest_stride = 256;
    const os::Mapping* last = program_.mapping_at(fault - longest_stride);
    const bool has_begun =
        pointer.start && (pointer.is_by_routine || pointer.root != Derivation::Root::unknown);
    if (has_begun && last != nullptr && last != program_.mapping_at(fault) &&
        *pointer.start < last->range.end &&
        (program_.mapping_at(*pointer.start) == last || program_.space.module_at(*pointer.start)) &&
        !judgement.is_within_bounds)
        classify(judgement, Cause::Kind::overflow,
                 judgement.allocation ? "it runs on to the end of the memory, " + judgement.name
                                      : fmt::format("it runs on from {:#x} for {}, to the end of the memory",
                                                    *pointer.start, count_bytes(fault - *pointer.start)));
    return judgement;
}

std::string Evidence::uninitialised(const Read& read, const Judgement& of_the_read, const Position* write,
                                    const Judgement* of_the_write) {
    if (const auto owner = owner_of(read.at.step(), read.bytes.begin);
        owner && read.is_by_step() && !read.at->operation.pops) {
        const auto then = write != nullptr ? owner_of(write->step(), read.bytes.begin) : std::nullopt;
        const bool is_same_thread =
            write == nullptr || write->window->begin.thread == read.at.window->begin.thread;
        const bool was_another =
            then ? then->call->cfa != owner->call->cfa ||
                       program_.symbol_at(then->pc).substr(0, program_.symbol_at(then->pc).find('.')) !=
                           program_.symbol_at(owner->pc).substr(0, program_.symbol_at(owner->pc).find('.'))
                 : write == nullptr;
        if (was_another && is_same_thread)
            return fmt::format("it reads a local of {} that nothing has written since that call began",
                               describe_code(program_, owner->pc, false));
    }
    const auto& block = of_the_read.allocation;
    if (!block || !of_the_read.is_within_bounds) return {};
    const bool is_same_block = of_the_write != nullptr && of_the_write->allocation &&
                               of_the_write->allocation->at->registers == block->at->registers;
    if (is_same_block || !blocks_.is_unwritten(*block, read.bytes, read.at)) return {};
    return "it reads " + of_the_read.name + ", which nothing has written since the block was allocated";
}

Judgement Evidence::of_free(const Position& call, bool is_known_twice) {
    const Address given = *call->value_of(argument_location(0));
    Judgement judgement{.pointer = pointers_.of_value(call, argument_location(0))};
    if (judgement.pointer.root == Derivation::Root::heap) {
        const Allocation& block = judgement.allocation.emplace(blocks_.allocation_of(judgement.pointer));
        judgement.block = {.number = 1,
                           .address = block.address,
                           .size = block.size,
                           .allocated_at = stack_of(block.frames)};
        judgement.is_within_bounds = block.address == given;
        if (judgement.is_within_bounds) judgement.free = blocks_.free_of(block, call);
    }
    if (!judgement.free && is_known_twice) judgement.free = blocks_.last_free(given, call);
    if (!judgement.free) return judgement;
    judgement.name = judgement.block && judgement.block->size
                         ? "a block of " + count_bytes(*judgement.block->size)
                         : "a block";
    classify(judgement, Cause::Kind::double_free, judgement.name + " is freed here, and later freed again");
    if (!judgement.block) judgement.block = {.number = 1, .address = given};
    judgement.block->freed_at = stack_of(frames_from_allocator(program_, judgement.free->step()));
    return judgement;
}

bool Evidence::held_pointer(const Position& write, const Read& read, std::uint64_t value) {
    const auto last =
        slicer_.definition(arch::Location::of_memory({read.bytes.end - 1, read.bytes.end}), write);
    if (!last.at)
        return !last.is_lost && program_.space.module_at(read.bytes.begin).has_value() && value >> 40 != 0;
    const auto& store = (*last.at)->operation.store;
    const auto source = copied_from(last.at->step(), arch::Location::of_memory(read.bytes));
    const auto stored = source ? (*last.at)->value_of(*source) : std::nullopt;
    return store && store->range == read.bytes && stored && program_.mapping_at(*stored) != nullptr;
}

std::optional<Read> Evidence::copied_in_pieces(const Position& write, const Read& read, std::uint64_t value,
                                               Timeline& timeline) {
    const arch::Location written = *written_part(write.step(), arch::Location::of_memory(read.bytes));
    std::optional<arch::Location> source = copied_from(write.step(), written);
    Position at = write;
    for (int hops = 0; source && !source->is_memory() && hops < 4; ++hops) {
        const auto defined = slicer_.definition(*source, at).at;
        if (!defined) return {};
        at = *defined;
        source = copied_from(at.step(), *source);
    }
    if (!source || !source->is_memory()) return {};
    const Address begin = source->bytes.begin - (written.bytes.begin - read.bytes.begin);
    std::uint64_t whole = 0;
    timeline.visit(at.moment())
        .process()
        .memory.read_some(begin, std::as_writable_bytes(std::span(&whole, 1)).first(read.bytes.size()));
    return whole == value ? std::optional(Read{at, {begin, begin + read.bytes.size()}, read.use})
                          : std::nullopt;
}

}  // namespace trapline::why
