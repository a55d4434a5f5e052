#include "expr/arithmetic.hpp"

#include <algorithm>
#include <cmath>
#include <compare>
#include <limits>

namespace trapline::expr {
namespace {

std::uint64_t wrapped(std::uint64_t pattern, unsigned bits, bool is_signed) {
    if (bits == 0 || bits >= 64) return pattern;
    const unsigned spare = 64 - bits;
    return is_signed ? static_cast<std::uint64_t>(static_cast<std::int64_t>(pattern << spare) >> spare)
                     : pattern << spare >> spare;
}

/// An integer after C's promotions: an int, unsigned, long or unsigned long.
struct Promoted {
    std::uint64_t pattern = 0;
    unsigned bits = 32;
    bool is_signed = true;

    Datum with(std::uint64_t result) const {
        result = wrapped(result, bits, is_signed);
        return {is_signed ? Value(static_cast<std::int64_t>(result)) : Value(result), bits};
    }
};

std::optional<Promoted> promoted(const Datum& datum) {
    const auto pattern = integer_of(datum.value);
    if (!pattern) return {};
    if (std::holds_alternative<bool>(datum.value)) return Promoted{*pattern};
    if (std::holds_alternative<Pointer>(datum.value))
        return Promoted{*pattern, datum.bits == 32 ? 32U : 64U, false};
    const bool is_signed = !std::holds_alternative<std::uint64_t>(datum.value) || datum.bits < 32;
    const bool fits = datum.bits <= 32 && wrapped(*pattern, 32, is_signed) == *pattern;
    return Promoted{*pattern, fits ? 32U : 64U, is_signed};
}

std::optional<double> real_of(const Datum& datum) {
    if (const auto* real = std::get_if<double>(&datum.value)) return *real;
    const auto number = promoted(datum);
    if (!number) return {};
    return number->is_signed ? static_cast<double>(static_cast<std::int64_t>(number->pattern))
                             : static_cast<double>(number->pattern);
}

Datum compared(Operator op, std::partial_ordering order) {
    switch (op) {
    case Operator::less:
        return {std::is_lt(order)};
    case Operator::less_equal:
        return {std::is_lteq(order)};
    case Operator::greater:
        return {std::is_gt(order)};
    case Operator::greater_equal:
        return {std::is_gteq(order)};
    case Operator::equal:
        return {std::is_eq(order)};
    case Operator::not_equal:
        return {std::is_neq(order)};
    default:
        return {};
    }
}

Datum real_of_width(double real, unsigned bits) {
    return bits == 32 ? Datum{static_cast<double>(static_cast<float>(real)), 32} : Datum{real};
}

Datum apply_to_reals(Operator op, const Datum& left, const Datum& right) {
    const auto first = real_of(left);
    const auto second = real_of(right);
    if (!first || !second) return {};
    const auto width = [](const Datum& datum) {
        return std::holds_alternative<double>(datum.value) ? datum.bits : 0;
    };
    const unsigned bits = std::max(width(left), width(right));
    switch (op) {
    case Operator::multiply:
        return real_of_width(*first * *second, bits);
    case Operator::divide:
        return real_of_width(*first / *second, bits);
    case Operator::add:
        return real_of_width(*first + *second, bits);
    case Operator::subtract:
        return real_of_width(*first - *second, bits);
    default:
        return compared(op, *first <=> *second);
    }
}

Datum shifted(Operator op, Promoted left, std::uint64_t count) {
    if (count >= left.bits) return {};
    if (op == Operator::shift_left) return left.with(left.pattern << count);
    return left.with(left.is_signed ? static_cast<std::int64_t>(left.pattern) >> count
                                    : left.pattern >> count);
}

Datum divided(Operator op, Promoted type, std::uint64_t left, std::uint64_t right) {
    if (right == 0) return {};
    const bool quotient = op == Operator::divide;
    if (!type.is_signed) return type.with(quotient ? left / right : left % right);
    const auto dividend = static_cast<std::int64_t>(left);
    const auto divisor = static_cast<std::int64_t>(right);
    if (divisor == -1) return type.with(quotient ? 0 - left : 0);  // The lowest long would trap.
    return type.with(quotient ? dividend / divisor : dividend % divisor);
}

Datum apply_to_integers(Operator op, Promoted left, Promoted right) {
    if (op == Operator::shift_left || op == Operator::shift_right) return shifted(op, left, right.pattern);
    Promoted type = left.bits >= right.bits ? left : right;
    if (left.bits == right.bits) type.is_signed = left.is_signed && right.is_signed;
    const std::uint64_t first = wrapped(left.pattern, type.bits, type.is_signed);
    const std::uint64_t second = wrapped(right.pattern, type.bits, type.is_signed);
    switch (op) {
    case Operator::multiply:
        return type.with(first * second);
    case Operator::divide:
    case Operator::remainder:
        return divided(op, type, first, second);
    case Operator::add:
        return type.with(first + second);
    case Operator::subtract:
        return type.with(first - second);
    case Operator::bit_and:
        return type.with(first & second);
    case Operator::bit_xor:
        return type.with(first ^ second);
    case Operator::bit_or:
        return type.with(first | second);
    default:
        return compared(op, type.is_signed
                                ? static_cast<std::int64_t>(first) <=> static_cast<std::int64_t>(second)
                                : first <=> second);
    }
}

/// What a value is to a comparison with a string.
const std::string* text_of(const Value& value) {
    if (const auto* enumerator = std::get_if<Enumerator>(&value)) return &enumerator->name;
    if (const auto* bytes = std::get_if<Bytes>(&value)) return &bytes->data;
    return std::get_if<std::string>(&value);
}

}  // namespace

std::optional<std::uint64_t> integer_of(const Value& value) noexcept {
    if (const auto* number = std::get_if<std::int64_t>(&value)) return *number;
    if (const auto* number = std::get_if<std::uint64_t>(&value)) return *number;
    if (const auto* truth = std::get_if<bool>(&value)) return *truth ? 1 : 0;
    if (const auto* pointer = std::get_if<Pointer>(&value)) return pointer->address;
    if (const auto* enumerator = std::get_if<Enumerator>(&value)) return enumerator->number;
    return {};
}

std::optional<bool> truth_of(const Value& value) noexcept {
    if (const auto pattern = integer_of(value)) return *pattern != 0;
    if (const auto* real = std::get_if<double>(&value)) return *real != 0;
    if (const auto* text = text_of(value)) return text->find_first_not_of('\0') != std::string::npos;
    return {};
}

Datum apply(Operator op, const Datum& left, const Datum& right) {
    if (op == Operator::logical_and || op == Operator::logical_or) {
        const bool decisive = op == Operator::logical_or;
        const auto first = truth_of(left.value);
        const auto second = truth_of(right.value);
        if (first == decisive || second == decisive) return {decisive};
        return first && second ? Datum{!decisive} : Datum{};
    }
    const auto first = promoted(left);
    const auto second = promoted(right);
    if (first && second) {
        Datum result = apply_to_integers(op, *first, *second);
        const bool from_pointer = std::holds_alternative<Pointer>(left.value);
        const bool by_pointer = std::holds_alternative<Pointer>(right.value);
        const std::uint64_t pattern = integer_of(result.value).value_or(0);
        if (op == Operator::subtract && from_pointer && by_pointer)
            return {static_cast<std::int64_t>(wrapped(pattern, result.bits, true))};
        if ((op == Operator::add || op == Operator::subtract) && from_pointer != by_pointer) {
            const unsigned bits = from_pointer ? first->bits : second->bits;
            return {Pointer{wrapped(pattern, bits, false)}, bits};
        }
        return result;
    }
    const auto* first_text = text_of(left.value);
    const auto* second_text = text_of(right.value);
    if (first_text != nullptr && second_text != nullptr) return compared(op, *first_text <=> *second_text);
    return apply_to_reals(op, left, right);
}

Datum apply(Operator op, const Datum& operand) {
    if (op == Operator::logical_not) {
        const auto truth = truth_of(operand.value);
        return truth ? Datum{!*truth} : Datum{};
    }
    if (const auto* real = std::get_if<double>(&operand.value)) {
        if (op == Operator::complement) return {};
        return {op == Operator::negate ? -*real : *real, operand.bits};
    }
    const auto number = promoted(operand);
    if (!number) return {};
    if (op == Operator::negate) return number->with(0 - number->pattern);
    return number->with(op == Operator::complement ? ~number->pattern : number->pattern);
}

Datum convert(const Datum& datum, const debuginfo::Type& type) {
    const auto bits = static_cast<unsigned>(std::min<std::uint64_t>(type.size, 8) * 8);
    if (type.kind == debuginfo::Type::Kind::floating) {
        const auto real = real_of(datum);
        return real ? real_of_width(*real, bits) : Datum{};
    }
    if (type.kind == debuginfo::Type::Kind::boolean) {
        const auto truth = truth_of(datum.value);
        return truth ? Datum{*truth} : Datum{};
    }
    auto pattern = integer_of(datum.value);
    if (const auto* real = std::get_if<double>(&datum.value)) {
        if (*real >= 0 && *real < 0x1p64) pattern = static_cast<std::uint64_t>(*real);
        if (*real < 0 && *real >= -0x1p63) pattern = static_cast<std::int64_t>(*real);
    }
    return pattern ? Datum{typed_integer(*pattern, bits, type), bits} : Datum{};
}

Value typed_integer(std::uint64_t pattern, unsigned bits, const debuginfo::Type& type) {
    pattern = wrapped(pattern, bits, type.is_signed);
    if (type.is_pointer()) return Pointer{pattern};
    // A bool that holds 65 has been overwritten, and "true" would hide that.
    if (type.kind == debuginfo::Type::Kind::boolean && pattern <= 1) return pattern != 0;
    for (const Enumerator& enumerator : type.enumerators)
        if (static_cast<std::uint64_t>(enumerator.number) == pattern) return enumerator;
    return type.is_signed ? Value(static_cast<std::int64_t>(pattern)) : Value(pattern);
}

}  // namespace trapline::expr
