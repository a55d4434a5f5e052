// Members, elements and what pointers point to.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "expr/bind/binder.hpp"
#include "expr/path.hpp"

namespace trapline::expr {
namespace {

using debuginfo::Member;
using debuginfo::Type;

/// The way from a record down to one of its members.
using MemberRoute = std::vector<const Member*>;

/// Bounds the search of a class whose bases, in broken DWARF, branch without end.
constexpr std::size_t max_members_searched = 100'000;

struct MemberSearch {
    const debuginfo::Name& name;
    NearestNames nearest;
    std::vector<MemberRoute> found = {};
    MemberRoute route = {};
    std::size_t searched = 0;

    /// `qualified` is whether a class on the way is the one that the name starts with.
    void look_in(const Type& record, bool qualified) {
        qualified = qualified || match_name(name.outer(), debuginfo::split_name(record.own_name)) !=
                                     debuginfo::Match::none;
        searched += record.members.size();
        const auto own = std::ranges::find(record.members, name.path.back(), &Member::name);
        if (qualified && own != record.members.end()) return add(*own);
        for (const Member& member : record.members) {
            nearest.consider(member.name);
            if (member.is_placed_base) continue;
            if ((!member.name.empty() && !member.is_embedded) || searched > max_members_searched) continue;
            route.push_back(&member);
            look_in(*member.type, qualified);
            route.pop_back();
        }
    }

    void add(const Member& member) {
        const auto is_shared = [](const MemberRoute& way) {
            return std::ranges::any_of(way,
                                       [](const Member* step) { return step->virtual_location.has_value(); });
        };
        for (const MemberRoute& other : found)
            if (other.back() == &member && is_shared(other) && is_shared(route)) return;
        found.push_back(route);
        found.back().push_back(&member);
    }
};

Term derived_object(Term::Kind kind, Term object, debuginfo::TypePtr type, std::string path) {
    Term derived = object_term(kind, std::move(type), std::move(path));
    derived.home = object.home;
    derived.shape.container = object.shape.container;
    derived.no_address = object.no_address;
    derived.no_value = object.no_value;
    derived.operands.push_back(std::move(object));
    return derived;
}

Term member_term(Term object, const Member& member, const std::string& path) {
    if (member.virtual_location) {
        Term base = derived_object(Term::Kind::virtual_base, std::move(object), member.type, path);
        base.base_location = *member.virtual_location;
        return base;
    }
    const auto& siblings = object.shape.type->members;
    const bool is_tail = object.is_tail && member.offset == siblings.back().offset;
    Term part = part_term(std::move(object), member.offset, member.type, path);
    part.is_tail = is_tail;
    part.shape.range.end = member.size;
    part.shape.bit_offset = member.bit_offset;
    part.shape.bit_size = member.bit_size;
    return part;
}

}  // namespace

Term object_term(Term::Kind kind, debuginfo::TypePtr type, std::string path) {
    const Range range{0, type ? type->size : 0};
    return {.kind = kind, .shape = {range, std::move(path), std::move(type)}};
}

Term part_term(Term object, std::uint64_t offset, debuginfo::TypePtr type, std::string path) {
    auto pieces = std::exchange(object.pieces, {});
    for (const debuginfo::StaticPiece& piece : pieces) {
        const Range within{piece.offset, piece.offset + piece.range.size()};
        if (!type || !within.contains(Range{offset, offset + type->size})) continue;
        Term stored = object_term(Term::Kind::fixed, std::move(type), std::move(path));
        stored.number = piece.range.begin + (offset - piece.offset);
        return stored;
    }
    std::erase_if(pieces, [&](const debuginfo::StaticPiece& piece) { return piece.offset < offset; });
    for (debuginfo::StaticPiece& piece : pieces) piece.offset -= offset;
    const bool is_fixed = object.kind == Term::Kind::fixed;
    const std::uint64_t start = is_fixed ? object.number : 0;
    Term part = derived_object(is_fixed ? Term::Kind::fixed : Term::Kind::part, std::move(object),
                               std::move(type), std::move(path));
    part.number = start + offset;
    part.pieces = std::move(pieces);
    if (is_fixed) part.operands.clear();
    return part;
}

Term element_term(Term first, Term index, std::optional<Term> count) {
    auto type = first.shape.type;
    const std::uint64_t stride = first.size();
    if (const auto constant = count ? std::nullopt : constant_integer(index))
        return part_term(std::move(first), *constant * stride, std::move(type), {});
    Term element = derived_object(Term::Kind::element, std::move(first), std::move(type), {});
    element.number = stride;
    element.operands.push_back(std::move(index));
    if (count) element.operands.push_back(std::move(*count));
    return element;
}

void Binder::complete(Term& object) {
    if (!object.shape.type || !object.shape.type->is_incomplete) return;
    object.shape.type = types().completed(object.shape.type);
    if (object.shape.type->size != 0) object.shape.range.end = object.shape.type->size;
}

Term Binder::dereference(Term pointer) {
    if (is_hit_value(pointer)) pointer.shape.type = scope_.hit_type;
    std::string path = pointer.shape.path;
    path =
        path.find('+') == std::string::npos && !path.ends_with(' ') && path.find(" - ") == std::string::npos
            ? "*" + path
            : "*" + as_operand(path);
    if (pointer.is_object() && !pointer.shape.type) refuse_type(pointer, "a pointer");
    if (Language::of(pointer.shape.type.get()).gives_its_receiver("*", pointer.shape.path)) {
        pointer.shape.path = std::move(path);
        return pointer;
    }
    check_layout(pointer);
    if (const Container* container = container_in(pointer); container != nullptr && container->target)
        return reach(std::move(pointer), container->target, std::move(path));
    if (pointer.has_type(Type::Kind::record) && !smart_pointer(pointer)) refuse_type(pointer, "a pointer");
    if (pointer.is_object() && pointer.has_type(Type::Kind::array)) {
        auto element = pointer.shape.type->element;
        return part_term(std::move(pointer), 0, std::move(element), std::move(path));
    }
    pointer = value(std::move(pointer));
    if (!pointer.shape.type || !pointer.shape.type->is_pointer()) refuse_type(pointer, "a pointer");
    auto type = types().pointee(*pointer.shape.type);
    Term object = object_term(Term::Kind::pointee, type, path);
    object.is_tail = object.has_type(Type::Kind::record);
    if (const auto address = constant_integer(pointer)) {
        object.kind = Term::Kind::fixed;
        object.number = *address;
        return object;
    }
    // In `*(long *)($rdi + 8)`, the pointer that is followed is $rdi.
    while (pointer.kind == Term::Kind::conversion && pointer.has_type(Type::Kind::pointer))
        pointer = Term(std::move(pointer.operands[0]));
    const bool is_sum = pointer.kind == Term::Kind::binary && pointer.op == Operator::add;
    const auto offset = is_sum ? constant_integer(pointer.operands[1]) : std::nullopt;
    object.operands.push_back(as_address(std::move(offset ? pointer.operands[0] : pointer)));
    return offset ? part_term(std::move(object), *offset, std::move(type), std::move(path)) : object;
}

Term Binder::through_reference(Term object) {
    if (!object.has_type(Type::Kind::reference)) return object;
    const std::string path = object.shape.path;
    Term target = dereference(std::move(object));
    target.shape.path = path;
    return target;
}

Term Binder::with_its_fields(Term term) const {
    if (!is_hit_value(term) || !scope_.hit_type || scope_.hit_type->variants.empty()) return term;
    const auto find = [term](const Moment& moment, auto&) {
        const Value value = Evaluator(moment).value(term).value;
        if (const auto* bytes = std::get_if<Bytes>(&value)) {
            const auto all = std::as_bytes(std::span(bytes->data));
            return debuginfo::Storage{.bytes = {{all.begin(), all.end()}}};
        }
        const auto number = integer_of(value);
        return number ? debuginfo::storage_holding(*number) : debuginfo::Storage{};
    };
    Term object = frame_term(scope_.hit_type, term.shape.path, find);
    object.no_address = fmt::format("{} has no address", quote(term.shape.path));
    return object;
}

Term Binder::member(Term object, const debuginfo::Name& typed) {
    object = with_its_fields(std::move(object));
    if (object.has_type(Type::Kind::pointer) || is_hit_value(object)) object = dereference(std::move(object));
    const Language& language = Language::of(object.shape.type.get());
    debuginfo::Name name = typed;
    name.path.back() = language.member_name(name.path.back());
    std::optional<MemberSearch> search;
    for (int depth = 0; depth < max_wrappers; ++depth) {
        search.emplace(MemberSearch{name, NearestNames(name.path.back())});
        if (object.shape.type) search->look_in(*object.shape.type, name.path.size() == 1);
        if (search->found.empty() && object.shape.type && object.shape.type->is_incomplete) {
            complete(object);
            search->look_in(*object.shape.type, name.path.size() == 1);
        }
        if (!search->found.empty() || !look_through(object)) break;
    }
    if (!object.has_type(Type::Kind::record)) refuse_type(object, "a struct");
    const auto type = object.shape.type;
    std::string path = object.shape.path;
    if (search->found.size() > 1) {
        std::vector<std::string> spellings;
        for (const MemberRoute& route : search->found)
            add_member(spellings.emplace_back(path), route.front()->type->own_name + "::" + name.path.back());
        refuse(fmt::format("several bases of {} have a member '{}'", type->name, name.text()),
               "write one of: " + join(spellings, "  "));
    }
    language.add_member(path, name.text());
    if (search->found.size() == 1) {
        for (const Member* step : search->found.front()) {
            if (step->virtual_location) needs_.pointers = true;
            object = member_term(std::move(object), *step, path);
        }
        return object;
    }
    if (const Container* container = container_in(object);
        container != nullptr && container->parts.contains(name.text()))
        return reach(std::move(object), container->parts.at(name.text()), std::move(path));
    debuginfo::Name shared{.path = debuginfo::split_name(type->own_name), .rooted = true};
    shared.path.push_back(name.path.back());
    const auto statics = shared.path.size() > 1 ? find_symbols(*space_, shared, debuginfo::Wanted::variable,
                                                               debuginfo::Reach::mapped_files)
                                                : std::vector<debuginfo::Definition>();
    if (statics.size() == 1) return global(shared, statics.front());
    refuse_member(object, name, search->nearest);
}

void Binder::refuse_member(const Term& object, const debuginfo::Name& name, const NearestNames& nearest) {
    const auto& type = object.shape.type;
    if (type->only_declared)
        refuse(fmt::format("{} is only declared in the debug information, so its members are unknown",
                           type->name),
               "build the file that defines it with -g (with clang, add -fstandalone-debug); without that, "
               "symbol+offset/LEN works");
    std::string remedy = nearest.suggestion();
    std::vector<std::string> names;
    for (const Place& child : children_of({object.shape.range, "", type}, 12))
        names.push_back(child.path.substr(1));
    for (const debuginfo::Variant& variant : type->variants) names.push_back(variant.fields.name);
    if (remedy.empty() && !names.empty()) remedy = "its members include " + join(names, ", ");
    refuse(fmt::format("{} has no member named {}", type->name, quote(name.text())), remedy);
}

/// Element 0 of whatever can be indexed. Sets `count` if there is a bound.
Term Binder::first_element(Term array, std::optional<Term>& count) {
    if (array.has_type(Type::Kind::array)) {
        const auto known = array.shape.type->count;
        if (known && !(array.is_tail && *known == 1)) count = constant_term({*known});
    } else if (!array.has_type(Type::Kind::pointer) && !is_hit_value(array) && !smart_pointer(array)) {
        refuse_type(array, "an array");
    }
    Term first = dereference(std::move(array));
    if (first.size() == 0) complete(first);
    if (first.size() == 0)
        refuse(fmt::format("the size of {} is unknown", first.shape.type->name),
               "cast it to another pointer");
    return first;
}

Term Binder::subscript(const Node& node) {
    Term array = bind(node.operands[0]);
    for (int depth = 0; depth < max_wrappers && look_through(array);) ++depth;
    if (Language::of(array.shape.type.get()).subscripts_in_parentheses())
        refuse("Fortran has its subscripts in parentheses", fmt::format("write {}(...)", array.shape.path));
    // The elements of `*slice` and of `v[2..]` are found through the container, which has their count.
    if (array.varies && array.operands.size() > 1)
        refuse("a slice with an open end cannot be indexed", "index the whole");
    if (array.varies) array = Term(std::move(array.operands[0]));
    check_layout(array);
    if (const Container* container = container_in(array); container != nullptr && !container->pointer)
        return subscript_of_container(std::move(array), *container, node);
    std::string path = array.shape.path;
    const std::uint64_t base = array.has_type(Type::Kind::array) ? array.shape.type->first_index : 0;
    const bool is_slice = node.kind == Node::Kind::slice;
    std::optional<Term> count;
    Term first = first_element(std::move(array), count);
    Term index = integer(node.operands[1]);
    const auto start = constant_integer(index);
    const auto bound = count ? constant_integer(*count) : std::nullopt;
    auto stop = node.operands.size() > 2 ? constant_integer(integer(node.operands[2])) : bound;
    if (!is_slice && start) stop = *start + 1;
    if (is_slice && (!start || !stop))
        refuse(fmt::format("the bounds of the slice {} must be constants", quote(node.text)),
               "for a start that varies, write ARRAY[INDEX]/LEN");
    const bool is_negative = start && static_cast<std::int64_t>(*start) < 0;
    if (start && stop && bound && (*start >= *bound || *stop > *bound))
        refuse(fmt::format("{} is {} of {}", quote(node.text),
                           is_negative ? "before the start" : "past the end", quote(path)),
               fmt::format("it has {} elements, from [0] to [{}]", *bound, *bound - 1));
    std::int64_t offset = 0;
    if (start && __builtin_mul_overflow(static_cast<std::int64_t>(*start), first.size(), &offset))
        refuse(fmt::format("{} is beyond the address space", quote(node.text)));
    if (bound && start) count.reset();
    drop_slice(path);
    if (!start || !stop || !is_slice) {
        add_subscript(path, start ? fmt::format("{}", static_cast<std::int64_t>(base + *start))
                                  : node.operands[1].text);
        Term element = element_term(std::move(first), std::move(index), std::move(count));
        element.shape.path = std::move(path);
        return element;
    }
    if (*stop <= *start)
        refuse(fmt::format("the slice {} is empty", quote(node.text)),
               "its end is the first index that it leaves out");
    auto type =
        debuginfo::array_of(first.shape.type, *stop - *start, static_cast<std::int64_t>(base + *start));
    if (type->size == 0) refuse(fmt::format("{} is beyond the address space", quote(node.text)));
    add_subscript(path, fmt::format("{}..{}", base + *start, base + *stop));
    return part_term(std::move(first), offset, std::move(type), std::move(path));
}

}  // namespace trapline::expr
