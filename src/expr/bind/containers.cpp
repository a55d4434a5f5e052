// What is in a container, in whichever language. The files of expr/languages know the layouts.
#include <fmt/format.h>

#include <algorithm>

#include "expr/bind/binder.hpp"
#include "expr/path.hpp"

namespace trapline::expr {

const Container* Binder::container_in(const Term& object) {
    if (!object.is_object() || !containers_) return nullptr;
    const Container* container = containers_->of(object.shape.type);
    return container != nullptr && container->problem.empty() ? container : nullptr;
}

void Binder::check_layout(const Term& object) {
    const Container* container =
        object.is_object() && containers_ ? containers_->of(object.shape.type) : nullptr;
    if (container != nullptr && !container->problem.empty())
        refuse(container->problem, "name one of its members, or give a length in bytes",
               Error::Kind::unsupported);
}

Term Binder::reach(Term container, const Accessor& accessor, std::string path, std::vector<Term> subscripts) {
    const Field& field = accessor.field;
    const auto owner = container.shape.type;
    const auto outer = container.shape.container;
    const Container* kind = container_in(container);
    Term term = accessor.search ? searched_for(std::move(container), accessor, std::move(subscripts))
                                : part_term(std::move(container), field.offset, field.type, {});
    term.shape.path = std::move(path);
    term.shape.range.end = accessor.formula ? accessor.formula->size() : field.size();
    term.shape.bit_offset = field.bit_offset;
    term.shape.bit_size = field.bit_size;
    term.shape.formula = accessor.formula;
    // What a shared pointer points to may outlive it. Its count goes with the last of the owners.
    if (kind != nullptr && (kind->entries ? kind->element || kind->kind != Container::Kind::holder
                                          : kind->pointer && accessor.search))
        term.shape.container = owner;
    else if (!accessor.search || accessor.home == Accessor::Home::inside)
        term.shape.container = outer;
    if (accessor.home == Accessor::Home::nowhere)
        term.no_address = fmt::format("{} is worked out, and is in no memory", quote(term.shape.path));
    return term;
}

Term Binder::searched_for(Term container, const Accessor& accessor, std::vector<Term> subscripts) {
    if (!container.no_value.empty())
        refuse(container.no_value, "name a place where it has a value, with --at FILE:LINE");
    if (container.has_type(debuginfo::Type::Kind::dynamic_array) && !container.no_address.empty())
        refuse(container.no_address, "name a line with --at FILE:LINE, or build that file with -O0");
    needs_.pointers = true;
    if (container.kind == Term::Kind::fixed)
        need_global({container.number, container.number + std::max<std::uint64_t>(container.size(), 1)});
    Term term = object_term(Term::Kind::held, accessor.field.type, {});
    if (accessor.home == Accessor::Home::inside) term.no_address = container.no_address;
    term.number = accessor.field.offset;
    term.search = accessor.search;
    term.varies = term.has_type(debuginfo::Type::Kind::array) && !accessor.field.type->count;
    term.operands = std::move(subscripts);
    term.operands.insert(term.operands.begin(), std::move(container));
    return term;
}

Term Binder::contents(Term object) {
    if (object.has_type(debuginfo::Type::Kind::dynamic_array)) check_layout(object);
    const Container* container = container_in(object);
    if (container == nullptr || !container->is_its_target) return object;
    std::string path = object.shape.path;
    return reach(std::move(object), container->target, std::move(path));
}

bool Binder::look_through(Term& object) {
    std::string path = object.shape.path;
    const Container* container = container_in(object);
    if (container != nullptr && container->lends_members) {
        object = reach(std::move(object), container->target, std::move(path));
        return true;
    }
    const auto pointer = object.shape.type;
    if (!object.has_type(debuginfo::Type::Kind::pointer) || !types_ ||
        !Language::of(pointer.get()).indexes_through(*pointer, *types_->pointee(*pointer)))
        return false;
    object = dereference(std::move(object));
    object.shape.path = std::move(path);
    return true;
}

std::optional<Term> Binder::smart_pointer(const Term& object) {
    const Container* container = container_in(object);
    if (container == nullptr || !container->pointer) return {};
    return reach(object, {container->pointer}, object.shape.path);
}

std::optional<Term> Binder::part_named(Term object, const std::string& name, const std::string& path,
                                       std::vector<Term> arguments) {
    for (int depth = 0; depth < max_wrappers; ++depth) {
        const auto type = object.shape.type;
        if (object.has_type(debuginfo::Type::Kind::array) && type->count && arguments.empty() &&
            (name == "size" || name == "len") && !Language::of(type.get()).subscripts_in_parentheses())
            return constant_term({*type->count});
        const Container* container = container_in(object);
        if (container != nullptr)
            for (const auto& [own, accessor] : container->parts)
                if (debuginfo::same_types(own, name))
                    return reach(std::move(object), accessor, path, std::move(arguments));
        if (!look_through(object)) break;
    }
    check_layout(object);
    return {};
}

void Binder::note_if_container(const Term& object, const std::string& typed) {
    const Container* container = container_in(object);
    if (container == nullptr || container->kind > Container::Kind::text || !container->element) return;
    doubt_ = printable(fmt::format(
        "'{0}' is the container's own {1} bytes; for what it holds, watch '{2}{3}' or add --show '{0}'",
        typed, object.size(), as_operand(typed),
        container->range      ? "[..]"
        : container->has_keys ? "[KEY]"
                              : "[INDEX]"));
}

Term Binder::key(const Node& node) {
    Term term = value(bind(node));
    const bool is_text = term.kind == Term::Kind::text || (term.shape.type && term.shape.type->is_text());
    if (term.shape.type && !term.shape.type->is_scalar() && !is_text) refuse_type(term, "a number or text");
    return term;
}

Term Binder::subscript_of_container(Term object, const Container& container, const Node& node) {
    std::string path = object.shape.path;
    const bool is_slice = node.kind == Node::Kind::slice;
    if (!(is_slice ? container.range : container.element))
        refuse(fmt::format("trapline cannot find {} in {}", is_slice ? "a slice" : "an element",
                           object.shape.type->name),
               "stop where a pointer or a reference leads to the element, with --at",
               Error::Kind::unsupported);
    Term first = container.has_keys ? key(node.operands[1]) : integer(node.operands[1]);
    const auto start = container.has_keys ? std::nullopt : constant_integer(first);
    if (container.has_keys) {
        const bool has_text_keys = !container.entry_types.back()->is_scalar();
        const bool is_text = std::holds_alternative<std::string>(first.constant.value) ||
                             (first.shape.type && first.shape.type->is_text());
        if (has_text_keys != is_text && first.kind != Term::Kind::hit_field)
            refuse(fmt::format("the keys of {} have the type {}", quote(path),
                               container.entry_types.back()->name));
    }
    if (start && static_cast<std::int64_t>(*start) < 0)
        refuse(fmt::format("{} is before the start of {}", quote(node.text), quote(path)));
    const std::string from = start ? std::to_string(*start) : node.operands[1].text;
    if (!is_slice) {
        add_subscript(path, from);
        return reach(std::move(object), container.element, std::move(path), terms(std::move(first)));
    }
    const bool has_end = node.operands.size() > 2;
    const auto bound = [&](const Term& term) {
        const auto value = constant_integer(term);
        if (!value)
            refuse(fmt::format("the bounds of the slice {} must be constants", quote(node.text)),
                   "for a start that varies, write ARRAY[INDEX]/LEN");
        return *value;
    };
    const std::uint64_t begin = bound(first);
    const std::uint64_t stop = has_end ? bound(integer(node.operands[2])) : 0;
    add_subscript(path, from + ".." + (has_end ? std::to_string(stop) : ""));
    Accessor range = container.range;
    if (has_end) {
        if (stop <= begin)
            refuse(fmt::format("the slice {} is empty", quote(node.text)),
                   "its end is the first index that it leaves out");
        range.field.type =
            debuginfo::array_of(range.field.type->element, stop - begin, static_cast<std::int64_t>(begin));
        if (range.field.size() == 0) refuse(fmt::format("{} is beyond the address space", quote(node.text)));
    }
    Term bounds{.kind = Term::Kind::range,
                .operands = terms(std::move(first), has_end ? constant_term({stop - 1}) : constant_term({}))};
    return reach(std::move(object), range, std::move(path), terms(std::move(bounds)));
}

}  // namespace trapline::expr
