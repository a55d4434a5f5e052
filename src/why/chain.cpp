#include "why/chain.hpp"

#include <fmt/format.h>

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

std::uint64_t difference(std::uint64_t one, std::uint64_t other, std::size_t size) {
    const std::size_t spare = 64 - size * 8;
    return std::min((one - other) << spare, (other - one) << spare) >> spare;
}

std::uint64_t change_by(const Position& write, Range bytes, std::uint64_t value) {
    const auto& store = write->operation.store;
    if (!store || !store->range.contains(bytes) || bytes.end - store->range.begin > write->overwritten.size())
        return ~std::uint64_t{0};
    std::uint64_t old = 0;
    write->overwritten.copy(reinterpret_cast<char*>(&old), bytes.size(), bytes.begin - store->range.begin);
    return difference(old, value, bytes.size());
}

}  // namespace

std::size_t Chain::add(Link link) {
    on_link_(links_.emplace_back(std::move(link)));
    return links_.size() - 1;
}

/// For a step that is no write on the way: a read, a free, or an instruction that makes a value.
std::size_t Chain::add_step(const Position& at, Range bytes, std::optional<std::size_t> newer,
                            const Judgement& judgement) {
    Link link{
        .at = judgement.kind == Cause::Kind::use_after_free || judgement.kind == Cause::Kind::double_free
                  ? *judgement.free
                  : at,
        .newer = newer,
        .bytes = bytes};
    Hit& hit = link.cause.hit = NamedBytes(timeline_, program_, at, bytes, false).hit;
    if (link.at.window != at.window) {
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
    return add(std::move(link));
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
    std::vector<Operand> inputs;
    for (const auto* list : {&operation.sources, &operation.offsets})
        for (arch::Location each : *list) {
            each.bytes.end = std::min(each.bytes.end, each.bytes.begin + sizeof(Address));
            const bool is_frame =
                each.kind == arch::Location::Kind::general && points_into_frame(at.step(), each.number);
            if (!is_frame && each != arch::Location::of_memory(arch::canary_of(at->registers)))
                inputs.push_back({each, at,
                                  use == Use::pointer && (list == &operation.offsets || !operation.adds)
                                      ? Use::number
                                      : use});
        }
    if (use != Use::pointer || !operation.adds || inputs.empty()) {
        is_computed |= !inputs.empty() && written.kind != arch::Location::Kind::flags;
        return inputs;
    }
    // A good pointer and a wild offset make a wild pointer too. Of two wild terms, the larger counts.
    const auto value_of = [&](const Operand& each) { return at->value_of(each.location).value_or(0); };
    const auto is_good = [&](const Operand& each) {
        return each.use == Use::pointer && program_.mapping_at(value_of(each)) != nullptr;
    };
    const auto good = std::ranges::find_if(inputs, is_good);
    if (good != inputs.end() && inputs.size() > 1) {
        std::rotate(good, good + 1, inputs.end());
        inputs.front().use = Use::number;
    } else if (inputs.size() > 1 && inputs[1].use == Use::pointer && value_of(inputs[0]) != 0 &&
               (value_of(inputs[1]) == 0 || value_of(inputs[1]) > value_of(inputs[0]))) {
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

/// The value may be wrong because it was read from the wrong place.
void Chain::follow_address(const Pending& pending, const Read& read) {
    if (!read.is_by_step() || read.at->operation.pops) return;
    const arch::MemoryUse& use = *read.at->operation.load;
    for (const auto& number : {use.base, use.index})
        if (number && !points_into_frame(read.at.step(), *number))
            open_.push_back({{arch::Location::of_register(*number), read.at,
                              read.use == Use::bookkeeping ? read.use
                              : number == use.base         ? Use::pointer
                                                           : Use::number},
                             pending.link,
                             false,
                             pending.depth});
}

/// A word that is worked out from itself, as a counter is, may have been corrupted long before its last
/// write. So the writes that are known to be such updates are passed over, but for one that has moved it far.
std::optional<Position> Chain::last_write(const Pending& pending, const Read& read, bool& is_lost) {
    Skipped updates;
    for (auto index = pending.link; index; index = links_[*index].newer) {
        if (links_[*index].bytes == read.bytes)
            updates.insert(links_[*index].at->operation.instruction.end);
        else if (!links_[*index].is_spill)
            break;
    }
    const Definition found = slicer_.definition(arch::Location::of_memory(read.bytes), read.at, updates);
    is_lost = found.is_lost;
    const std::vector<Event> events = writes_to(read.bytes);
    if (updates.empty() || is_lost || events.size() != 1 || events.front().range != read.bytes ||
        (found.at && found.at->window == read.at.window))
        return found.at;

    constexpr std::uint64_t outlier_factor = 64;
    std::optional<Occurrence> later;
    std::optional<Moment> largest;
    std::array<std::uint64_t, 2> changes{0, links_[*pending.link].change};
    timeline_.last_before(events, read.at.window->begin, [&](const Occurrence& each) {
        const std::uint64_t change = later ? difference(later->value, each.value, read.bytes.size()) : 0;
        if (change > changes[0]) largest = later->moment;
        changes = {std::max(changes[0], change), std::max(changes[1], std::min(changes[0], change))};
        later = each;
        return !updates.contains(each.moment.registers.ip());
    });
    const auto end =
        largest && changes[0] / outlier_factor > changes[1] ? windows_.ending_at(*largest) : std::nullopt;
    return end && end->index > 0 &&
                   written_part(end->at(end->index - 1).step(), arch::Location::of_memory(read.bytes))
               ? end->at(end->index - 1)
               : found.at;
}

void Chain::follow_memory(const Pending& pending) {
    const Read read{pending.operand.position, pending.operand.location.bytes, pending.operand.use};
    const bool is_update = pending.link && links_[*pending.link].bytes == read.bytes;
    const Judgement of_read = is_update ? Judgement{.is_within_bounds = true} : evidence_.of_read(read);
    if (of_read.kind == Cause::Kind::use_after_free)
        return blame(add_step(read.at, read.bytes, pending.link, of_read), of_read.kind, of_read.reason);
    if (!of_read.is_within_bounds) follow_address(pending, read);
    if (of_read.is_sure()) {
        if (!wrong_read_) wrong_read_ = add_step(read.at, read.bytes, pending.link, of_read);
        return end_main_path(pending, {});
    }
    bool is_lost = false;
    if (const auto write = last_write(pending, read, is_lost))
        return follow_write(pending, read, *write, of_read);
    if (is_lost || !pending.is_main) {
        main_has_ended_ |= pending.is_main && pending.depth > 0;
        return;
    }
    // Constants, and what a file holds, are there from the start.
    const os::Mapping* mapping = program_.mapping_at(read.bytes.begin);
    std::string reason = evidence_.uninitialised(read, of_read, nullptr, nullptr);
    const bool has_writes = std::ranges::any_of(path(), [](const Link* each) { return !each->is_spill; });
    if (reason.empty() && !has_writes && read.use != Use::bookkeeping)
        reason = mapping != nullptr && mapping->inode != 0
                     ? "it reads what the program was loaded with: nothing has written there since"
                     : "it reads memory that nothing has ever written";
    if (!reason.empty() && !wrong_read_ && pending.depth == 0)
        wrong_read_ = add_step(read.at, read.bytes, pending.link,
                               {Cause::Kind::origin, reason, of_read.name, of_read.block});
    end_main_path(pending, {});
}

void Chain::follow_write(const Pending& pending, const Read& read, const Position& write,
                         const Judgement& of_read) {
    const arch::Operation& operation = write->operation;
    const arch::Location written = *written_part(write.step(), arch::Location::of_memory(read.bytes));
    const bool is_allocators =
        allocator_call(program_, write.step()) && !is_in_routine(program_, write.step());
    NamedBytes named(timeline_, program_, write, read.bytes, true);
    const Judgement judgement = operation.pushes ? Judgement() : evidence_.of_write(write, read, named);

    Link link{.at = write, .cause = {.hit = named.hit}, .newer = pending.link, .bytes = read.bytes};
    Hit& hit = link.cause.hit;
    if (hit.path.empty() ||
        (judgement.kind == Cause::Kind::overflow && !judgement.allocation && !judgement.name.empty()))
        hit.path = of_read.name.empty() ? judgement.name : of_read.name;
    hit.block = judgement.block ? judgement.block : of_read.block;
    hit.freed = judgement.kind == Cause::Kind::write_after_free;
    const bool is_to_frame = operation.store && operation.store->base && !operation.store->index &&
                             points_into_frame(write.step(), *operation.store->base);
    link.is_spill =
        !judgement.is_sure() &&
        (operation.pushes || is_allocators ||
         (is_to_frame && (named.place.path.empty() || named.names.is_parameter(read.bytes.begin))));
    link.is_to_pointer = named.place.type && named.place.type->is_pointer();
    link.is_data = hit.kernel || judgement.pointer.is_by_routine;
    link.is_within_bounds = judgement.is_within_bounds;
    link.value = named.value;
    link.change = change_by(write, read.bytes, named.value);
    link.use = read.use;
    if (hit.kernel) link.cause.kind = Cause::Kind::input;
    const std::size_t index = add(std::move(link));
    if (judgement.is_sure()) return blame(index, judgement.kind, judgement.reason);

    if (pending.is_main && pending.depth == 0 && read.use != Use::bookkeeping) {
        if (const std::string reason = evidence_.uninitialised(read, of_read, &write, &judgement);
            !reason.empty()) {
            if (!wrong_read_)
                wrong_read_ = add_step(read.at, read.bytes, pending.link,
                                       {Cause::Kind::origin, reason, of_read.name, of_read.block});
            return end_main_path(pending, {});
        }
    }
    if (pending.is_main) main_end_ = index;

    std::vector<Operand> inputs;
    if (written.bytes == read.bytes) {
        inputs = inputs_of(write, written, read.use, links_[index].is_computed);
    } else if (const auto whole = evidence_.copied_in_pieces(write, read, named.value, timeline_)) {
        inputs = {{arch::Location::of_memory(whole->bytes), whole->at, read.use}};
    } else {
        links_[index].is_source = true;
        // A string that runs into a pointer, and ends there, leaves the pointer's high bytes.
        const bool cuts_pointer = read.use == Use::pointer && read.bytes.size() == sizeof(Address) &&
                                  written.bytes.end < read.bytes.end && judgement.pointer.start &&
                                  *judgement.pointer.start < read.bytes.begin && of_read.is_within_bounds &&
                                  pending.is_main && pending.depth == 0 &&
                                  evidence_.held_pointer(write, read, named.value);
        if (cuts_pointer)
            return blame(index, Cause::Kind::stray_write,
                         fmt::format("it begins {} before a pointer, and overwrites only a part of it",
                                     count_bytes(read.bytes.begin - *judgement.pointer.start)));
        // The other bytes may be the wrong ones.
        for (const Range rest :
             {Range{read.bytes.begin, written.bytes.begin}, Range{written.bytes.end, read.bytes.end}})
            if (!rest.empty())
                open_.push_back(
                    {{arch::Location::of_memory(rest), write, read.use}, index, false, pending.depth + 1});
    }
    if (links_[index].is_computed) links_[index].maker = write;
    const bool is_past_origin =
        pending.depth > 0 || !pending.is_main ||
        (pending.link && links_[*pending.link].is_computed && links_[*pending.link].bytes != read.bytes);
    const int depth = pending.depth + (is_past_origin && !links_[index].is_spill ? 1 : 0);
    if (inputs.empty() || depth >= deepest_side) return end_main_path({{}, index, pending.is_main}, {});
    for (const Operand& other : std::span(inputs).subspan(1)) open_.push_back({other, index, false, depth});
    // All that the allocator has compared is equally suspect.
    const Pending next{inputs.front(), index, pending.is_main, depth};
    pending.is_main&& read.use != Use::bookkeeping ? open_.push_front(next) : open_.push_back(next);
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

/// `way` is the likeliest, newest first.
std::optional<std::size_t> Chain::origin_on(const std::vector<std::size_t>& main_path) const {
    // The allocator has read what the program wrote, and nothing shows that the write was in its place.
    const auto is_strange = [](const Link& each) {
        return each.use == Use::bookkeeping && !each.is_spill && !each.is_within_bounds;
    };
    if (main_path.empty() || links_[main_path.front()].use == Use::bookkeeping) {
        const auto strange = std::ranges::find_if(links_, is_strange);
        return strange != links_.end() ? std::optional<std::size_t>(strange - links_.begin()) : std::nullopt;
    }
    auto origin = std::ranges::find_if(
        main_path, [&](std::size_t each) { return links_[each].is_source || links_[each].is_computed; });
    if (origin == main_path.end()) --origin;
    // Of the updates of one word, the largest.
    for (auto each = origin;
         each != main_path.end() && (links_[*each].bytes == links_[*origin].bytes || links_[*each].is_spill);
         ++each)
        if (!links_[*each].is_spill && links_[*each].change > links_[*origin].change) origin = each;
    // Text or other data is right as it is. It goes wrong where it is first taken for a pointer.
    if (links_[*origin].use == Use::pointer && links_[*origin].value != 0 && !links_[*origin].is_to_pointer &&
        (links_[*origin].is_data || links_[*origin].is_source))
        for (auto each = origin; each != main_path.begin();)
            if (links_[*--each].is_to_pointer && !links_[*each].is_spill) return *each;
    while (origin != main_path.begin() && links_[*origin].is_spill && !links_[*origin].is_computed) --origin;
    return *origin;
}

void Chain::conclude() {
    if (culprit_) return;
    if (wrong_read_) return blame(*wrong_read_, Cause::Kind::origin, links_[*wrong_read_].cause.reason);
    std::vector<std::size_t> main_path;
    for (auto index = main_end_; index; index = links_[*index].newer)
        main_path.insert(main_path.begin(), *index);
    const auto origin = origin_on(main_path);
    const bool is_bookkeeping = origin && links_[*origin].use == Use::bookkeeping;
    if (!main_has_ended_ && !is_bookkeeping) return;
    if (is_bookkeeping)
        return blame(*origin, Cause::Kind::origin, "the allocator has read this as its own data");
    if (!main_path.empty() && links_[main_path.front()].use == Use::bookkeeping) return;

    std::optional<Position> maker = origin ? links_[*origin].maker : first_maker_;
    if (origin && !maker) maker = links_[main_path.back()].maker;
    if (!origin || links_[*origin].is_spill) {
        if (maker)
            blame(add_step(*maker, {}, origin, {Cause::Kind::origin}), Cause::Kind::origin,
                  "the value is made here, and is only passed on from here to the symptom");
        return;
    }
    const Link& link = links_[*origin];
    std::string reason = link.cause.kind == Cause::Kind::input
                             ? "the value comes from outside the program, through this system call"
                         : link.is_source ? "it writes only a part of the value, which first came to be here"
                         : link.is_computed ? "the value is worked out here"
                                            : "the value is first stored here";
    if (maker && program_.entry_of((*maker)->ip()) != program_.entry_of(link.at->ip()) &&
        !program_.is_library(link.at->ip()))
        reason += "; it comes from " + describe_code(program_, (*maker)->ip(), true);
    blame(*origin, link.cause.kind == Cause::Kind::input ? Cause::Kind::input : Cause::Kind::origin, reason);
}

std::vector<const Link*> Chain::path() const {
    std::vector<const Link*> links;
    for (auto index = culprit_ ? culprit_ : main_end_; index; index = links_[*index].newer)
        links.insert(links.begin(), &links_[*index]);
    return links;
}

}  // namespace trapline::why
