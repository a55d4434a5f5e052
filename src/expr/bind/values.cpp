// Operators and casts.
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "expr/bind/binder.hpp"
#include "expr/path.hpp"

namespace trapline::expr {
namespace {

using TypeKind = debuginfo::Type::Kind;

bool is_string_literal(const Term& term) {
    return term.kind == Term::Kind::constant && std::holds_alternative<std::string>(term.constant.value);
}

/// In a recording a bare word may be an enumerator, which only its name can be compared with.
void allow_enumerator_name(Term& term, const Node& node, const Term& other) {
    const Term& inner =
        other.kind == Term::Kind::shown && !other.operands.empty() ? other.operands[0] : other;
    if (node.kind == Node::Kind::name && term.kind == Term::Kind::shown && inner.kind != Term::Kind::constant)
        term.operands.push_back(constant_term({node.name.path.back()}));
}

/// `Open` in `store.state == Open`.
std::optional<Term> enumerator_of(const debuginfo::TypePtr& type, const Node& node) {
    if (node.kind != Node::Kind::name || node.name.path.size() != 1 || !type) return {};
    for (const Enumerator& enumerator : type->enumerators)
        if (enumerator.name == node.name.path.front())
            return constant_term(convert({enumerator.number}, *type), type);
    return {};
}

bool names_hit_value(const Node& node) {
    return node.kind == Node::Kind::name && (node.text == "old" || node.text == "new");
}

}  // namespace

Term constant_term(Datum datum, debuginfo::TypePtr type) {
    return {.kind = Term::Kind::constant, .shape = {.type = std::move(type)}, .constant = std::move(datum)};
}

std::optional<Term> real_constant(const debuginfo::Name& name) {
    const std::string word = name.path.size() == 1 ? debuginfo::lower_case(name.text()) : "";
    if (word == "inf" || word == "infinity") return constant_term({std::numeric_limits<double>::infinity()});
    if (word == "nan") return constant_term({std::numeric_limits<double>::quiet_NaN()});
    return {};
}

std::optional<std::uint64_t> constant_integer(const Term& term) {
    return term.kind == Term::Kind::constant ? integer_of(term.constant.value) : std::nullopt;
}

Term operation_term(Term::Kind kind, Operator op, std::vector<Term> operands, debuginfo::TypePtr type) {
    Term term{.kind = kind, .shape = {.type = std::move(type)}, .operands = std::move(operands), .op = op};
    if (!std::ranges::all_of(term.operands,
                             [](const Term& each) { return each.kind == Term::Kind::constant; }))
        return term;
    const Datum& first = term.operands[0].constant;
    if (kind == Term::Kind::unary) return constant_term(apply(op, first));
    if (kind == Term::Kind::binary)
        return constant_term(apply(op, first, term.operands[1].constant), term.shape.type);
    if (kind == Term::Kind::conversion)
        return constant_term(convert(first, *term.shape.type), term.shape.type);
    return term;
}

Binder::Binder(std::string text, debuginfo::AddressSpace* space, Scope scope)
    : text_(std::move(text)), space_(space), scope_(std::move(scope)) {
    if (space != nullptr) containers_ = std::make_shared<Containers>(types_.emplace(*space));
}

debuginfo::TypeReader& Binder::types() {
    if (!types_)
        refuse("a recording has no types", "use old, new, pid, tid, cpu, registers and what --show recorded");
    return *types_;
}

void Binder::refuse(const std::string& problem, const std::string& remedy, Error::Kind kind) const {
    throw Error(kind, fmt::format("{}: {}", quote(text_), printable(problem)), printable(remedy));
}

void Binder::refuse_type(const Term& term, std::string_view wanted) const {
    const std::string name = quote(term.shape.path);
    if (term.shape.type)
        refuse(fmt::format("{} has the type {}, and is not {}", name, term.shape.type->name, wanted));
    if (term.module == nullptr)
        refuse(fmt::format("{} is not known to be {}", name, wanted),
               "give it a type with a cast, as in *(long *)");
    refuse(fmt::format("{} has no debug information, so its type is unknown", name),
           fmt::format("{}; without it, symbol+offset/LEN works, as in {}+0x8/4",
                       debuginfo::how_to_get_debug_information(*term.module), term.shape.path));
}

Term Binder::bind(const Node& node) {
    Term term = space_ != nullptr ? bind_live(node) : bind_recorded(node);
    if (!term.is_object()) term.shape.path = node.text;
    const debuginfo::TypePtr& type = is_hit_value(term) ? scope_.hit_type : term.shape.type;
    if (type && type->language == debuginfo::SourceLanguage::fortran) {
        has_met_fortran_ = true;
        // Its arguments are passed by reference.
        term.home = Term::Home::elsewhere;
    }
    return term;
}

Term Binder::bind_recorded(const Node& node) {
    if (node.kind == Node::Kind::literal) return constant_term(node.literal);
    if (node.kind == Node::Kind::name)
        if (auto builtin = builtin_name(node.name)) return std::move(*builtin);
    Term shown{.kind = Term::Kind::shown, .word = node.text};
    if (auto real = node.kind == Node::Kind::name ? real_constant(node.name) : std::nullopt)
        shown.operands.push_back(std::move(*real));
    if (node.kind == Node::Kind::call && node.operands.size() == 2 &&
        node.operands[0].kind == Node::Kind::name)
        if (auto test = function_of_number(node.operands[0].name.identifier(), node.operands[1]))
            shown.operands.push_back(std::move(*test));
    if (node.kind == Node::Kind::unary || node.kind == Node::Kind::binary ||
        node.kind == Node::Kind::conditional ||
        (node.kind == Node::Kind::cast && debuginfo::builtin_type(node.type.name.text())))
        shown.shape.type = shown.operands.emplace_back(bind_live(node)).shape.type;
    return shown;
}

Term Binder::bind_live(const Node& node) {
    switch (node.kind) {
    case Node::Kind::literal:
        return constant_term(node.literal);
    case Node::Kind::name:
        return through_reference(bind_name(node.name));
    case Node::Kind::member:
        if (const auto name = go_name(node)) return bind_name(*name);
        return through_reference(member(bind(node.operands[0]), node.name));
    case Node::Kind::arrow:
        return through_reference(member(dereference(bind(node.operands[0])), node.name));
    case Node::Kind::index:
    case Node::Kind::slice:
        return subscript(node);
    case Node::Kind::call:
        return bind_call(node);
    case Node::Kind::range:
        refuse(fmt::format("the range {} can only be a subscript", quote(node.text)));
    case Node::Kind::dereference: {
        Term pointer = bind(node.operands[0]);
        // As in gdb, a bare address points to an int.
        if (!pointer.shape.type && constant_integer(pointer))
            pointer.shape.type = debuginfo::pointer_to(debuginfo::builtin_type("int"), abi());
        return dereference(std::move(pointer));
    }
    case Node::Kind::address_of:
        return address_of(bind(node.operands[0]));
    case Node::Kind::unary:
        return operation_term(Term::Kind::unary, node.op, terms(number(bind(node.operands[0]))));
    case Node::Kind::binary:
        return bind_binary(node);
    case Node::Kind::conditional: {
        auto operands =
            terms(number(bind(node.operands[0])), bind_value(node.operands[1]), bind_value(node.operands[2]));
        auto type = operands[1].has_type(TypeKind::pointer) ? operands[1].shape.type : nullptr;
        return operation_term(Term::Kind::conditional, {}, std::move(operands), std::move(type));
    }
    case Node::Kind::cast:
        return bind_cast(node, false);
    default:
        return bind_size(node);
    }
}

void Binder::need_global(Range range) {
    if (std::ranges::find(needs_.globals, range) == needs_.globals.end()) needs_.globals.push_back(range);
}

/// For a string, and for characters that go on past the end of their struct.
std::optional<Term> Binder::text_value(const Term& object) {
    constexpr std::uint64_t longest_tail = 4096;
    const auto type = debuginfo::array_of(debuginfo::builtin_type("char"), {});
    Term text{.kind = Term::Kind::text,
              .shape = {.path = object.shape.path, .type = type},
              .number = max_value_size};
    if (const Container* string = container_in(object);
        string != nullptr && string->kind == Container::Kind::text) {
        text.operands.push_back(reach(object, string->range, object.shape.path));
    } else if (object.varies && object.shape.type->is_text()) {
        text.operands.push_back(object);
    } else if (object.is_tail && object.shape.type->is_text() && object.shape.type->count.value_or(1) == 1) {
        text.operands.push_back(address_of(object));
        text.number = longest_tail;
    } else {
        return {};
    }
    needs_.pointers = true;
    return text;
}

Binder::Shown Binder::prepare_text(const Term& bound) {
    const auto& type = bound.shape.type;
    if (!type || !containers_) return {};
    const bool is_c_string =
        !bound.is_object() && bound.has_type(TypeKind::pointer) && types().pointee(*type)->is_character;
    needs_.pointers_for_text = containers_->add_all_in(type) || is_c_string;
    return {containers_, is_c_string};
}

Term Binder::value(Term term) {
    if (!term.is_object()) return term;
    term = contents(std::move(term));
    if (term.has_type(TypeKind::function)) return address_of(std::move(term));
    if (auto pointer = smart_pointer(term)) term = std::move(*pointer);
    if (!term.no_value.empty())
        refuse(term.no_value, "name a place where it has a value, with --at FILE:LINE");
    if (auto text = text_value(term)) return std::move(*text);
    complete(term);
    if (term.size() == 0 && !term.varies)
        refuse(fmt::format("the size of {} is unknown", quote(term.shape.path)), "use a cast or a slice");
    if (term.size() > max_value_size)
        refuse(fmt::format("{} is {} bytes, and a value may have {}", quote(term.shape.path), term.size(),
                           max_value_size),
               "name a member, an element or a slice");
    if (term.kind != Term::Kind::fixed)
        needs_.pointers = needs_.pointers || term.home != Term::Home::stack;
    else
        need_global({term.number, term.number + term.size()});
    Term load{.kind = Term::Kind::load, .shape = term.shape, .module = term.module};
    load.operands.push_back(std::move(term));
    return load;
}

/// As an operand of arithmetic, where an array stands for its address.
Term Binder::number(Term term) {
    term = contents(std::move(term));
    if (term.has_type(TypeKind::array) && Language::of(term.shape.type.get()).subscripts_in_parentheses())
        refuse_type(term, "a number");
    if (term.is_object() && term.has_type(TypeKind::array)) {
        const std::string path = term.shape.path;
        auto element = term.shape.type->element;
        Term address = address_of(part_term(std::move(term), 0, std::move(element), path));
        address.shape.path = path;
        return address;
    }
    if (term.is_object() && !term.shape.type && term.size() > sizeof(Address))
        return address_of(std::move(term));
    term = value(std::move(term));
    if (term.shape.type && !term.shape.type->is_scalar()) refuse_type(term, "a number");
    if (is_string_literal(term)) refuse("a string can only be compared");
    return term;
}

Term Binder::integer(const Node& node) {
    Term term = number(bind(node));
    if (term.has_type(TypeKind::floating) || (term.kind == Term::Kind::constant && !constant_integer(term)))
        refuse(fmt::format("{} is not an integer", quote(node.text)));
    return term;
}

Term Binder::address_of(Term object) {
    object = contents(std::move(object));
    if (!object.is_object() || object.shape.bit_size != 0 || object.shape.formula)
        refuse(fmt::format("{} has no address", quote(object.shape.path)));
    if (!object.no_address.empty()) refuse(object.no_address);
    auto type =
        debuginfo::pointer_to(object.shape.type ? object.shape.type : debuginfo::builtin_type("void"), abi());
    const auto bits = static_cast<unsigned>(type->size * 8);
    Term address = object.kind == Term::Kind::fixed ? constant_term({Pointer{object.number}, bits})
                                                    : Term{.kind = Term::Kind::address};
    address.shape = {.path = "&" + object.shape.path, .type = std::move(type)};
    if (address.kind == Term::Kind::address) address.operands.push_back(std::move(object));
    return address;
}

/// In a 32-bit program an `int`, such as a register, can be an address, and must not bring its sign along.
Term Binder::as_address(Term value) {
    if (!arch::is_32_bit(abi()) || value.has_type(TypeKind::pointer)) return value;
    return operation_term(Term::Kind::conversion, {}, terms(std::move(value)), void_pointer());
}

Term Binder::compare_text(Operator op, Term left, Term right) {
    Term& other = is_string_literal(left) ? right : left;
    auto& literal = std::get<std::string>((is_string_literal(left) ? left : right).constant.value);
    if (const auto& type = is_hit_value(other) ? scope_.hit_type : other.shape.type; type && type->is_text())
        literal = Language::of(type.get()).stored_text(std::move(literal), *type);
    const std::size_t length = literal.size();
    check_layout(other);
    if (is_hit_value(other) && scope_.hit_type && scope_.hit_type->is_pointer())
        other.shape.type = scope_.hit_type;
    other = value(std::move(other));
    if (other.has_type(TypeKind::pointer) && types().pointee(*other.shape.type)->size <= 1) {
        needs_.pointers = true;
        other = {.kind = Term::Kind::text, .operands = terms(std::move(other)), .number = length + 1};
    } else if (other.shape.type && !other.shape.type->is_text() && !other.has_type(TypeKind::enumeration)) {
        refuse_type(other, "text");
    }
    return operation_term(Term::Kind::binary, op, terms(std::move(left), std::move(right)));
}

Term Binder::pointer_arithmetic(Operator op, Term left, Term right) {
    if (!left.has_type(TypeKind::pointer)) std::swap(left, right);
    const auto type = left.shape.type;
    const auto target = types_ ? types_->completed(types_->pointee(*type)) : type->element;
    Term stride = constant_term({static_cast<std::int64_t>(std::max<std::uint64_t>(target->size, 1))});
    if (right.has_type(TypeKind::pointer)) {
        if (op == Operator::add) refuse("two pointers cannot be added");
        Term bytes = operation_term(Term::Kind::binary, op, terms(std::move(left), std::move(right)));
        return operation_term(Term::Kind::binary, Operator::divide,
                              terms(std::move(bytes), std::move(stride)));
    }
    Term bytes =
        operation_term(Term::Kind::binary, Operator::multiply, terms(std::move(right), std::move(stride)));
    return operation_term(Term::Kind::binary, op, terms(std::move(left), std::move(bytes)), type);
}

/// `other` is the operand on the other side, if that has been bound.
Term Binder::bind_operand(const Node& binary, std::size_t side, const Term* other) {
    const Node& node = binary.operands[side];
    const bool beside_hit_value = scope_.at_hit && names_hit_value(binary.operands[1 - side]);
    const auto type = beside_hit_value ? scope_.hit_type : (other != nullptr ? other->shape.type : nullptr);
    if (auto enumerator = enumerator_of(type, node)) return std::move(*enumerator);
    equals_hit_value_ = beside_hit_value && node.kind == Node::Kind::name &&
                        (binary.op == Operator::equal || binary.op == Operator::not_equal);
    Term term = bind(node);
    equals_hit_value_ = false;
    return term;
}

/// `state == Idle`, `new != None` or `new == Some(5)`, where `left` is a Rust enum with data.
std::optional<Term> Binder::compare_variant(const Node& node, const Term& left) {
    const Node& right = node.operands[1];
    const Node& variant = right.kind == Node::Kind::call ? right.operands[0] : right;
    const auto type = is_hit_value(left) ? scope_.hit_type : left.shape.type;
    const auto is_named = [&](const debuginfo::Variant& each) {
        return each.fields.name == variant.name.identifier();
    };
    if ((node.op != Operator::equal && node.op != Operator::not_equal) || variant.kind != Node::Kind::name ||
        !type || std::ranges::none_of(type->variants, is_named))
        return {};
    Term held{.kind = Term::Kind::variant_name, .shape = {.type = type}, .operands = terms(value(left))};
    Term comparison = operation_term(Term::Kind::binary, node.op,
                                     terms(std::move(held), constant_term({variant.name.path.back()})));
    for (std::size_t index = 1; right.kind == Node::Kind::call && index < right.operands.size(); ++index) {
        const Node fields{.kind = Node::Kind::member,
                          .name = {.path = {variant.name.path.back()}},
                          .operands = {node.operands[0]}};
        const Node field{.kind = Node::Kind::member,
                         .name = {.path = {fmt::format("__{}", index - 1)}},
                         .operands = {fields}};
        Term same = bind_binary(
            {.kind = Node::Kind::binary, .op = node.op, .operands = {field, right.operands[index]}});
        comparison = operation_term(Term::Kind::binary,
                                    node.op == Operator::equal ? Operator::logical_and : Operator::logical_or,
                                    terms(std::move(comparison), std::move(same)));
    }
    return comparison;
}

Term Binder::bind_binary(const Node& node) {
    Term left = bind_operand(node, 0, nullptr);
    if (auto comparison = compare_variant(node, left)) return std::move(*comparison);
    Term right = bind_operand(node, 1, &left);
    if (const Container* container = container_in(left);
        container != nullptr && container->null_word && constant_integer(right) == 0)
        left = reach(left, {container->null_word}, left.shape.path);
    if (is_comparison(node.op) && (is_string_literal(left) || is_string_literal(right)))
        return compare_text(node.op, std::move(left), std::move(right));
    if (node.op == Operator::equal || node.op == Operator::not_equal) {
        if (left.kind == Term::Kind::hit_field || right.operands.empty())
            allow_enumerator_name(right, node.operands[1], left);
        if (right.kind == Term::Kind::hit_field) allow_enumerator_name(left, node.operands[0], right);
    }
    const bool is_sum = node.op == Operator::add || node.op == Operator::subtract;
    // `server+0x40` is in bytes inside a cast too.
    if (is_sum && left.is_object() &&
        (left.shape.type ? left.has_type(TypeKind::record) && !smart_pointer(left) : is_spec_)) {
        left.shape.type = nullptr;
        left = address_of(std::move(left));
    }
    left = number(std::move(left));
    right = number(std::move(right));
    if ((is_sum && left.has_type(TypeKind::pointer)) ||
        (node.op == Operator::add && right.has_type(TypeKind::pointer)))
        return pointer_arithmetic(node.op, std::move(left), std::move(right));
    return operation_term(Term::Kind::binary, node.op, terms(std::move(left), std::move(right)));
}

debuginfo::TypePtr Binder::type_from(const TypeSyntax& syntax) {
    debuginfo::TypePtr type = syntax.tagged ? nullptr : debuginfo::builtin_type(syntax.name.text(), abi());
    if (!type) {
        NearestNames nearest(syntax.name.identifier());
        const auto here = scope_.at ? space_->module_at(scope_.at->address) : std::nullopt;
        type = types().find(syntax.name, syntax.tagged, here ? here->module : nullptr, &nearest);
        if (!type)
            refuse(fmt::format("the debug information has no type named {}", quote(syntax.name.text())),
                   nearest.suggestion(), Error::Kind::not_found);
    }
    for (const auto& count : syntax.derivations)
        type = count ? debuginfo::array_of(types_ ? types_->completed(type) : type, count)
                     : debuginfo::pointer_to(type, abi());
    return type;
}

/// A cast of an object reads its memory as the type, unless C gives the cast a meaning and `as_object` is
/// false.
Term Binder::bind_cast(const Node& node, bool as_object) {
    auto type = type_from(node.type);
    Term operand = contents(bind(node.operands[0]));
    const bool to_pointer = type->is_pointer();
    const bool untyped = !operand.shape.type && !(to_pointer && operand.size() != type->size);
    if (operand.is_object() && (untyped || !type->is_scalar() || (as_object && !to_pointer))) {
        std::string path = fmt::format("({}){}", type->name, as_operand(operand.shape.path));
        return part_term(std::move(operand), 0, std::move(type), std::move(path));
    }
    if (!type->is_scalar())
        refuse(fmt::format("a value cannot be cast to {}", type->name),
               "cast an address to a pointer, and follow that with *");
    if (to_pointer && operand.is_object() && !operand.shape.type) operand = address_of(std::move(operand));
    return operation_term(Term::Kind::conversion, {}, terms(number(std::move(operand))), std::move(type));
}

/// The parser cannot tell the name of a type from that of a variable.
Term Binder::size_operand(const Node& node) {
    if (node.operands.empty()) return object_term(Term::Kind::fixed, type_from(node.type), node.text);
    const Node& operand = node.operands[0];
    try {
        return bind(operand);
    } catch (const Error& error) {
        const bool may_be_type = error.kind() == Error::Kind::not_found && operand.kind == Node::Kind::name &&
                                 !operand.name.path.empty();
        auto type = may_be_type ? types().find(operand.name, false, nullptr, nullptr) : nullptr;
        if (!type) throw;
        return object_term(Term::Kind::fixed, std::move(type), node.text);
    }
}

Term Binder::bind_size(const Node& node) {
    const Needs before = needs_;
    Term operand = size_operand(node);
    needs_ = before;
    if (operand.is_object()) complete(operand);
    const std::uint64_t size = operand.shape.type ? operand.shape.type->size : operand.size();
    if (size == 0) refuse(fmt::format("{} is unknown", quote(node.text)));
    return constant_term({size});
}

}  // namespace trapline::expr
