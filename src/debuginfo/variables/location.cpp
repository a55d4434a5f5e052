#include "debuginfo/variables/location.hpp"

#include <algorithm>

#include "arch/registers.hpp"
#include "debuginfo/dwarf/entry.hpp"
#include "debuginfo/elf/elf_file.hpp"
#include "debuginfo/lookup/code.hpp"
#include "debuginfo/modules/module.hpp"
#include "debuginfo/unwind/frame_rule.hpp"

namespace trapline::debuginfo {
namespace {

/// Broken DWARF can loop, recurse and claim any size.
constexpr int max_location_steps = 1000;
constexpr int max_location_depth = 8;
constexpr std::uint64_t max_piece_size = 4096;

Storage storage_of_block(const Dwarf_Block& block) {
    const auto* bytes = reinterpret_cast<const std::byte*>(block.data);
    return {.bytes = {{bytes, bytes + std::min<std::uint64_t>(block.length, max_piece_size)}}};
}

std::optional<std::uint64_t> binary_result(std::uint8_t atom, std::uint64_t left, std::uint64_t right,
                                           arch::Abi abi) {
    left = arch::as_word(left, abi);
    right = arch::as_word(right, abi);
    const std::int64_t first = arch::as_signed_word(left, abi);
    const std::int64_t second = arch::as_signed_word(right, abi);
    // clang-format off
    switch (atom) {
    case DW_OP_plus:  return left + right;
    case DW_OP_minus: return left - right;
    case DW_OP_mul:   return left * right;
    case DW_OP_div:   if (second == 0) return {}; return second == -1 ? 0 - left : first / second;
    case DW_OP_mod:   if (right == 0) return {}; return left % right;
    case DW_OP_and:   return left & right;
    case DW_OP_or:    return left | right;
    case DW_OP_xor:   return left ^ right;
    case DW_OP_shl:   return right < 64 ? left << right : 0;
    case DW_OP_shr:   return right < 64 ? left >> right : 0;
    case DW_OP_shra:  return first >> std::min<std::uint64_t>(right, 63);
    case DW_OP_eq:    return first == second;
    case DW_OP_ne:    return first != second;
    case DW_OP_lt:    return first < second;
    case DW_OP_le:    return first <= second;
    case DW_OP_gt:    return first > second;
    case DW_OP_ge:    return first >= second;
    default:          return {};
    }
    // clang-format on
}

/// How far the stack pointer is below the CFA at `pc`, if the unwind table goes by it.
std::optional<std::int32_t> frame_depth(Module& module, Address pc) {
    const auto rule = FrameRule::at(module, pc);
    const auto plain = rule ? rule->plain() : std::nullopt;
    return plain && !plain->from_frame_pointer ? std::optional(plain->cfa_offset) : std::nullopt;
}

/// Does the stack pointer stay where it was at the entry, but for a call that only finds the code's address?
bool is_frameless(Module& module, Range code) {
    for (Address pc = code.begin, end = 0; pc < code.end; pc = end) {
        const auto row = module.frame_at(pc);
        if (!row || dwarf_frame_info(row.get(), nullptr, &end, nullptr) < 0 || end <= pc) return false;
        if (frame_depth(module, pc) != pushed_by_call(module.file().abi()) && end - pc > 1) return false;
    }
    return true;
}

/// clang's 32-bit code pushes arguments, but its locations go by the stack pointer as the prologue left it.
/// This is how far it has sunk since; 0 for other code, and nothing if that cannot be told.
std::optional<std::uint64_t> pushed_since_prologue(Dwarf_Die function, const FrameView& frame) {
    Module& module = *frame.loaded.module;
    const arch::Abi abi = module.file().abi();
    const auto attribute =
        arch::pushes_arguments(abi) ? entry_attribute(function, DW_AT_frame_base) : std::nullopt;
    const auto base = attribute ? sole_expression(*attribute) : Operations();
    const auto number = base.size() == 1 ? register_of(base.front()) : std::nullopt;
    if (!number || arch::register_index(*number, abi) != arch::Registers::stack_pointer_number) return 0;

    const auto code = code_range_of(function, frame.pc());
    const auto body = code ? end_of_prologue(module, *code) : std::nullopt;
    if (!body) return {};
    const auto usual = frame_depth(module, *body);
    const auto cfa = frame.cfa();
    const auto sp = frame.register_at(arch::Registers::stack_pointer_number);
    if (!usual || !cfa || !sp || *cfa - *usual < *sp) return {};
    // The frame may be made only on some paths, after what is called the prologue.
    if (*usual == pushed_by_call(abi) && !is_frameless(module, *code)) return {};
    return *cfa - *usual - *sp;
}

/// DWARF's stack machine. Whatever it cannot work out, such as a typed or floating-point operation, makes the
/// result unknown.
struct LocationMachine {
    Dwarf_Attribute attribute;
    Memory& memory;
    const FrameView* frame = nullptr;
    std::optional<Dwarf_Die> function = {};
    int depth = 0;
    std::vector<std::uint64_t> stack = {};
    arch::Abi abi = unit_abi(attribute.cu);
    std::optional<Address> object = {};

    Storage locate(Operations operations) {
        const auto is_piece = [](const Dwarf_Op& each) { return each.atom == DW_OP_piece; };
        if (std::ranges::none_of(operations, is_piece)) return locate_piece(operations);
        std::vector<std::optional<std::byte>> whole;
        for (auto end = std::ranges::find_if(operations, is_piece);
             end != operations.end() && end->number <= max_piece_size;
             end = std::ranges::find_if(operations, is_piece)) {
            stack.clear();
            std::vector<std::byte> piece(end->number);
            if (locate_piece({operations.begin(), end}).read(memory, piece))
                whole.insert(whole.end(), piece.begin(), piece.end());
            else
                whole.resize(whole.size() + piece.size());
            operations = {end + 1, operations.end()};
        }
        return {.bytes = std::move(whole)};
    }

    Storage locate_piece(Operations operations) {
        if (operations.empty()) return {};
        const Dwarf_Op& last = operations.back();
        Dwarf_Block block;
        if (last.atom == DW_OP_implicit_value)
            return dwarf_getlocation_implicit_value(&attribute, &last, &block) == 0 ? storage_of_block(block)
                                                                                    : Storage{};
        const auto value = compute(operations);
        if (!value) return {};
        if (last.atom != DW_OP_stack_value && !register_of(last))
            return {.address = arch::as_word(*value, abi)};
        Storage storage = storage_holding(*value);
        // Only a constant can be wider than a word.
        if (storage.bytes && (operations.size() != 2 || !constant_of(attribute, operations.front())))
            storage.bytes->resize(arch::word_size(abi));
        if (const auto number = register_of(last)) storage.in_register = arch::register_index(*number, abi);
        return storage;
    }

    /// The top of the stack after `operations`; for a register as a location, its value.
    std::optional<std::uint64_t> compute(Operations operations) {
        if (depth > max_location_depth) return {};
        int steps = 0;
        for (auto at = operations.begin(); at != operations.end() && at->atom != DW_OP_stack_value;) {
            if (++steps > max_location_steps) return {};
            if (at->atom != DW_OP_skip && at->atom != DW_OP_bra) {
                if (!step(*at++)) return {};
                continue;
            }
            const auto taken = at->atom == DW_OP_skip ? std::optional<std::uint64_t>(1) : pop();
            if (!taken) return {};
            const std::uint64_t target = at->offset + 3 + static_cast<std::int16_t>(at->number);
            at = arch::as_word(*taken, abi) != 0 ? std::ranges::find(operations, target, &Dwarf_Op::offset)
                                                 : at + 1;
        }
        return pop();
    }

    std::optional<std::uint64_t> pop() {
        const auto top = peek(0);
        if (top) stack.pop_back();
        return top;
    }

    std::optional<std::uint64_t> peek(std::uint64_t below) const {
        return below < stack.size() ? std::optional(stack[stack.size() - 1 - below]) : std::nullopt;
    }

    bool push(std::optional<std::uint64_t> value, std::uint64_t addend = 0) {
        if (value) stack.push_back(*value + addend);
        return value.has_value();
    }

    bool step(const Dwarf_Op& operation) {
        const std::uint8_t atom = operation.atom;
        const bool is_address = atom == DW_OP_addr || atom == DW_OP_addrx || atom == DW_OP_GNU_addr_index;
        if (const auto constant = constant_of(attribute, operation))
            return push(constant, is_address && frame != nullptr ? frame->loaded.bias : 0);
        if (frame != nullptr) {
            if (const auto number = register_of(operation)) return push(frame->register_value(*number));
            if (const auto sum = register_offset_of(operation))
                return is_sound_base(sum->number) && push(frame->register_value(sum->number), sum->offset);
            if (atom == DW_OP_call_frame_cfa) return push(frame->cfa());
            if (atom == DW_OP_fbreg) return push(frame_base(), operation.number);
            if (atom == DW_OP_entry_value || atom == DW_OP_GNU_entry_value)
                return push(value_at_entry(operation));
        }
        if (atom == DW_OP_nop) return true;
        if (atom == DW_OP_push_object_address) return push(object);
        if (atom == DW_OP_dup || atom == DW_OP_over) return push(peek(atom == DW_OP_dup ? 0 : 1));
        if (atom == DW_OP_pick) return push(peek(operation.number));
        if (atom == DW_OP_swap || atom == DW_OP_rot) {
            const std::ptrdiff_t count = atom == DW_OP_swap ? 2 : 3;
            if (std::ssize(stack) < count) return false;
            std::rotate(stack.end() - count, stack.end() - 1, stack.end());
            return true;
        }
        const auto top = pop();
        return top && (atom == DW_OP_drop || push(result_of(operation, *top)));
    }

    std::optional<std::uint64_t> result_of(const Dwarf_Op& operation, std::uint64_t top) {
        switch (operation.atom) {
        case DW_OP_deref:
            return arch::read_word(memory, arch::as_word(top, abi), abi);
        case DW_OP_deref_size: {
            std::uint64_t value = 0;
            const auto into =
                std::as_writable_bytes(std::span(&value, 1)).first(std::min(operation.number, sizeof value));
            return memory.read_some(arch::as_word(top, abi), into) == into.size() ? std::optional(value)
                                                                                  : std::nullopt;
        }
        case DW_OP_plus_uconst:
            return top + operation.number;
        case DW_OP_neg:
            return 0 - top;
        case DW_OP_not:
            return ~top;
        case DW_OP_abs:
            return arch::as_signed_word(top, abi) < 0 ? 0 - top : top;
        default:
            const auto under = pop();
            return under ? binary_result(operation.atom, *under, top, abi) : std::nullopt;
        }
    }

    bool is_sound_base(std::uint64_t number) const {
        return !function || arch::register_index(number, abi) != arch::Registers::stack_pointer_number ||
               pushed_since_prologue(*function, *frame) == 0;
    }

    std::optional<std::uint64_t> frame_base() const {
        const auto base = function ? entry_attribute(*function, DW_AT_frame_base) : std::nullopt;
        if (!function || !base) return {};
        const auto pushed = pushed_since_prologue(*function, *frame);
        const auto value = LocationMachine{*base, memory, frame, function, depth + 1}.compute(
            expression_at(*base, frame->pc()));
        return value && pushed ? std::optional(*value + *pushed) : std::nullopt;
    }

    /// What a register held when the function was called, if the caller's DWARF says what it passed.
    std::optional<std::uint64_t> value_at_entry(const Dwarf_Op& operation) {
        Dwarf_Attribute inner;
        if (!function || dwarf_getlocation_attr(&attribute, &operation, &inner) != 0) return {};
        const auto wanted = sole_expression(inner);
        const FrameView caller{frame->walk, frame->index + 1, frame->loaded, memory};
        if (wanted.size() != 1 || !register_of(wanted.front()) || caller.index >= caller.walk.frames.size())
            return {};
        const RawFrame& call = caller.walk.frames[caller.index];
        if (!call.returns_here || !caller.loaded.range.contains(call.pc)) return {};
        const auto scopes = caller.loaded.module->scopes_at(caller.pc());
        const auto site =
            scopes.empty() ? std::nullopt : call_site(scopes.back(), caller.pc() + 1, *function);
        if (!site) return {};
        for (const Dwarf_Die& parameter : entry_children(*site)) {
            const auto location = entry_attribute(parameter, DW_AT_location);
            auto value = entry_attribute(parameter, DW_AT_call_value);
            if (!value) value = entry_attribute(parameter, DW_AT_GNU_call_site_value);
            const auto passed_in = location ? sole_expression(*location) : Operations();
            if (value && passed_in.size() == 1 &&
                register_of(passed_in.front()) == register_of(wanted.front()))
                return LocationMachine{*value, memory, &caller, scopes.back(), depth + 1}.compute(
                    sole_expression(*value));
        }
        return {};
    }

    /// The call in `caller` that returns to `pc`, if it is a call of `callee` and not of a function that
    /// went on to it by a tail call, with other arguments.
    static std::optional<Dwarf_Die> call_site(Dwarf_Die caller, Address pc, Dwarf_Die callee) {
        std::optional<Dwarf_Die> found;
        visit_entries(caller, [&](Dwarf_Die& entry, const NamePath&) {
            const int tag = dwarf_tag(&entry);
            if (tag != DW_TAG_call_site && tag != DW_TAG_GNU_call_site) return Visit::enter;
            const bool standard = tag == DW_TAG_call_site;
            Dwarf_Attribute found_pc;
            Address returns_to = 0;
            dwarf_formaddr(dwarf_attr(&entry, standard ? DW_AT_call_return_pc : DW_AT_low_pc, &found_pc),
                           &returns_to);
            if (returns_to != pc) return Visit::skip;
            const auto called = entry_reference(entry, standard ? DW_AT_call_origin : DW_AT_abstract_origin);
            if (called && entry_name(*called) == entry_name(callee)) found = entry;
            return Visit::stop;
        });
        return found;
    }
};

}  // namespace

Storage Storage::from(std::uint64_t offset) const {
    Storage part = *this;
    if (offset != 0) part.in_register.reset();
    if (part.address) *part.address += offset;
    if (part.bytes)
        part.bytes->erase(part.bytes->begin(), part.bytes->begin() + static_cast<std::ptrdiff_t>(std::min(
                                                                         offset, part.bytes->size())));
    return part;
}

bool Storage::read(Memory& memory, std::span<std::byte> into) const {
    if (!bytes) return address && memory.read_some(*address, into) == into.size();
    for (std::size_t index = 0; index < into.size(); ++index) {
        const auto byte = index < bytes->size() ? (*bytes)[index] : std::nullopt;
        if (!byte) return false;
        into[index] = *byte;
    }
    return true;
}

Storage storage_holding(std::uint64_t value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    return {.bytes = {{bytes.begin(), bytes.end()}}};
}

Storage storage_in_pieces(std::span<const StaticPiece> pieces, std::uint64_t size, Memory& memory) {
    std::vector<std::optional<std::byte>> whole(size);
    for (const StaticPiece& piece : pieces) {
        if (piece.offset >= size) continue;
        std::vector<std::byte> bytes(std::min(piece.range.size(), size - piece.offset));
        bytes.resize(memory.read_some(piece.range.begin, bytes));
        std::ranges::copy(bytes, std::span(whole).subspan(piece.offset).begin());
    }
    return {.bytes = std::move(whole)};
}

Address FrameView::pc() const {
    const RawFrame& step = walk.frames[index];
    return step.lookup_pc() - loaded.bias;
}

std::optional<std::uint64_t> FrameView::register_value(std::uint64_t number) const {
    return register_at(arch::register_index(number, loaded.module->file().abi()));
}

std::optional<std::uint64_t> FrameView::register_at(int place) const {
    if (index >= walk.registers.size() || place >= arch::Registers::count) return {};
    const FrameRegisters& frame = walk.registers[index];
    return (frame.known >> place & 1) != 0 ? std::optional(frame.registers.general[place]) : std::nullopt;
}

std::optional<Address> FrameView::cfa() const {
    return walk.frames[index].cfa != 0 ? std::optional(walk.frames[index].cfa) : std::nullopt;
}

Storage locate_in_frame(Dwarf_Die variable, Dwarf_Die function, const FrameView& frame) {
    if (const auto location = entry_attribute(variable, DW_AT_location)) {
        // The registers are those after the instruction that made a hit, so their own pc chooses the rule.
        const auto ip = frame.index == 0 && !frame.walk.frames[0].returns_here
                            ? frame.register_at(arch::Registers::instruction_pointer_number)
                            : std::nullopt;
        const bool is_next = ip && *ip - frame.loaded.bias - frame.pc() < 16;
        return LocationMachine{*location, frame.memory, &frame, function}.locate(
            expression_at(*location, is_next ? *ip - frame.loaded.bias : frame.pc()));
    }
    if (const auto number = entry_number(variable, DW_AT_const_value)) return storage_holding(*number);
    auto constant = entry_attribute(variable, DW_AT_const_value);
    Dwarf_Block block;
    return constant && dwarf_formblock(&*constant, &block) == 0 ? storage_of_block(block) : Storage{};
}

std::optional<std::int64_t> compute_property(Dwarf_Attribute property, const Storage& object,
                                             Memory& memory) {
    const auto& owner = object.frame;
    std::optional<FrameView> frame;
    if (owner) frame.emplace(FrameView{*owner->walk, owner->index, owner->loaded, memory});
    const arch::Abi abi = unit_abi(property.cu);
    if (Dwarf_Die variable; dwarf_formref_die(&property, &variable) != nullptr) {
        auto type = entry_reference(variable, DW_AT_type);
        const int size = type && dwarf_peel_type(&*type, &*type) == 0 ? dwarf_bytesize(&*type) : 0;
        std::uint64_t number = 0;
        if (!owner || !frame || size <= 0 || size > 8 ||
            !locate_in_frame(variable, owner->function, *frame)
                 .read(memory, std::as_writable_bytes(std::span(&number, 1)).first(size)))
            return {};
        const int spare = 64 - size * 8;
        return static_cast<std::int64_t>(number << spare) >> spare;
    }
    const auto value = LocationMachine{.attribute = property,
                                       .memory = memory,
                                       .frame = frame ? &*frame : nullptr,
                                       .function = owner ? std::optional(owner->function) : std::nullopt,
                                       .object = object.address}
                           .compute(sole_expression(property));
    return value ? std::optional(arch::as_signed_word(*value, abi)) : std::nullopt;
}

std::optional<Address> locate_virtual_base(Dwarf_Attribute location, Address object, Memory& memory) {
    return LocationMachine{.attribute = location, .memory = memory, .stack = {object}}.compute(
        sole_expression(location));
}

}  // namespace trapline::debuginfo
