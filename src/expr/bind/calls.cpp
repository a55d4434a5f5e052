// What is written like a call. Nothing in the program is ever called: `v.size()` names what the method would
// return, and `a(i,j)` is an element of a Fortran array.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "expr/bind/binder.hpp"
#include "expr/path.hpp"

namespace trapline::expr {
namespace {

using debuginfo::Type;

std::span<const Node> arguments_of(const Node& call) {
    return std::span(call.operands).subspan(1);
}

bool is_one_of_words(std::string_view word, std::initializer_list<std::string_view> words) {
    return std::ranges::find(words, word) != words.end();
}

Term comparison_term(Operator op, Term left, Term right) {
    return operation_term(Term::Kind::binary, op, terms(std::move(left), std::move(right)));
}

/// The number of subscripts that a Fortran array takes; one for text.
std::size_t rank_of(const Type& array) {
    const Type& element = *array.element;
    return element.kind == Type::Kind::array && !element.is_text() ? 1 + rank_of(element) : 1;
}

/// `size`, `lbound` or `ubound` of a Fortran array whose bounds are constants. `dimension` counts from 1, and
/// is 0 for all.
std::optional<std::int64_t> fact_of_array(const Type& array, std::string_view name, std::uint64_t dimension) {
    std::int64_t size = 1;
    const Type* each = &array;
    for (std::size_t own = rank_of(array); own > 0 && each->count; --own, each = each->element.get()) {
        const auto count = static_cast<std::int64_t>(*each->count);
        if (own == dimension && name == "lbound") return each->first_index;
        if (own == dimension && name == "ubound") return each->first_index + count - 1;
        if (own == dimension && name == "size") return count;
        if (__builtin_mul_overflow(size, count, &size)) break;
        if (own == 1 && dimension == 0 && name == "size") return size;
    }
    return {};
}

/// A subscript as it stands in a path: with the values of its constants.
std::string subscript_text(const Term& subscript) {
    if (subscript.kind == Term::Kind::range)
        return subscript_text(subscript.operands[0]) + ":" + subscript_text(subscript.operands[1]);
    const auto constant = constant_integer(subscript);
    return constant ? std::to_string(static_cast<std::int64_t>(*constant)) : subscript.shape.path;
}

}  // namespace

/// `abs(x)`, `isnan(x)` and their kin, as any of the languages calls them.
std::optional<Term> Binder::function_of_number(std::string_view name, const Node& operand) {
    if (is_one_of_words(name, {"abs", "fabs"})) {
        const Term own = number(bind(operand));
        return operation_term(Term::Kind::conditional, {},
                              terms(comparison_term(Operator::less, own, constant_term({std::int64_t{0}})),
                                    operation_term(Term::Kind::unary, Operator::negate, terms(own)), own));
    }
    const bool is_nan = is_one_of_words(name, {"isnan", "is_nan", "ieee_is_nan"});
    const bool is_infinite = is_one_of_words(name, {"isinf", "is_infinite"});
    if (!is_nan && !is_infinite && !is_one_of_words(name, {"isfinite", "is_finite", "ieee_is_finite"}))
        return {};
    const Term real = number(bind(operand));
    if (is_nan) return comparison_term(Operator::not_equal, real, real);
    constexpr double infinity = std::numeric_limits<double>::infinity();
    return comparison_term(
        is_infinite ? Operator::logical_or : Operator::logical_and,
        comparison_term(is_infinite ? Operator::equal : Operator::less, real, constant_term({infinity})),
        comparison_term(is_infinite ? Operator::equal : Operator::greater, real, constant_term({-infinity})));
}

/// `len(x)`, `size(a, 2)`, `Rc::strong_count(&x)` or `std::get<0>(v)`. Nothing if the first argument has no
/// such part: then the name may be that of a Fortran array.
std::optional<Term> Binder::function_of_container(const Node& call) {
    const auto arguments = arguments_of(call);
    const std::string& typed = call.operands[0].name.path.back();
    const std::string name = typed.starts_with("get<") ? typed : debuginfo::lower_case(typed);
    if (!is_one_of_words(debuginfo::without_arguments(name),
                         {"len", "cap", "size", "allocated", "associated", "loc", "lbound", "ubound",
                          "strong_count", "weak_count", "get"}) ||
        arguments.empty() ||
        arguments.size() > (is_one_of_words(name, {"size", "lbound", "ubound"}) ? 2 : 1) ||
        arguments[0].kind == Node::Kind::range)
        return {};
    Term object = bind(arguments[0].kind == Node::Kind::address_of ? arguments[0].operands[0] : arguments[0]);
    const bool is_fortran = Language::of(object.shape.type.get()).subscripts_in_parentheses();
    // A Fortran pointer's name stands for its target, so these are the ways to the pointer itself.
    if (object.kind == Term::Kind::pointee && is_fortran &&
        is_one_of_words(name, {"loc", "associated", "allocated"})) {
        Term pointer = std::move(object.operands[0]);
        if (name != "loc")
            return comparison_term(Operator::not_equal, std::move(pointer), constant_term({Pointer{}}));
        if (pointer.kind != Term::Kind::load) return pointer;
        Term stored = std::move(pointer.operands[0]);
        stored.shape = {stored.shape.range, call.text, void_pointer()};
        return stored;
    }
    std::vector<Term> more;
    if (arguments.size() > 1 && arguments[1].kind != Node::Kind::range) more.push_back(integer(arguments[1]));
    if (is_fortran && object.has_type(Type::Kind::array))
        if (const auto known = fact_of_array(*object.shape.type, name,
                                             more.empty() ? 0 : constant_integer(more[0]).value_or(-1)))
            return constant_term({*known});
    auto part = part_named(object, name, call.text, std::move(more));
    if (!part && container_in(object) != nullptr) refuse_method(object, typed);
    return part;
}

void Binder::refuse_method(const Term& object, const std::string& name) {
    if (!object.shape.type) refuse_type(object, "a container");
    std::vector<std::string> known;
    std::string remedy = "name the member that holds the result";
    if (const Container* container = container_in(object)) {
        for (const auto& [own, accessor] : container->parts) known.push_back(own);
        if (!known.empty()) remedy = "it knows " + join(known, ", ");
        if (!container->why_parts_lack.empty()) remedy += "; " + container->why_parts_lack;
    } else {
        NearestNames nearest(name);
        for (const Place& member : children_of({object.shape.range, "", object.shape.type}, 1000))
            nearest.consider(member.path.substr(1));
        if (!nearest.suggestion().empty()) remedy += "; " + nearest.suggestion();
    }
    refuse(fmt::format("functions cannot be called, and trapline does not know what {} gives for {}",
                       quote(name), object.shape.type->name),
           remedy);
}

Term Binder::method(const Node& call) {
    const Node& callee = call.operands[0];
    const std::string& name = callee.name.path.back();
    if (auto test = function_of_number(name, callee.operands[0])) return std::move(*test);
    Term object = with_its_fields(bind(callee.operands[0]));
    if (callee.kind == Node::Kind::arrow) object = dereference(std::move(object));
    std::string path = object.shape.path;
    add_member(path, name + "()");
    if (Language::of(object.shape.type.get()).gives_its_receiver(name, object.shape.path)) {
        object.shape.path = std::move(path);
        return object;
    }
    if (object.has_type(Type::Kind::pointer) && !look_through(object))
        object = dereference(std::move(object));
    if (auto part = part_named(object, name, path)) return through_reference(std::move(*part));
    if (is_one_of_words(name, {"empty", "is_empty"}))
        if (auto size = part_named(object, name == "empty" ? "size" : "len", path))
            return comparison_term(Operator::equal, number(std::move(*size)),
                                   constant_term({std::int64_t{0}}));
    refuse_method(object, name);
}

Term Binder::bind_call(const Node& call) {
    const Node& callee = call.operands[0];
    const auto arguments = arguments_of(call);
    const bool is_member = callee.kind == Node::Kind::member || callee.kind == Node::Kind::arrow;
    if (is_member && arguments.empty()) return method(call);
    if (callee.kind == Node::Kind::member && callee.name.path.back() == "at" && arguments.size() == 1)
        return subscript(
            {.kind = Node::Kind::index, .operands = {callee.operands[0], arguments[0]}, .text = call.text});
    if (callee.kind == Node::Kind::name && !callee.name.path.empty() && !arguments.empty()) {
        if (arguments.size() == 1 && arguments[0].kind != Node::Kind::range)
            if (auto test = function_of_number(debuginfo::lower_case(callee.name.path.back()), arguments[0]))
                return std::move(*test);
        if (auto part = space_ != nullptr ? function_of_container(call) : std::nullopt)
            return std::move(*part);
    }
    Term array = bind(callee);
    if (!Language::of(array.shape.type.get()).subscripts_in_parentheses() ||
        array.has_type(Type::Kind::function))
        refuse("functions cannot be called", array.has_type(Type::Kind::function)
                                                 ? "write just the name"
                                                 : "write an element as NAME[INDEX]");
    return subscripts_in_parentheses(std::move(array), call);
}

Term Binder::subscripts_in_parentheses(Term array, const Node& call) {
    check_layout(array);
    const Container* container = container_in(array);
    const bool is_described = container != nullptr && container->element;
    if (!is_described && (!array.has_type(Type::Kind::array) || array.varies)) refuse_type(array, "an array");
    const std::size_t rank = is_described ? container->rank : rank_of(*array.shape.type);
    if (arguments_of(call).size() != rank)
        refuse(fmt::format("{} has the type {}, and takes {} subscript{}", quote(array.shape.path),
                           array.shape.type->name, rank, rank == 1 ? "" : "s"));
    std::vector<Term> subscripts;
    std::vector<std::string> texts;
    bool is_section = false;
    bool has_gaps_after = false;  // Those so far take a part of what they could.
    for (const Node& argument : arguments_of(call)) {
        const bool is_range = argument.kind == Node::Kind::range;
        if (is_range && has_gaps_after)
            refuse(fmt::format("the elements of {} do not lie side by side", quote(call.text)),
                   "write : for each subscript before the last range, or name the whole array");
        const auto end = [&](const Node& node) {
            return node.text.empty() ? constant_term({}) : integer(node);
        };
        subscripts.push_back(
            is_range ? Term{.kind = Term::Kind::range,
                            .operands = terms(end(argument.operands[0]), end(argument.operands[1]))}
                     : integer(argument));
        texts.push_back(subscript_text(subscripts.back()));
        is_section = is_section || is_range;
        has_gaps_after = has_gaps_after || texts.back() != ":";
    }
    std::string path = fmt::format("{}({})", as_operand(array.shape.path), join(texts, ","));
    if (is_described)
        return reach(std::move(array), is_section ? container->range : container->element, std::move(path),
                     std::move(subscripts));
    const auto whole = array.shape;
    while (!subscripts.empty()) {
        array = along_last_dimension(std::move(array), subscripts.back(), whole);
        if (subscripts.back().kind == Term::Kind::range) break;
        subscripts.pop_back();
    }
    array.shape.path = std::move(path);
    return array;
}

/// The element or section of an array whose bounds are constants.
Term Binder::along_last_dimension(Term array, const Term& subscript, const Place& whole) {
    const auto type = array.shape.type;
    const std::int64_t lowest = type->first_index;
    const auto highest = type->count ? std::optional<std::uint64_t>(lowest + *type->count - 1) : std::nullopt;
    if (type->element->size == 0) refuse(fmt::format("the size of {} is unknown", type->element->name));
    const bool is_range = subscript.kind == Term::Kind::range;
    const auto end = [&](std::size_t side, std::optional<std::uint64_t> own) {
        const Term& given = is_range ? subscript.operands[side] : subscript;
        return given.kind == Term::Kind::constant && !is_known(given.constant.value)
                   ? own
                   : constant_integer(given);
    };
    const std::optional<std::int64_t> first = end(0, lowest);
    const std::optional<std::int64_t> last = end(1, highest);
    if (is_range && (!first || !last)) refuse("the bounds of a section must be constants");
    if (!first || !last) {
        Term index = comparison_term(Operator::subtract, subscript, constant_term({lowest}));
        return element_term(part_term(std::move(array), 0, type->element, {}), std::move(index),
                            constant_term({type->count.value_or(std::numeric_limits<std::int64_t>::max())}));
    }
    const std::uint64_t skipped = static_cast<std::uint64_t>(*first) - lowest;
    std::int64_t offset = 0;
    if (*first < lowest || *last < *first || (highest && *last > static_cast<std::int64_t>(*highest)) ||
        __builtin_mul_overflow(skipped, type->element->size, &offset))
        refuse(fmt::format("the subscript {} is outside the bounds of {}", subscript_text(subscript),
                           quote(whole.path)),
               "its type is " + whole.type->name);
    return part_term(
        std::move(array), offset,
        is_range ? debuginfo::array_of(type->element, static_cast<std::uint64_t>(*last) - *first + 1, *first)
                 : type->element,
        {});
}

}  // namespace trapline::expr
