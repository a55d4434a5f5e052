#include "why/evidence.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "os/proc.hpp"

namespace trapline::why {
namespace {

bool classify(Judgement& judgement, Cause::Kind kind, std::string reason) {
    judgement.kind = kind;
    judgement.reason = std::move(reason);
    return true;
}

}  // namespace

Stack Evidence::stack_of(const std::vector<debuginfo::RawFrame>& frames) {
    return program_.stacks.name(program_.space, frames);
}

Judgement Evidence::locate(const Position& position, Range bytes, bool is_write) {
    Judgement judgement{.pointer = pointers_.of_access(position, bytes, is_write)};
    const Derivation& pointer = judgement.pointer;
    if (pointer.root == Derivation::Root::mapping && bytes.begin >= pointer.base) {
        judgement.name = fmt::format("offset {} of a mapping", bytes.begin - pointer.base);
        if (program_.mapping_at(bytes.begin) == nullptr)
            judgement.free = blocks_.unmapping_of(pointer, bytes.begin, position);
    }
    if (pointer.root != Derivation::Root::heap) return judgement;
    Allocation block = blocks_.allocation_of(pointer);
    const auto free = blocks_.free_of(block, position);
    // Of a pool's block only the start is known.
    const Range extent{block.address, block.address + block.size.value_or(os::page_size())};
    const bool is_inside = is_write ? extent.contains(bytes) : extent.overlaps(bytes);
    // A routine that has begun in the block has run out of it, however its argument was worked out.
    const bool began_inside = block.size && pointer.is_by_routine && extent.contains(*pointer.start);
    if ((!is_inside || !block.size) && !began_inside && pointers_.may_be_rebased(pointer) &&
        !(is_write && block.size && bytes.begin >= extent.end &&
          bounds_.is_continued_from(position, extent.end)))
        return judgement;
    judgement.is_within_bounds = is_inside;
    if (is_inside || block.size) judgement.free = free;
    judgement.name = describe_in_block(bytes.begin, block.address, block.size);
    judgement.block = {
        .number = 1, .address = block.address, .size = block.size, .allocated_at = stack_of(block.frames)};
    if (judgement.free) judgement.block->freed_at = stack_of(frames_from_allocator(program_, free->step()));
    judgement.allocation = std::move(block);
    return judgement;
}

void Evidence::judge_returned_local(const Read& read, Judgement& judgement) {
    constexpr std::uint64_t deepest_stack = 1 << 20;
    const Derivation& pointer = judgement.pointer;
    const auto then = owner_of(pointer.made_at->step(), pointer.base);
    const auto now = owner_of(read.at.step(), pointer.base);
    const bool is_same_thread = pointer.made_at->window->begin.thread == read.at.window->begin.thread;
    if (!then || !is_same_thread ||
        (now ? now->call->cfa == then->call->cfa : read.at->registers.sp() - pointer.base > deepest_stack))
        return;
    judgement.earlier = pointer.made_at;
    classify(
        judgement, Cause::Kind::origin,
        fmt::format("the address of a local is taken here, and {} reads the local after {} has returned",
                    describe_code(program_, read.at->ip(), true), describe_code(program_, then->pc, false)));
}

Judgement Evidence::of_read(const Read& read) {
    const Step& step = read.at.step();
    if (!read.is_by_step() || allocator_call(program_, step)) return {};
    // A variable of the function's own, or a global by its name.
    if (const auto& use = *step.operation.load;
        !use.index && (!use.base || use.is_thread_local || points_into_frame(step, *use.base)))
        return {.is_within_bounds = true};

    Judgement judgement = locate(read.at, read.bytes, false);
    const Derivation& pointer = judgement.pointer;
    const auto& block = judgement.allocation;
    judgement.is_within_bounds |=
        pointer.root == Derivation::Root::stack || pointer.root == Derivation::Root::global;
    if (judgement.free) {
        judgement.earlier = judgement.free;
        classify(
            judgement, Cause::Kind::use_after_free,
            fmt::format(
                "the memory is freed here, and {} later reads {}, through a pointer from before the free",
                describe_code(program_, step.ip(), true), judgement.name));
    } else if (block && block->size && !block->usable().overlaps(read.bytes)) {
        classify(judgement, Cause::Kind::origin,
                 "it reads " + judgement.name + ", which the pointer was made for");
    } else if (pointer.root == Derivation::Root::stack) {
        judge_returned_local(read, judgement);
    }
    if (judgement.is_sure() || pointer.offsets.empty() || pointer.is_by_routine) return judgement;
    NamedBytes named(timeline_, program_, read.at, read.bytes, false, pointer.globals);
    if (const std::string array = bounds_.array_left_by(pointer, named); !array.empty()) {
        judgement.is_within_bounds = false;
        classify(judgement, Cause::Kind::origin, "its index leads it out of " + array);
    }
    return judgement;
}

/// A return address, a saved register and a canary are written once, as their call begins.
bool Evidence::judge_control_data(const Position& write, const Read& read, Judgement& judgement) {
    const auto owner = owner_of(write.step(), read.bytes.begin);
    // The unwinder of exceptions puts the registers of a handler in place of those that it has saved.
    if (!owner || write->operation.pushes || program_.symbol_at(owner->pc).starts_with("_Unwind_"))
        return false;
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

void Evidence::judge_block(const Read& read, const Judgement& of_the_read, Range written,
                           Judgement& judgement) {
    const auto& block = judgement.allocation;
    if (judgement.free) {
        classify(judgement, Cause::Kind::write_after_free,
                 "it writes " + judgement.name + ", which has been freed");
        return;
    }
    if (!block || !block->size || judgement.is_within_bounds) return;
    const bool hits_another =
        read.use == Use::bookkeeping || (of_the_read.allocation && of_the_read.is_within_bounds &&
                                         of_the_read.allocation->address != block->address);
    if (block->usable().contains(written) && !hits_another) return;
    const Address outside = written.begin < block->address
                                ? written.begin
                                : std::max(written.begin, block->address + *block->size);
    classify(judgement, Cause::Kind::overflow,
             fmt::format("it writes {}{}", describe_in_block(outside, block->address, block->size),
                         read.use == Use::bookkeeping ? ", where the allocator keeps its own data" : ""));
}

std::unique_ptr<NamedBytes> Evidence::name(const Position& write, Range bytes) {
    auto named = std::make_unique<NamedBytes>(timeline_, program_, write, bytes, true);
    if (!named->place.path.empty() || write->operation.pushes || allocator_call(program_, write.step()))
        return named;
    const Range written = written_part(write.step(), arch::Location::of_memory(bytes))->bytes;
    const GlobalPointers globals = pointers_.of_access(write, written, true).globals;
    return globals.empty() ? std::move(named)
                           : std::make_unique<NamedBytes>(timeline_, program_, write, bytes, true, globals);
}

Judgement Evidence::of_write(const Position& write, const Read& read, const Judgement& of_the_read,
                             NamedBytes& named) {
    if (allocator_call(program_, write.step())) return {};
    const Range written = written_part(write.step(), arch::Location::of_memory(read.bytes))->bytes;
    if (Judgement control; judge_control_data(write, read, control)) return control;
    Judgement judgement = locate(write, written, true);
    judge_block(read, of_the_read, written, judgement);
    if (judgement.is_sure()) return judgement;
    if (std::string reason = bounds_.overflow_by(write, written, judgement.pointer, named); !reason.empty())
        classify(judgement, Cause::Kind::overflow, std::move(reason));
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

Judgement Evidence::of_unset(const Read& read, const Judgement& of_the_read, const Position* write,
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
            return {Cause::Kind::origin,
                    fmt::format("it reads a local of {} that nothing has written since that call began",
                                describe_code(program_, owner->pc, false))};
    }
    const auto& block = of_the_read.allocation;
    if (!block || !of_the_read.is_within_bounds) return {};
    const bool is_same_block = of_the_write != nullptr && of_the_write->allocation &&
                               of_the_write->allocation->at->registers == block->at->registers;
    if (is_same_block || !blocks_.is_unwritten(*block, read.bytes, read.at)) return {};
    return {.kind = Cause::Kind::origin,
            .reason =
                fmt::format("the block is allocated here, and {} reads {} before anything has written there",
                            describe_code(program_, read.at->ip(), true), of_the_read.name),
            .name = of_the_read.name,
            .earlier = block->at};
}

Judgement Evidence::of_free(const Position& call, bool is_known_twice) {
    const Address given = *call->value_of(argument_location(0));
    Judgement judgement{.pointer = pointers_.of_value(call, argument_location(0))};
    if (judgement.pointer.root == Derivation::Root::heap) {
        Allocation& block = judgement.allocation.emplace(blocks_.allocation_of(judgement.pointer));
        judgement.block = {.number = 1,
                           .address = block.address,
                           .size = block.size,
                           .allocated_at = stack_of(block.frames)};
        judgement.is_within_bounds = block.address == given;
        if (judgement.is_within_bounds) judgement.free = blocks_.free_of(block, call);
    }
    if (!judgement.free && is_known_twice) judgement.free = blocks_.last_free(given, call);
    if (!judgement.free) return judgement;
    judgement.earlier = judgement.free;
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

std::optional<Read> Evidence::copied_in_pieces(const Position& write, const Read& read, std::uint64_t value) {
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
    timeline_.visit(at.moment())
        .process()
        .memory.read_some(begin, std::as_writable_bytes(std::span(&whole, 1)).first(read.bytes.size()));
    return whole == value ? std::optional(Read{at, {begin, begin + read.bytes.size()}, read.use})
                          : std::nullopt;
}

}  // namespace trapline::why
