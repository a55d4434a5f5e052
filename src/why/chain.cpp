#include "why/chain.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>

#include "debuginfo/types/type.hpp"

namespace trapline::why {
namespace {

constexpr std::size_t most_links = 80;
/// How many reruns may go to the ways other than the likeliest, once that has led to an origin, and
/// otherwise.
constexpr std::uint64_t side_runs_with_origin = 40;
constexpr std::uint64_t side_runs_without_origin = 400;
/// How many writes, other than spills, are looked at beyond the origin or off the likeliest path.
constexpr int deepest_side = 3;

std::uint64_t change_by(const Position& write, Range bytes, std::uint64_t value) {
    const auto& store = write->operation.store;
    if (!store || !store->range.contains(bytes) || bytes.end - store->range.begin > write->overwritten.size())
        return ~std::uint64_t{0};
    std::uint64_t old = 0;
    write->overwritten.copy(reinterpret_cast<char*>(&old), bytes.size(), bytes.begin - store->range.begin);
    return difference(old, value, bytes.size());
}

bool is_by_allocator(Program& program, const Step& step) {
    return allocator_call(program, step) && !is_in_routine(program, step);
}

}  // namespace

std::uint64_t difference(std::uint64_t one, std::uint64_t other, std::size_t size) {
    const std::size_t spare = 64 - size * 8;
    return std::min((one - other) << spare, (other - one) << spare) >> spare;
}

std::size_t Chain::add(Link link, std::optional<std::size_t> newer) {
    link.newer = newer;
    on_link_(links_.emplace_back(std::move(link)));
    return links_.size() - 1;
}

/// For a step that is no write on the way: a read, a free, or an instruction that makes a value.
std::size_t Chain::add_step(const Position& at, Range bytes, std::optional<std::size_t> newer,
                            const Judgement& judgement) {
    Link link{
        .at = judgement.earlier.value_or(at), .bytes = bytes, .is_earlier = judgement.earlier.has_value()};
    Hit& hit = link.cause.hit = NamedBytes(timeline_, program_, at, bytes, false).hit;
    if (link.is_earlier) {
        const std::string path = hit.path;
        hit = NamedBytes(timeline_, program_, link.at, {}, false).hit;
        hit.path = path;
        hit.instruction.clear();
    }
    if (judgement.kind != Cause::Kind::origin) hit.access = Access::write;
    if (hit.size == 0) hit.address = bytes.begin, hit.size = bytes.size(), hit.new_value = {};
    if (hit.path.empty()) hit.path = judgement.name;
    hit.block = judgement.block;
    link.cause.reason = judgement.reason;
    return add(std::move(link), newer);
}

void Chain::blame(std::size_t link, Cause::Kind kind, std::string reason) {
    culprit_ = link;
    Cause& cause = links_[link].cause;
    cause.kind = kind;
    cause.blamed = true;
    cause.reason = std::move(reason);
}

/// The likeliest first.
std::vector<Operand> Chain::inputs_of(const Position& at, const arch::Location& written, Use use,
                                      bool& is_computed) {
    if (const auto source = copied_from(at.step(), written)) return {{*source, at, use}};
    const arch::Operation& operation = at->operation;
    const bool moves_pointer = use == Use::pointer && operation.adds;
    std::vector<Operand> inputs;
    for (const auto* list : {&operation.sources, &operation.offsets})
        for (arch::Location each : *list) {
            each.bytes.end = std::min(each.bytes.end, each.bytes.begin + sizeof(Address));
            const bool is_frame =
                each.kind == arch::Location::Kind::general && points_into_frame(at.step(), each.number);
            if (is_frame || each == arch::Location::of_memory(arch::canary_of(at->registers)) ||
                std::ranges::count(inputs, each, &Operand::location) != 0)
                continue;
            const Use as = use != Use::pointer          ? use
                           : !moves_pointer             ? Use::number
                           : list == &operation.offsets ? Use::index
                                                        : use;
            inputs.push_back({each, at, as});
        }
    // To scale an index takes shifts, additions and multiplications by a constant.
    const bool scales_index =
        use == Use::index &&
        (inputs.size() == 1 || (operation.adds && (operation.address || operation.offsets.empty())));
    is_computed |=
        !moves_pointer && !scales_index && !inputs.empty() && written.kind != arch::Location::Kind::flags;
    if (inputs.size() < 2 || (!moves_pointer && !scales_index)) return inputs;

    // A good pointer and a wild offset make a wild pointer too. Of two wild terms, the larger counts.
    const auto value_of = [&](const Operand& each) { return at->value_of(each.location).value_or(0); };
    const auto good = std::ranges::find_if(inputs, [&](const Operand& each) {
        return each.use != Use::number && program_.mapping_at(value_of(each)) != nullptr;
    });
    if (good != inputs.end()) {
        std::rotate(good, good + 1, inputs.end());
        inputs.front().use = Use::index;
    } else if (inputs[1].use == use && value_of(inputs[0]) != 0 &&
               ((moves_pointer && value_of(inputs[1]) == 0) || value_of(inputs[1]) > value_of(inputs[0]))) {
        std::swap(inputs[0], inputs[1]);
    }
    return inputs;
}

void Chain::end_main_path(const Pending& pending, const std::optional<Position>& maker) {
    if (!pending.is_main) return;
    main_has_ended_ = true;
    std::optional<Position>& known = pending.link ? links_[*pending.link].maker : first_maker_;
    if (!known) known = maker;
}

/// Goes from a register to the read of memory that gave it its value.
void Chain::follow_registers(Pending pending) {
    constexpr int most_hops = 64;
    Skipped skipped;
    std::set<Address> updates;
    Operand& operand = pending.operand;
    for (int hops = 0; !operand.location.is_memory(); ++hops) {
        const auto defined = hops < most_hops
                                 ? slicer_.definition(operand.location, operand.position, skipped).at
                                 : std::nullopt;
        if (!defined) {
            // What has been found is the origin only if it has made the value.
            main_has_ended_ |=
                pending.is_main && (pending.depth > 0 || (pending.link && links_[*pending.link].is_computed));
            return;
        }
        const Position& at = *defined;
        bool is_computed = false;
        std::vector<Operand> inputs =
            inputs_of(at, *written_part(at.step(), operand.location), operand.use, is_computed);
        if (operand.use != Use::bookkeeping && allocator_call(program_, at.step()) &&
            operand.location.is_register(arch::result_register())) {
            // Only a corrupted free list makes the allocator return a wild pointer.
            const Address result = at.at(at.index + 1)->registers.general[arch::result_register()];
            if (result == 0 || program_.mapping_at(result) != nullptr) inputs.clear();
            for (Operand& each : inputs) each.use = Use::bookkeeping;
        }
        if (inputs.empty()) return end_main_path(pending, at);
        if (is_computed && pending.is_main) {
            std::optional<Position>& maker = pending.link ? links_[*pending.link].maker : first_maker_;
            if (!maker) maker = at;
            if (pending.link) links_[*pending.link].is_computed = true;
        }
        for (const Operand& other : std::span(inputs).subspan(1))
            open_.push_back({other, pending.link, false, pending.depth});
        const Address instruction = at->operation.instruction.end;
        if (!inputs.front().location.overlaps(operand.location))
            skipped.clear();
        else if (!updates.insert(instruction).second)
            skipped.insert(instruction);
        operand = inputs.front();
    }
    follow_memory(pending);
}

/// The value may be wrong because it was read from the wrong place. With `is_main`, that is the likeliest
/// path.
void Chain::follow_address(const Pending& pending, const Read& read, bool is_main) {
    const std::size_t open_before = open_.size();
    if (read.is_by_step() && !read.at->operation.pops) {
        const arch::MemoryUse& use = *read.at->operation.load;
        const auto is_pointer = [&](int number) {
            return program_.mapping_at(read.at->registers.general[number]) != nullptr;
        };
        const bool base_is_index = use.base && use.index && use.scale == 1 && is_pointer(*use.index);
        for (const auto& number :
             base_is_index ? std::array{use.base, use.index} : std::array{use.index, use.base})
            if (number && !points_into_frame(read.at.step(), *number)) {
                const Use as = read.use == Use::bookkeeping ? read.use
                               : is_pointer(*number)        ? Use::pointer
                                                            : Use::index;
                const Pending next{{arch::Location::of_register(*number), read.at, as},
                                   pending.link,
                                   is_main && open_.size() == open_before,
                                   pending.depth};
                next.is_main ? open_.push_front(next) : open_.push_back(next);
            }
    }
    if (is_main && open_.size() == open_before) end_main_path(pending, {});
}

/// The read is the origin, unless its address turns out to have a cause of its own.
void Chain::follow_wrong_read(Pending pending, const Read& read, const Judgement& judgement) {
    const bool is_main = pending.is_main && pending.depth == 0;
    if (is_main || !wrong_read_) {
        wrong_read_ = pending.link = add_step(read.at, read.bytes, pending.link, judgement);
        if (is_main) main_end_ = wrong_read_;
    }
    if (is_main && !judgement.earlier) return follow_address(pending, read, true);
    end_main_path(pending, {});
}

/// The instructions that the value has just come through, and that have written the same bytes.
Skipped Chain::updates_of(const Pending& pending, Range bytes) const {
    Skipped updates;
    for (auto index = pending.link; index; index = links_[*index].newer) {
        if (links_[*index].bytes == bytes)
            updates.insert(links_[*index].at->operation.instruction.end);
        else if (!links_[*index].is_spill)
            break;
    }
    return updates;
}

/// A word that is worked out from itself, as a counter is, may have been corrupted long before its last
/// write. So the writes that are known to be such updates are passed over, but for one that has moved it far.
Definition Chain::last_write(const Pending& pending, const Read& read) {
    const arch::Location location = arch::Location::of_memory(read.bytes);
    const Skipped updates = updates_of(pending, read.bytes);
    const std::vector<Event> events = writes_to(read.bytes);
    if (updates.empty() || events.size() != 1 || events.front().range != read.bytes)
        return slicer_.definition(location, read.at, updates);

    constexpr std::uint64_t outlier_factor = 64;
    /// An update that is not among so many others is rare enough to be the culprit.
    constexpr std::size_t enough_updates = 2000;
    std::size_t count = 0;
    std::optional<Occurrence> later;
    std::optional<Moment> largest;
    std::array<std::uint64_t, 2> changes{0, links_[*pending.link].change};
    bool has_rare_update = false;
    const Definition found =
        slicer_.memory_definition(read.bytes, read.at, updates, [&](const Occurrence& each) {
            const std::uint64_t change = later ? difference(later->value, each.value, read.bytes.size()) : 0;
            if (change > changes[0]) largest = later->moment;
            changes = {std::max(changes[0], change), std::max(changes[1], std::min(changes[0], change))};
            later = each;
            if (updates.contains(each.moment.registers.ip())) ++repeats_[each.moment.registers.ip()];
            has_rare_update = ++count == enough_updates && !std::ranges::all_of(updates, [&](Address update) {
                return repeats_.contains(update);
            });
            return !has_rare_update;
        });
    main_has_ended_ |= has_rare_update && pending.is_main;
    const auto end =
        largest && changes[0] / outlier_factor > changes[1] ? windows_.ending_at(*largest) : std::nullopt;
    return end && end->index > 0 && written_part(end->at(end->index - 1).step(), location)
               ? Definition{end->at(end->index - 1)}
               : found;
}

void Chain::follow_memory(const Pending& pending) {
    const Read read{pending.operand.position, pending.operand.location.bytes, pending.operand.use};
    const bool is_update = pending.link && links_[*pending.link].bytes == read.bytes;
    const Judgement of_read = is_update ? Judgement{.is_within_bounds = true} : evidence_.of_read(read);
    if (of_read.kind == Cause::Kind::use_after_free)
        return blame(add_step(read.at, read.bytes, pending.link, of_read), of_read.kind, of_read.reason);
    if (of_read.is_sure()) return follow_wrong_read(pending, read, of_read);
    const Definition write = last_write(pending, read);
    if (write.at) return follow_write(pending, read, *write.at, of_read);
    if (!write.is_lost && pending.is_main && pending.depth == 0)
        return follow_unwritten(pending, read, of_read);
    if (!of_read.is_within_bounds) follow_address(pending, read, false);
    main_has_ended_ |= pending.is_main && pending.depth > 0;
}

void Chain::follow_unwritten(const Pending& pending, const Read& read, const Judgement& of_read) {
    const os::Mapping* mapping = program_.mapping_at(read.bytes.begin);
    // A constant is right as it is, so it was the wrong one to read.
    if (mapping != nullptr && (mapping->protection & PROT_WRITE) == 0 && read.is_by_step() &&
        (read.at->operation.load->base || read.at->operation.load->index))
        return follow_address(pending, read, true);
    Judgement judgement = evidence_.of_unset(read, of_read, nullptr, nullptr);
    const bool has_writes = std::ranges::any_of(path(), [](const Link* each) { return !each->is_spill; });
    if (!judgement.is_sure() && !has_writes && read.use != Use::bookkeeping)
        judgement = {Cause::Kind::origin,
                     mapping != nullptr && mapping->inode != 0
                         ? "it reads what the program was loaded with: nothing has written there since"
                         : "it reads memory that nothing has ever written",
                     of_read.name, of_read.block};
    if (judgement.is_sure() && !of_read.is_within_bounds) return follow_wrong_read(pending, read, judgement);
    if (!of_read.is_within_bounds) follow_address(pending, read, false);
    if (judgement.is_sure()) wrong_read_ = add_step(read.at, read.bytes, pending.link, judgement);
    end_main_path(pending, {});
}

/// Is `value`, which the last write has left, the one that was read? If not, the memory has changed in a way
/// that no debug register sees. Throws `Diverged` if instead the reruns differ in what was read.
bool Chain::has_left_value(const Read& read, std::uint64_t value) {
    const auto loaded = read.at->value_of(arch::Location::of_memory(read.bytes));
    if (!loaded || *loaded == value) return true;
    if (NamedBytes(timeline_, program_, read.at, read.bytes, false).value != *loaded) throw Diverged();
    return false;
}

Link Chain::link_of(const Position& write, const Read& read, const NamedBytes& named,
                    const Judgement& of_read, const Judgement& of_write) {
    const arch::Operation& operation = write->operation;
    Link link{.at = write, .cause = {.hit = named.hit}, .bytes = read.bytes};
    Hit& hit = link.cause.hit;
    if (hit.path.empty() ||
        (of_write.kind == Cause::Kind::overflow && !of_write.allocation && !of_write.name.empty()))
        hit.path = of_read.name.empty() ? of_write.name : of_read.name;
    if (const auto place = hit.path.find("a block"); place != std::string::npos && of_read.block &&
                                                     of_write.block &&
                                                     of_read.block->address != of_write.block->address)
        hit.path.replace(place, 1, "another");
    hit.block = of_write.block ? of_write.block : of_read.block;
    hit.freed = of_write.kind == Cause::Kind::write_after_free;
    const bool is_to_frame = operation.store && operation.store->base && !operation.store->index &&
                             points_into_frame(write.step(), *operation.store->base);
    link.is_spill =
        !of_write.is_sure() &&
        (operation.pushes || is_by_allocator(program_, write.step()) ||
         (is_to_frame && (named.place.path.empty() || named.names.is_parameter(read.bytes.begin))));
    link.is_to_pointer = named.place.type && named.place.type->is_pointer();
    link.is_data = hit.kernel || of_write.pointer.is_by_routine;
    link.is_within_bounds = of_write.is_within_bounds;
    link.value = named.value;
    link.change = change_by(write, read.bytes, named.value);
    link.use = read.use;
    if (hit.kernel) link.cause.kind = Cause::Kind::input;
    return link;
}

/// For a write to only some of the bytes that were read. Returns where they all came from, if that is one
/// place.
std::vector<Operand> Chain::follow_part(const Pending& pending, std::size_t link, const Read& read,
                                        const Judgement& of_read, const Judgement& of_write) {
    const Position write = links_[link].at;
    const std::uint64_t value = links_[link].value;
    if (const auto whole = evidence_.copied_in_pieces(write, read, value))
        return {{arch::Location::of_memory(whole->bytes), whole->at, read.use}};
    links_[link].is_source = true;
    const Range written = written_part(write.step(), arch::Location::of_memory(read.bytes))->bytes;
    const std::optional<Address> start = of_write.pointer.start;
    // A string that runs into a pointer, and ends there, leaves the pointer's high bytes.
    if (read.use == Use::pointer && read.bytes.size() == sizeof(Address) && written.end < read.bytes.end &&
        start && *start < read.bytes.begin && of_read.is_within_bounds && pending.is_main &&
        pending.depth == 0 && evidence_.held_pointer(write, read, value))
        blame(link, Cause::Kind::stray_write,
              fmt::format("it begins {} before a pointer, and overwrites only a part of it",
                          count_bytes(read.bytes.begin - *start)));
    // The other bytes may be the wrong ones.
    for (const Range rest : {Range{read.bytes.begin, written.begin}, Range{written.end, read.bytes.end}})
        if (!rest.empty())
            open_.push_back(
                {{arch::Location::of_memory(rest), write, read.use}, link, false, pending.depth + 1});
    return {};
}

void Chain::follow_write(const Pending& pending, const Read& read, const Position& write,
                         const Judgement& of_read) {
    const std::unique_ptr<NamedBytes> bytes = evidence_.name(write, read.bytes);
    NamedBytes& named = *bytes;
    if (updates_of(pending, read.bytes).empty() && !has_left_value(read, named.value)) return;
    const Judgement of_write =
        write->operation.pushes ? Judgement() : evidence_.of_write(write, read, of_read, named);
    if (!of_write.is_sure() && pending.is_main && pending.depth == 0 && read.use != Use::bookkeeping) {
        if (const Judgement unset = evidence_.of_unset(read, of_read, &write, &of_write); unset.is_sure()) {
            wrong_read_ = add_step(read.at, read.bytes, pending.link, unset);
            if (!of_read.is_within_bounds) follow_address(pending, read, false);
            return end_main_path(pending, {});
        }
        // All that an allocator writes for the program is the zeros of `calloc`.
        if (!of_read.is_within_bounds && named.value != 0 && is_by_allocator(program_, write.step()))
            return follow_wrong_read(
                pending, read,
                {Cause::Kind::origin,
                 "it reads the allocator's own data: the memory is free, or lies between two blocks",
                 of_read.name, of_read.block});
    }
    if (!of_read.is_within_bounds) follow_address(pending, read, false);
    const std::size_t index = add(link_of(write, read, named, of_read, of_write), pending.link);
    if (of_write.is_sure()) return blame(index, of_write.kind, of_write.reason);
    if (pending.is_main) main_end_ = index;

    const arch::Location written = *written_part(write.step(), arch::Location::of_memory(read.bytes));
    // What is done to an index before it is stored in a variable is more than scaling.
    const Use use = read.use == Use::index && !links_[index].is_spill ? Use::number : read.use;
    const std::vector<Operand> inputs = written.bytes == read.bytes
                                            ? inputs_of(write, written, use, links_[index].is_computed)
                                            : follow_part(pending, index, read, of_read, of_write);
    if (links_[index].is_computed) links_[index].maker = write;
    const bool is_past_origin =
        pending.depth > 0 || !pending.is_main ||
        (pending.link && links_[*pending.link].is_computed && links_[*pending.link].bytes != read.bytes);
    const int depth = pending.depth + (is_past_origin && !links_[index].is_spill ? 1 : 0);
    if (inputs.empty() || depth >= deepest_side) return end_main_path({{}, index, pending.is_main}, {});
    for (const Operand& other : std::span(inputs).subspan(1)) open_.push_back({other, index, false, depth});
    // All that the allocator has compared is equally suspect.
    const bool is_next = pending.is_main && read.use != Use::bookkeeping;
    open_.insert(is_next ? open_.begin() : open_.end(), {inputs.front(), index, pending.is_main, depth});
}

void Chain::follow(const StartingPoint& start) {
    if (start.judgement)
        return blame(add_step(*start.at, start.bytes, {}, *start.judgement), start.judgement->kind,
                     start.judgement->reason);
    if (start.operands.empty() && start.at)
        return blame(add_step(*start.at, {}, {}, {Cause::Kind::origin}), Cause::Kind::origin,
                     start.why_no_operands);
    for (const Operand& operand : start.operands)
        open_.push_back({operand, {}, &operand == &start.operands.front()});
    for (std::uint64_t side_runs = 0; !open_.empty() && !culprit_ && links_.size() < most_links;) {
        const Pending pending = std::move(open_.front());
        open_.pop_front();
        const bool has_origin = main_has_ended_ && pending.operand.use != Use::bookkeeping;
        if (!pending.is_main && side_runs > (has_origin ? side_runs_with_origin : side_runs_without_origin))
            continue;
        const std::uint64_t runs_before = timeline_.runs();
        const Position& position = pending.operand.position;
        if (!seen_.emplace(position.window.get(), position.index, pending.operand.location).second &&
            !pending.is_main)
            continue;
        kept_.push_back(position.window);
        try {
            follow_registers(pending);
        } catch (const TooFrequent&) {
            // This way ends here.
        }
        if (!pending.is_main) side_runs += timeline_.runs() - runs_before;
    }
}

std::vector<const Link*> Chain::path() const {
    std::vector<const Link*> links;
    for (auto index = culprit_ ? culprit_ : main_end_; index; index = links_[*index].newer)
        links.insert(links.begin(), &links_[*index]);
    return links;
}

}  // namespace trapline::why
