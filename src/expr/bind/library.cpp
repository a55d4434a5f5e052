// What is inside the pointers and containers of libstdc++ and libc++.
#include <algorithm>

#include "expr/bind/binder.hpp"

namespace trapline::expr {
namespace {

using MemberNames = std::initializer_list<std::string_view>;

/// Is it an instance of that template?
bool is_standard(const Term& object, std::string_view wanted) {
    if (!object.is_object() || !object.has_type(debuginfo::Type::Kind::record)) return false;
    const std::string& name = object.shape.type->own_name;
    return name.starts_with("std::") &&
           debuginfo::match_name({.path = {"std", std::string(wanted)}}, debuginfo::split_name(name)) ==
               debuginfo::Match::whole;
}

/// The first scalar of that kind, at any depth in `record`, that has one of the names that the libraries give
/// it.
std::optional<debuginfo::Member> inner_member(const debuginfo::Type& record, debuginfo::Type::Kind kind,
                                              MemberNames names) {
    // A unique_ptr's deleter, which may be a pointer too, is the second element of a tuple.
    if (record.own_name.starts_with("std::_Head_base<1")) return {};
    for (const debuginfo::Member& member : record.members) {
        if (member.type->kind == kind && std::ranges::find(names, member.name) != names.end()) return member;
        if (auto inner = inner_member(*member.type, kind, names)) {
            inner->offset += member.offset;
            return inner;
        }
    }
    return {};
}

std::optional<Term> inner_term(const Term& object, MemberNames names,
                               debuginfo::Type::Kind kind = debuginfo::Type::Kind::pointer) {
    const auto member = inner_member(*object.shape.type, kind, names);
    if (!member) return {};
    return part_term(object, member->offset, member->type, object.shape.path);
}

}  // namespace

std::optional<Term> smart_pointer(const Term& object) {
    if (is_standard(object, "unique_ptr")) return inner_term(object, {"_M_head_impl", "__value_", "__ptr_"});
    if (is_standard(object, "shared_ptr") || is_standard(object, "weak_ptr"))
        return inner_term(object, {"_M_ptr", "__ptr_"});
    return {};
}

std::optional<Binder::Sequence> Binder::sequence_in(const Term& object) {
    if (is_standard(object, "vector")) {
        auto begin = inner_term(object, {"_M_start", "__begin_"});
        auto end = inner_term(object, {"_M_finish", "__end_"});
        if (!begin || !end) return {};
        return Sequence{*begin,
                        pointer_arithmetic(Operator::subtract, value(std::move(*end)), value(*begin))};
    }
    const bool is_string = is_standard(object, "basic_string") || is_standard(object, "basic_string_view");
    if (!is_string && !is_standard(object, "span")) return {};
    // libc++'s string is not among them: where its characters are depends on how many there are.
    if (object.shape.type->own_name.starts_with("std::__1::basic_string<")) return {};
    auto first = inner_term(object, {"_M_p", "_M_str", "_M_ptr", "__data", "__data_"});
    auto count = inner_term(object, {"_M_string_length", "_M_len", "_M_extent_value", "__size", "__size_"},
                            debuginfo::Type::Kind::integer);
    if (!first || !count) return {};
    const bool is_text = is_string && types().pointee(*first->shape.type)->is_character;
    return Sequence{std::move(*first), value(std::move(*count)), is_text};
}

}  // namespace trapline::expr
