// What a SPEC means beyond C: an address names memory, a sum is in bytes, and a length may follow.
#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "expr/bind/binder.hpp"
#include "expr/path.hpp"

namespace trapline::expr {
namespace {

/// The outermost part of `whole` that starts at `offset` and has the length, if one is given.
std::optional<Place> part_starting_at(const Place& whole, std::uint64_t offset,
                                      std::optional<std::uint64_t> length) {
    Place part = whole;
    while (part.type && part.range.contains(offset)) {
        if (part.type->kind == debuginfo::Type::Kind::array && part.type->element->size > 0) {
            const std::uint64_t stride = part.type->element->size;
            const std::uint64_t index = (offset - part.range.begin) / stride;
            part.range = {part.range.begin + index * stride, part.range.begin + (index + 1) * stride};
            Language::of(part.type.get())
                .add_elements(part.path, *part.type,
                              static_cast<std::int64_t>(part.type->first_index + index), 1);
            part.type = debuginfo::TypePtr(part.type->element);
        } else {
            const auto members = children_of(part, std::numeric_limits<std::size_t>::max());
            const auto holder =
                std::ranges::find_if(members, [&](const Place& each) { return each.range.contains(offset); });
            if (holder == members.end() || holder->bit_size != 0) return {};
            part = *holder;
        }
        if (part.range.begin == offset && part.range.size() == length.value_or(part.range.size()))
            return part;
    }
    return {};
}

bool is_byte_offset(const Node& node) {
    return node.kind == Node::Kind::binary && (node.op == Operator::add || node.op == Operator::subtract);
}

bool is_followed(const Term& object) {
    return object.kind != Term::Kind::found &&
           (object.kind == Term::Kind::pointee ||
            (!object.operands.empty() && is_followed(object.operands[0])));
}

std::string remedy_for_no_address(const Term& object) {
    if (object.kind == Term::Kind::held) return "give it to --show or --if";
    if (!object.pieces.empty()) return "name its members or elements, or build with -O0";
    if (object.has_type(debuginfo::Type::Kind::pointer))
        return fmt::format("watch what it points to, *{}, or build with -O0", object.shape.path);
    return "only memory can be watched: build that file with -O0, or make the variable volatile";
}

}  // namespace

std::vector<CodePoint> Binder::frames_seen(const Term& bound) const {
    if (scope_.at && !scope_.returned) return {*scope_.at};
    if (wants_code_ && bound.kind == Term::Kind::fixed && needs_.lives_in.empty())
        return {{bound.number, bound.number}};
    return {needs_.lives_in.begin(), needs_.lives_in.end()};
}

/// An object stands for itself, and a value for what it points to.
Term Binder::spec_object(const Node& node) {
    Term term = node.kind == Node::Kind::cast ? bind_cast(node, true) : contents(bind(node));
    if (term.is_object()) return term;
    term.shape.path = node.text;
    if (node.kind == Node::Kind::call)
        refuse(fmt::format("{} is worked out, and is in no memory", quote(node.text)),
               "give it to --show or --if");
    if (term.has_type(debuginfo::Type::Kind::floating) ||
        (term.kind == Term::Kind::constant && !constant_integer(term)))
        refuse(fmt::format("{} is not an address", quote(node.text)));
    if (node.kind == Node::Kind::address_of) return contents(bind(node.operands[0]));
    if (term.has_type(debuginfo::Type::Kind::pointer) && types().pointee(*term.shape.type)->name != "void")
        return dereference(std::move(term));
    const auto address = constant_integer(term);
    Term object = object_term(address ? Term::Kind::fixed : Term::Kind::pointee, nullptr,
                              address ? fmt::format("{:#x}", *address) : node.text);
    object.number = address.value_or(0);
    if (!address) object.operands.push_back(as_address(std::move(term)));
    return object;
}

Term Binder::at_offset(Term base, std::uint64_t offset, bool backwards, std::optional<std::uint64_t> length) {
    if (base.kind == Term::Kind::fixed && (backwards ? offset > base.number : base.number + offset < offset))
        refuse("the offset leads out of the address space");
    if (base.is_module && (backwards || offset >= base.size()))
        refuse(fmt::format("{} spans only {:#x} bytes", base.shape.path, base.size()));
    if (base.has_type(debuginfo::Type::Kind::pointer) && offset != 0 && !length &&
        !base.shape.path.starts_with('*'))
        refuse(fmt::format("an offset counts from where the pointer {} is stored, not from where it points",
                           quote(base.shape.path)),
               fmt::format("write {}[{}{}] for an element, or add /LEN for the bytes beside the pointer",
                           base.shape.path, backwards ? "-" : "", offset));
    complete(base);
    const auto part = backwards ? std::nullopt : part_starting_at(base.shape, offset, length);
    if (part) return part_term(std::move(base), offset, part->type, part->path);
    if (offset == 0 && base.shape.type) return base;
    if (backwards) offset = 0 - offset;
    std::string path = base.shape.path;
    // A value is written without the star, as in `$return+8`.
    if (path.starts_with("*$") && base.kind == Term::Kind::pointee) path.erase(0, 1);
    add_offset(path, offset);
    return part_term(std::move(base), offset, nullptr, std::move(path));
}

void Binder::set_length(Term& object, std::uint64_t length) {
    Place& shape = object.shape;
    if (length == object.size()) return;
    if (std::exchange(object.varies, false) || std::exchange(shape.formula, nullptr)) shape.type = nullptr;
    if (shape.type && shape.type->kind == debuginfo::Type::Kind::record && length < object.size()) {
        if (const auto first = part_starting_at(shape, 0, length)) {
            shape = *first;
            return;
        }
    }
    // A struct or an array keeps its type, so that a hit still names the member.
    if (shape.type && shape.type->members.empty() && shape.type->kind != debuginfo::Type::Kind::array)
        shape.type = nullptr;
    shape.bit_offset = shape.bit_size = 0;
    shape.range.end = length;
}

Term Binder::bind_spec(const Spec& spec, const Node& root) {
    is_spec_ = true;
    wants_code_ = spec.access == Access::execute;
    const Node* what = &root;
    __int128_t offset = 0;
    for (; is_byte_offset(*what); what = what->operands.data()) {
        const Term addend = integer(what->operands[1]);
        const auto bytes = constant_integer(addend);
        if (!bytes)
            refuse(fmt::format("the offset {} is not a constant", quote(what->operands[1].text)),
                   "use an index or a cast; for a sum of variables, watch each and give the sum to --show");
        const bool is_signed = std::holds_alternative<std::int64_t>(addend.constant.value);
        offset += (what->op == Operator::add ? 1 : -1) *
                  (is_signed ? __int128_t{static_cast<std::int64_t>(*bytes)} : __int128_t{*bytes});
    }
    const __int128_t distance = offset < 0 ? -offset : offset;
    if (distance >> 64 != 0) refuse("the offset leads out of the address space");
    wants_types_ = what->kind != Node::Kind::name;
    scope_.every_entry = scope_.every_entry && wants_code_ && spec.what.root->kind == Node::Kind::name;
    Term object = spec_object(*what);
    if (what != &root)
        object = at_offset(std::move(object), static_cast<std::uint64_t>(distance), offset < 0, spec.length);
    if (!object.no_address.empty()) refuse(object.no_address, remedy_for_no_address(object));
    complete(object);
    if (!spec.length) note_if_container(object, spec.what.text);
    if (wants_code_) {
        object.shape = {.range = {0, 1}, .path = object.shape.path};
    } else if (spec.length) {
        set_length(object, *spec.length);
    } else if (object.size() == 0 && !object.varies) {
        if (object.has_type(debuginfo::Type::Kind::array) || object.has_type(debuginfo::Type::Kind::record))
            refuse(fmt::format("the size of {} is unknown", object.shape.type->name),
                   "give a length in bytes, as in /64");
        set_length(object, 1);
    }
    if (object.kind == Term::Kind::fixed && object.number + object.size() < object.number)
        refuse("it runs past the end of the address space");
    needs_.pointers = needs_.pointers || is_followed(object);
    return object;
}

}  // namespace trapline::expr
