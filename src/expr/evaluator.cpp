#include <algorithm>
#include <array>

#include "arch/registers.hpp"
#include "debuginfo/dwarf/entry.hpp"
#include "expr/languages/language.hpp"
#include "expr/term.hpp"

namespace trapline::expr {
namespace {

/// Memory that notes what is read from it.
class TrailedMemory final : public Memory {
public:
    TrailedMemory(Memory& memory, Located* trail) : memory_(memory), trail_(trail) {}

    std::size_t read_some(Address address, std::span<std::byte> into) override {
        const std::size_t count = memory_.read_some(address, into);
        const Range range{address, address + into.size()};
        if (trail_ != nullptr && count == into.size() &&
            std::ranges::find(trail_->pointers, range) == trail_->pointers.end())
            trail_->pointers.push_back(range);
        return count;
    }

private:
    Memory& memory_;
    Located* trail_;
};

/// A recording has its registers by their full names only.
std::optional<std::uint64_t> recorded_register(const Hit& hit, std::string_view name) {
    for (const auto& [recorded, value] : hit.registers)
        if (recorded == name) return value;
    const auto is_recorded = [&](arch::Abi abi) {
        const std::string first = arch::named_registers(arch::blank_registers(abi)).front().first;
        return std::ranges::any_of(hit.registers, [&](const auto& each) { return each.first == first; });
    };
    const auto* const abi = std::ranges::find_if(arch::all_abis, is_recorded);
    arch::Registers registers = arch::blank_registers(abi != arch::all_abis.end() ? *abi : arch::Abi::native);
    arch::Registers numbered = registers;
    for (std::size_t number = 0; number < numbered.general.size(); ++number)
        numbered.general[number] = number + 1;
    for (const auto& [full_name, number] : arch::named_registers(numbered))
        for (const auto& [recorded, value] : hit.registers)
            if (number - 1 < registers.general.size() && recorded == full_name)
                registers.general[number - 1] = value;
    return hit.registers.empty() ? std::nullopt : arch::register_named(registers, name);
}

/// `value` is the bytes of a `record` with variants, or the number that they make.
Datum variant_name(const debuginfo::Type& record, const Value& value) {
    const auto* bytes = std::get_if<Bytes>(&value);
    const std::uint64_t number = integer_of(value).value_or(0);
    const auto all =
        bytes != nullptr ? std::as_bytes(std::span(bytes->data)) : std::as_bytes(std::span(&number, 1));
    const std::uint64_t tag = record.tag ? Field{record.tag->type, record.tag->offset}.number_in(all) : 0;
    const debuginfo::Variant* held = is_known(value) ? variant_with(record, tag) : nullptr;
    return held != nullptr ? Datum{held->fields.name} : Datum{};
}

/// Is `value` an enumerator, but not one of the enumeration that the constant `term` was found in?
bool is_foreign_enumerator(const Term& term, const Value& value) {
    const auto* enumerator = std::get_if<Enumerator>(&value);
    if (enumerator == nullptr || term.kind != Term::Kind::constant || term.word.empty()) return false;
    const auto& own = term.shape.type->enumerators;
    return std::ranges::find(own, *enumerator) == own.end();
}

}  // namespace

Datum combine(const Term& term, const Datum& left, const Datum& right) {
    // The type of `new` is not known when names are looked up, so `new == Idle` may have found the Idle of
    // another enumeration. The name is what was meant.
    if (term.op == Operator::equal || term.op == Operator::not_equal) {
        const Term& first = term.operands[0];
        const Term& second = term.operands[1];
        if (first.kind == Term::Kind::hit_field && is_foreign_enumerator(second, left.value))
            return apply(term.op, left, {second.word});
        if (second.kind == Term::Kind::hit_field && is_foreign_enumerator(first, right.value))
            return apply(term.op, {first.word}, right);
    }
    return apply(term.op, left, right);
}

debuginfo::Storage Evaluator::locate(const Term& object) {
    switch (object.kind) {
    case Term::Kind::fixed:
        return {.address = object.number};
    case Term::Kind::found: {
        std::vector<Range> unwanted;
        return object.find(moment_, trail_ != nullptr ? trail_->pointers : unwanted);
    }
    case Term::Kind::pointee: {
        const Address pointer = integer_of(value(object.operands[0]).value).value_or(0);
        if (trail_ != nullptr) trail_->through = pointer;
        return pointer != 0 ? debuginfo::Storage{.address = pointer} : debuginfo::Storage{};
    }
    case Term::Kind::part:
        return locate(object.operands[0]).from(object.number);
    case Term::Kind::element:
        return locate_element(object);
    case Term::Kind::held:
        return find(object).storage;
    case Term::Kind::virtual_base: {
        const auto derived = locate(object.operands[0]).address;
        TrailedMemory memory(moment_.memory, trail_);
        // Of what is read, only the object's pointer to its table can change: as it is constructed.
        if (derived) arch::read_word(memory, *derived, debuginfo::unit_abi(object.base_location.cu));
        return {.address =
                    derived ? debuginfo::locate_virtual_base(object.base_location, *derived, moment_.memory)
                            : derived};
    }
    default:
        return {};
    }
}

Found Evaluator::find(const Term& object) {
    if (object.kind != Term::Kind::held) return {locate(object)};
    bool is_known_so_far = true;
    const auto end_of_range = [&](const Term& end) -> std::optional<std::int64_t> {
        const auto index = integer_of(value(end).value);
        is_known_so_far = is_known_so_far && (index || end.kind == Term::Kind::constant);
        return index;
    };
    std::vector<Subscript> subscripts;
    for (const Term& each : std::span(object.operands).subspan(1))
        subscripts.push_back(
            each.kind == Term::Kind::range
                ? Subscript{{}, true, end_of_range(each.operands[0]), end_of_range(each.operands[1])}
                : Subscript{value(each)});
    const debuginfo::Storage container = locate(object.operands[0]);
    if (!is_known_so_far || (!container.address && !container.bytes)) return {};
    TrailedMemory followed(moment_.memory, trail_);
    const Found found = object.search(
        {followed, moment_.memory, trail_ != nullptr ? &trail_->through : nullptr}, container, subscripts);
    return {found.storage.from(object.number), object.varies ? found.type : nullptr};
}

debuginfo::Storage Evaluator::locate_element(const Term& element) {
    // The array comes last, so that its pointer is the last that was followed.
    const auto index = integer_of(value(element.operands[1]).value);
    const bool bounded = element.operands.size() > 2;
    const auto count = bounded ? integer_of(value(element.operands[2]).value) : std::nullopt;
    const debuginfo::Storage array = locate(element.operands[0]);
    if (!index || (bounded && *index >= count.value_or(0))) return {};
    return array.from(*index * element.number);
}

Datum Evaluator::load(const Term& object) {
    if (object.varies) {
        const Found found = find(object);
        if (!found.type || found.type->size > max_value_size) return {};
        std::string bytes(found.type->size, '\0');
        if (!bytes.empty() && !found.storage.read(moment_.memory, std::as_writable_bytes(std::span(bytes))))
            return {};
        return {Bytes{std::move(bytes)}};
    }
    std::array<std::byte, 16> small;
    std::vector<std::byte> large(object.size() > small.size() ? object.size() : 0);
    const auto bytes = large.empty() ? std::span(small).first(object.size()) : std::span(large);
    TrailedMemory memory(moment_.memory, trail_);
    if (const debuginfo::Storage storage = locate(object); !storage.read(memory, bytes)) {
        if (trail_ != nullptr && storage.bytes) trail_->lacks_variable = true;
        return {};
    }
    const unsigned bits =
        object.shape.bit_size != 0 ? object.shape.bit_size : static_cast<unsigned>(bytes.size() * 8);
    return {value_of(object.shape, bytes), bits};
}

Datum Evaluator::text_at(const Term& term) {
    if (term.operands[0].is_object()) {
        const Found found = find(term.operands[0]);
        if (!found.type) return {};
        std::string text(std::min(found.type->size, term.number), '\0');
        if (!text.empty() && !found.storage.read(moment_.memory, std::as_writable_bytes(std::span(text))))
            return {};
        return {std::move(text)};
    }
    const Address pointer = integer_of(value(term.operands[0]).value).value_or(0);
    if (pointer == 0) return {};
    std::string text(term.number, '\0');
    text.resize(moment_.memory.read_some(pointer, std::as_writable_bytes(std::span(text))));
    const std::size_t end = text.find('\0');
    if (end == std::string::npos && text.size() < term.number) return {};
    return {text.substr(0, end)};
}

Datum Evaluator::register_value(const Term& term) const {
    std::optional<std::uint64_t> pattern;
    if (moment_.walk != nullptr && !moment_.walk->registers.empty())
        pattern = arch::register_named(moment_.walk->registers.front().registers, term.word);
    else if (moment_.hit != nullptr)
        pattern = recorded_register(*moment_.hit, term.word);
    if (!pattern) return {};
    const auto bits = static_cast<unsigned>(term.number);
    return {typed_integer(*pattern, bits, *term.shape.type), bits};
}

Datum Evaluator::hit_field(Term::Field field) const {
    const Hit* hit = moment_.hit;
    if (hit == nullptr) return {};
    const auto bits = static_cast<unsigned>(hit->size == 0 || hit->size > 8 ? 64 : hit->size * 8);
    switch (field) {
    case Term::Field::old_value:
        return {hit->old_value, bits};
    case Term::Field::new_value:
        return {hit->approximate ? Value() : hit->new_value, bits};
    case Term::Field::pid:
        return {std::int64_t{hit->pid.value}, 32};
    case Term::Field::tid:
        return {std::int64_t{hit->tid.value}, 32};
    default:
        return hit->cpu < 0 ? Datum{} : Datum{std::int64_t{hit->cpu}, 32};
    }
}

Datum Evaluator::binary(const Term& term) {
    const Datum left = value(term.operands[0]);
    if (term.op == Operator::logical_and && truth_of(left.value) == false) return {false};
    if (term.op == Operator::logical_or && truth_of(left.value) == true) return {true};
    return combine(term, left, value(term.operands[1]));
}

Datum Evaluator::value(const Term& term) {
    switch (term.kind) {
    case Term::Kind::constant:
        return term.constant;
    case Term::Kind::load:
        return load(term.operands[0]);
    case Term::Kind::address: {
        const auto address = locate(term.operands[0]).address;
        return address ? Datum{Pointer{*address}, static_cast<unsigned>(term.shape.type->size * 8)} : Datum{};
    }
    case Term::Kind::text:
        return text_at(term);
    case Term::Kind::variant_name:
        return variant_name(*term.shape.type, value(term.operands[0]).value);
    case Term::Kind::register_value:
        return register_value(term);
    case Term::Kind::returned:
        if (moment_.walk == nullptr || moment_.walk->registers.empty()) return {};
        return convert({arch::returned_value(moment_.walk->registers.front().registers) & term.number},
                       *term.shape.type);
    case Term::Kind::hit_field:
        return hit_field(term.field);
    case Term::Kind::shown:
        if (moment_.hit != nullptr)
            for (const auto& [text, shown] : moment_.hit->show)
                if (text == term.word) return {shown};
        return term.operands.empty() ? Datum{} : value(term.operands[0]);
    case Term::Kind::unary:
        return apply(term.op, value(term.operands[0]));
    case Term::Kind::binary:
        return binary(term);
    case Term::Kind::conditional: {
        const auto truth = truth_of(value(term.operands[0]).value);
        return truth ? value(term.operands[*truth ? 1 : 2]) : Datum{};
    }
    case Term::Kind::conversion:
        return convert(value(term.operands[0]), *term.shape.type);
    default:
        return load(term);
    }
}

}  // namespace trapline::expr
