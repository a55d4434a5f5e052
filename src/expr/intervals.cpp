// Which values of one input, such as `new`, can satisfy a condition.
//
// A comparison of the input with a constant changes its answer only next to that constant, or where the sign
// changes. So the condition is tried once for each stretch between such points, with all else unknown.
#include <set>

#include "expr/term.hpp"

namespace trapline::expr {
namespace {

/// The constant in `new < 5` or `5 > new`.
std::optional<std::uint64_t> threshold_of(const Term& term, const IsInput& is_input) {
    if (term.kind != Term::Kind::binary || !is_comparison(term.op)) return {};
    const Term& other = term.operands[is_input(term.operands[0]) ? 1 : 0];
    if (other.kind != Term::Kind::constant || !(is_input(term.operands[0]) || is_input(term.operands[1])))
        return {};
    return integer_of(other.constant.value);
}

void add_thresholds(const Term& term, const IsInput& is_input, std::vector<std::uint64_t>& thresholds) {
    if (const auto threshold = threshold_of(term, is_input)) thresholds.push_back(*threshold);
    for (const Term& operand : term.operands) add_thresholds(operand, is_input, thresholds);
}

/// Only the truth of the result means anything.
Datum try_condition(const Term& term, const IsInput& is_input, const Datum& candidate) {
    if (is_input(term)) return candidate;
    if (term.kind == Term::Kind::constant) return term.constant;
    if (term.kind == Term::Kind::unary && term.op == Operator::logical_not)
        return apply(term.op, try_condition(term.operands[0], is_input, candidate));
    const bool is_logical = term.kind == Term::Kind::binary &&
                            (term.op == Operator::logical_and || term.op == Operator::logical_or);
    if (!is_logical && !threshold_of(term, is_input)) return {};
    return combine(term, try_condition(term.operands[0], is_input, candidate),
                   try_condition(term.operands[1], is_input, candidate));
}

}  // namespace

std::optional<std::vector<Interval>> intervals_where_possible(const Term& condition, const IsInput& is_input,
                                                              const debuginfo::Type& type, unsigned bits) {
    const std::uint64_t highest = ~std::uint64_t{0} >> (64 - bits);
    std::vector<std::uint64_t> thresholds{0, 1, highest / 2};
    add_thresholds(condition, is_input, thresholds);
    for (const Enumerator& enumerator : type.enumerators) thresholds.push_back(enumerator.number);
    std::set<std::uint64_t> starts;
    for (const std::uint64_t threshold : thresholds)
        starts.insert({threshold & highest, (threshold + 1) & highest});

    std::vector<Interval> intervals;
    for (auto start = starts.begin(); start != starts.end(); ++start) {
        if (truth_of(try_condition(condition, is_input, {typed_integer(*start, bits, type), bits}).value) ==
            false)
            continue;
        const std::uint64_t last = std::next(start) == starts.end() ? highest : *std::next(start) - 1;
        if (!intervals.empty() && intervals.back().high + 1 == *start)
            intervals.back().high = last;
        else
            intervals.push_back({*start, last});
    }
    if (intervals.size() == 1 && intervals.front().low == 0 && intervals.front().high == highest) return {};
    return intervals;
}

std::optional<std::vector<Interval>> intervals_where_possible(const Term& condition, const Place& place) {
    const std::uint64_t size = place.range.size();
    const auto type = place.type ? place.type : debuginfo::builtin_type("uint64_t");
    if (size == 0 || size > 8 || place.bit_size != 0 || place.formula || !type->is_scalar() ||
        type->kind == debuginfo::Type::Kind::floating || (place.type && type->size != size))
        return {};
    const auto is_new_value = [](const Term& term) {
        return term.kind == Term::Kind::hit_field && term.field == Term::Field::new_value;
    };
    return intervals_where_possible(condition, is_new_value, *type, static_cast<unsigned>(size * 8));
}

}  // namespace trapline::expr
