#include "why/pointers.hpp"

#include <algorithm>

#include "arch/thread_state.hpp"

namespace trapline::why {
namespace {

std::uint64_t distance(Address one, Address other) {
    return std::min(one - other, other - one);
}

std::int64_t sign_extended(std::uint64_t value, std::size_t size) {
    const std::size_t spare = 64 - std::min(size, sizeof value) * 8;
    return static_cast<std::int64_t>(value << spare) >> spare;
}

bool writes_text(Program& program, const Step& step) {
    const auto call = library_call(program, step);
    const std::string name = call ? program.symbol_at(call->pc) : "";
    return std::ranges::any_of(
        std::array{"strcpy", "strncpy", "stpcpy", "stpncpy", "strcat", "strncat", "wcs", "wcp", "gets"},
        [&](const char* each) { return name.find(each) != name.npos; });
}

}  // namespace

std::optional<OpenCall> allocator_call(Program& program, const Step& step) {
    constexpr int deepest_allocator = 12;
    std::optional<OpenCall> outermost;
    Address pc = step.ip();
    const Call* call = step.call.get();
    for (int depth = 0; call != nullptr && depth < deepest_allocator;
         ++depth, pc = call->returns_to - 1, call = call->caller.get()) {
        if (program.is_allocator(pc)) outermost = {call, pc};
    }
    return outermost;
}

std::optional<OpenCall> library_call(Program& program, const Step& step) {
    std::optional<OpenCall> outermost;
    Address pc = step.ip();
    for (const Call* call = step.call.get(); call != nullptr && program.is_library(pc);
         pc = call->returns_to - 1, call = call->caller.get())
        outermost = {call, pc};
    return outermost;
}

bool is_in_routine(Program& program, const Step& step) {
    if (!program.is_library(step.ip()) || program.is_allocator(step.ip())) return false;
    const std::string symbol = program.symbol_at(step.ip());
    // Without the library's debug symbols, only these have no name and yet are called from outside.
    if (symbol.empty())
        return !program.is_library(step.call->returns_to) &&
               std::ranges::count(program.listing(step.ip()), arch::Operation::Flow::call,
                                  &arch::Operation::flow) == 0;
    std::string_view name = symbol;
    name.remove_prefix(std::min(name.find_first_not_of('_'), name.size()));
    name.remove_prefix(name.starts_with("wcs") || name.starts_with("str") || name.starts_with("stp") ||
                               name.starts_with("mem")
                           ? 3
                       : name.starts_with("wmem") ? 4
                                                  : name.size());
    const auto verbs = {"cpy",     "pcpy", "move", "set",  "cat",  "len",      "cmp", "chr", "rchr",
                        "casecmp", "ncpy", "ncat", "nlen", "ncmp", "ncasecmp", "str", "spn", "cspn"};
    return std::ranges::any_of(verbs, [&](std::string_view verb) { return name.starts_with(verb); });
}

bool points_into_frame(const Step& step, int number) {
    return number == arch::Registers::stack_pointer_number ||
           (number == arch::Registers::frame_pointer_number &&
            step.registers.general[number] + 2 * sizeof(Address) == step.call->cfa);
}

/// Follows one pointer back through copies and additions.
class Pointers::Walk {
public:
    Walk(Pointers& owner, Position position, Address address)
        : slicer_(owner.slicer_),
          program_(owner.program_),
          position_(std::move(position)),
          address_(address),
          value_(address) {}

    Derivation derivation;

    void start_with(const arch::Location& location, Address value) {
        location_ = location;
        value_ = value;
    }

    /// `value_` is the sum of the registers of `use` and a constant.
    void split(const arch::MemoryUse& use) {
        std::vector<Term> terms;
        if (use.base)
            terms.push_back(
                {arch::Location::of_register(*use.base), position_->registers.general[*use.base], true});
        if (use.index)
            terms.push_back({arch::Location::of_register(*use.index),
                             position_->registers.general[*use.index] * use.scale, use.scale == 1});
        if (!use.is_thread_local) split(terms);
    }

    void run() {
        constexpr int most_hops = 64;
        for (int hops = 0; location_ && hops < most_hops; ++hops) hop(*std::exchange(location_, {}));
    }

private:
    struct Term {
        arch::Location location;
        std::uint64_t value = 0;
        bool may_be_pointer = false;
    };

    /// The pointer is the term that is nearest to the sum, unless the constant is nearer.
    void split(const std::vector<Term>& terms) {
        const Term* pointer = nullptr;
        for (const Term& term : terms)
            if (term.may_be_pointer &&
                distance(term.value, value_) <
                    (pointer != nullptr ? distance(pointer->value, value_) : value_ / 2))
                pointer = &term;
        std::uint64_t offset = 0;
        for (const Term& term : terms) {
            if (&term == pointer) continue;
            offset += term.value;
            if (term.value != 0) derivation.offsets.push_back({term.location, position_});
        }
        if (terms.size() > (pointer != nullptr ? 1 : 0) && !derivation.start)
            derivation.start = address_ - offset;
        if (pointer == nullptr)
            end(program_.space.module_at(value_ - offset) ? Derivation::Root::global
                                                          : Derivation::Root::unknown,
                value_ - offset);
        else if (pointer->location.kind == arch::Location::Kind::general &&
                 points_into_frame(position_.step(), pointer->location.number))
            end(Derivation::Root::stack, value_ - offset);
        else
            start_with(pointer->location, pointer->value);
    }

    void end(Derivation::Root root, Address base) {
        derivation.root = root;
        derivation.base = base;
        derivation.made_at = position_;
    }

    /// Has this instruction made the location's value of the value before, and done so before too?
    bool closes_loop(const arch::Location& location) {
        const Address instruction = position_->operation.instruction.end;
        if (location.is_memory() && last_memory_ != location) writers_.clear();
        if (location.is_memory()) last_memory_ = location;
        const auto& sources = position_->operation.sources;
        const bool updates =
            location.is_memory() || (position_->operation.adds && std::ranges::count(sources, location) != 0);
        return updates && !writers_.emplace(instruction, location).second;
    }

    void hop(const arch::Location& location) {
        if (location.bytes.size() != sizeof(Address)) return;
        if (location.is_memory() && program_.space.module_at(location.bytes.begin))
            derivation.globals.emplace(location.bytes.begin, value_);
        Skipped& skipped = skipped_[location];
        const auto defined = slicer_.definition(location, position_, skipped).at;
        // The program was loaded with it.
        if (!defined && location.is_memory() && program_.space.module_at(value_))
            end(Derivation::Root::global, value_);
        if (!defined || written_part(defined->step(), location) != location) return;
        position_ = *defined;
        if (closes_loop(location)) {
            skipped.insert(position_->operation.instruction.end);
            location_ = location;
            return;
        }
        if (!skipped.empty() && !restart_from_loop(location)) return;
        if (const auto inside = allocator_call(program_, position_.step());
            inside && !is_copied_by_realloc(location))
            return end(is_result(*inside, location) ? Derivation::Root::heap : Derivation::Root::unknown,
                       value_);
        if (position_->operation.flow == arch::Operation::Flow::syscall)
            return end(location.is_memory() ? Derivation::Root::unknown : Derivation::Root::mapping, value_);
        follow(location);
    }

    /// Any register may be: `calloc` ends with a jump to `memset`, which returns its argument.
    bool is_result(const OpenCall& inside, const arch::Location& location) {
        const heap::Function* function = program_.allocator_function(inside.pc);
        return location.kind == arch::Location::Kind::general ||
               (function != nullptr && function->kind == heap::Function::Kind::allocate_into);
    }

    bool is_copied_by_realloc(const arch::Location& location) {
        if (location.is_memory() || location.kind == arch::Location::Kind::vector)
            return is_in_routine(program_, position_.step());
        // Or it is a register of the caller's that the allocator has saved.
        return position_->operation.pops;
    }

    /// The updates that were skipped have changed the value.
    bool restart_from_loop(const arch::Location& location) {
        auto before_loop = position_.at(position_.index + 1)->value_of(location);
        if (const auto source = copied_from(position_.step(), location); !before_loop && source)
            before_loop = position_->value_of(*source);
        if (!before_loop) return false;
        value_ = *before_loop;
        if (!derivation.start) derivation.start = value_;
        skipped_.erase(location);
        return true;
    }

    void follow(const arch::Location& location) {
        const arch::Operation& operation = position_->operation;
        if (const auto source = copied_from(position_.step(), location)) {
            if (source->kind == arch::Location::Kind::general &&
                points_into_frame(position_.step(), source->number))
                return end(Derivation::Root::stack, value_);
            location_ = source;
        } else if (operation.address && operation.adds) {
            split(*operation.address);
        } else if (operation.adds ||
                   (operation.sources.empty() && operation.flow == arch::Operation::Flow::next)) {
            std::vector<Term> terms;
            for (const arch::Location& each : operation.sources)
                terms.push_back({each, position_->value_of(each).value_or(0), true});
            for (const arch::Location& each : operation.offsets)
                terms.push_back({each, 0 - position_->value_of(each).value_or(0), false});
            split(terms);
        } else if (position_.index > 0 && operation.sources == std::vector{location}) {
            // Two shifts that align it, as for `alloca`.
            constexpr std::uint64_t widest_alignment = 64;
            position_ = position_.at(position_.index - 1);
            const auto unaligned = position_->value_of(location);
            if (position_->operation.sources == std::vector{location} && unaligned &&
                *unaligned - value_ < widest_alignment)
                start_with(location, *unaligned);
        }
    }

    Slicer& slicer_;
    Program& program_;
    Position position_;
    Address address_;
    std::optional<arch::Location> location_;  ///< What holds `value_` at `position_`; nothing at the end.
    Address value_;
    std::map<arch::Location, Skipped> skipped_;
    std::set<std::pair<Address, arch::Location>> writers_;
    std::optional<arch::Location> last_memory_;
};

Derivation Pointers::of_value(const Position& position, const arch::Location& location) {
    const Address value = position->value_of(location).value_or(0);
    Walk walk(*this, position, value);
    walk.start_with(location, value);
    walk.run();
    return walk.derivation;
}

/// Such a routine may work out one of its pointers from the other, so only its arguments tell.
Derivation Pointers::of_argument(const Position& given, Range bytes, std::size_t candidates) {
    std::optional<arch::Location> nearest;
    Address start = 0;
    for (std::size_t index = 0; index < candidates; ++index) {
        // A routine that reads may begin a little early, at an aligned address.
        const Address value = *given->value_of(argument_location(index));
        if (value < bytes.end && value >= start)
            std::tie(nearest, start) = std::pair(argument_location(index), value);
    }
    if (!nearest) return {};
    Derivation derivation = of_value(given, *nearest);
    derivation.is_by_routine = true;
    derivation.start = start;
    return derivation;
}

/// For a write within `sprintf` or one of its kin, which reach their first argument by way of a `FILE`.
std::optional<Derivation> Pointers::of_formatted_text(const Position& write, Range bytes) {
    constexpr std::uint64_t longest_text = 1 << 16;
    const auto call = library_call(program_, write.step());
    const std::string name = call ? program_.symbol_at(call->pc) : "";
    const auto& store = write->operation.store;
    if ((name.find("sprintf") == name.npos && name.find("snprintf") == name.npos) ||
        name.find("asprintf") != name.npos || !store || store->is_thread_local)
        return {};
    const auto given = slicer_.arguments(write, *call->call, call->pc);
    if (!given || bytes.begin - *(*given)->value_of(argument_location(0)) > longest_text ||
        Range{write->registers.sp() - arch::red_zone_size, call->call->cfa}.contains(bytes.begin))
        return {};
    Derivation derivation = of_argument(*given, bytes, 1);
    derivation.is_text = true;
    return derivation;
}

Derivation Pointers::of_access(const Position& position, Range bytes, bool is_write) {
    const arch::Operation& operation = position->operation;
    if (operation.flow == arch::Operation::Flow::syscall) {
        const auto buffer = std::ranges::find_if(operation.results, [&](const auto& each) {
            return each.overlaps(arch::Location::of_memory(bytes));
        });
        Derivation derivation = of_argument(position, {buffer->bytes.begin, buffer->bytes.begin + 1}, 3);
        return derivation.start == buffer->bytes.begin ? derivation : Derivation{};
    }
    if (auto text = is_write ? of_formatted_text(position, bytes) : std::nullopt) return std::move(*text);
    const auto& use = is_write ? operation.store : operation.load;
    if (use && !(use->base && points_into_frame(position.step(), *use->base)) &&
        is_in_routine(program_, position.step()))
        if (const auto given = slicer_.arguments(position, *position->call, position->ip())) {
            Derivation derivation = of_argument(*given, bytes, is_write ? 1 : 2);
            derivation.is_text = is_write && writes_text(program_, position.step());
            return derivation;
        }
    if (!use) return {};
    Walk walk(*this, position, use->range.begin);
    walk.split(*use);
    if (operation.repeats) {
        walk.derivation.start = use->range.begin;
        walk.derivation.is_by_routine = true;
    }
    walk.run();
    return walk.derivation;
}

OffsetHistory Pointers::history_of(Derivation::Offset offset) {
    constexpr int most_hops = 16;
    OffsetHistory history;
    std::set<Address> seen;
    for (int hops = 0; hops < most_hops; ++hops) {
        if (const auto value = offset.position->value_of(offset.location))
            history.values.push_back(sign_extended(*value, offset.location.bytes.size()));
        const Definition defined = slicer_.definition(offset.location, offset.position);
        if (defined.is_lost) break;
        if (!defined.at) return history;
        const Step& step = defined.at->step();
        const arch::Operation& operation = step.operation;
        const auto is_pointer = [&](const arch::Location& each) {
            return program_.mapping_at(step.value_of(each).value_or(0)) != nullptr;
        };
        const auto source = copied_from(step, *written_part(step, offset.location));
        history.may_be_distance = !source && (std::ranges::any_of(operation.sources, is_pointer) ||
                                              std::ranges::any_of(operation.offsets, is_pointer));
        history.is_counter = !source && operation.adds && !seen.insert(step.ip()).second;
        const auto& inputs = operation.sources.empty() ? operation.offsets : operation.sources;
        if (history.may_be_distance || history.is_counter || (!source && inputs.empty())) return history;
        offset = {source ? *source : inputs.front(), *defined.at};
    }
    constexpr std::int64_t block_alignment = 16;
    history.may_be_distance = history.values.empty() || history.values.front() % block_alignment == 0;
    return history;
}

bool Pointers::may_be_rebased(const Derivation& pointer) {
    constexpr std::uint64_t least_distance = 4;
    return std::ranges::any_of(pointer.offsets, [&](const Derivation::Offset& each) {
        return distance(each.position->value_of(each.location).value_or(0), 0) >= least_distance &&
               history_of(each).may_be_distance;
    });
}

}  // namespace trapline::why
