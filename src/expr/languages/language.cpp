#include "expr/languages/language.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "expr/path.hpp"

namespace trapline::expr {

const Language& Language::of(const debuginfo::Type* type) {
    switch (type != nullptr ? type->language : debuginfo::SourceLanguage::c) {
    case debuginfo::SourceLanguage::rust:
        return rust_language();
    case debuginfo::SourceLanguage::go:
        return go_language();
    case debuginfo::SourceLanguage::fortran:
        return fortran_language();
    default:
        return cpp_language();
    }
}

void Language::add_member(std::string& path, std::string_view member) const {
    expr::add_member(path, member);
}

void Language::add_elements(std::string& path, const debuginfo::Type& /*array*/, std::int64_t first,
                            std::uint64_t count) const {
    drop_slice(path);
    add_subscript(path, count == 1 ? fmt::format("{}", first) : fmt::format("{}..{}", first, first + count));
}

const Container* Containers::of(const debuginfo::TypePtr& type) {
    using Kind = debuginfo::Type::Kind;
    if (!type || (type->kind != Kind::record && type->kind != Kind::dynamic_array)) return nullptr;
    const auto [entry, is_new] = known_.try_emplace(type);
    if (is_new) entry->second = Language::of(type.get()).container(type, *this);
    return known(type);
}

const Container* Containers::known(const debuginfo::TypePtr& type) const {
    const auto entry = known_.find(type);
    return entry != known_.end() && entry->second ? &*entry->second : nullptr;
}

bool Containers::add_all_in(const debuginfo::TypePtr& type) {
    // A value's text ends long before so many have been met.
    constexpr std::size_t most_types = 200;
    bool reads_outside = false;
    std::vector<debuginfo::TypePtr> met{type};
    const auto meet = [&](const debuginfo::TypePtr& inner) {
        if (inner && met.size() < most_types && std::ranges::find(met, inner) == met.end())
            met.push_back(inner);
    };
    for (std::size_t next = 0; next < met.size(); ++next) {
        const debuginfo::TypePtr each = met[next];
        const Container* container = of(each);
        if (container != nullptr && container->entries) {
            reads_outside = reads_outside || container->kind != Container::Kind::holder ||
                            (container->target && container->target.home == Accessor::Home::outside);
            std::ranges::for_each(container->entry_types, meet);
            continue;
        }
        if (each->kind == debuginfo::Type::Kind::array) meet(each->element);
        for (const debuginfo::Member& member : each->members) meet(member.type);
        for (const debuginfo::Variant& variant : each->variants) meet(variant.fields.type);
    }
    return reads_outside;
}

bool is_instance(const debuginfo::Type& type, std::string_view name) {
    return type.own_name.starts_with(name.substr(0, name.find(':'))) &&
           debuginfo::match_name({.path = debuginfo::split_name(name)},
                                 debuginfo::split_name(type.own_name)) == debuginfo::Match::whole;
}

bool is_function(const Frame& frame, std::string_view name) {
    return frame.function == name || std::ranges::find(frame.aliases, name) != frame.aliases.end();
}

const debuginfo::Variant* variant_with(const debuginfo::Type& record, std::uint64_t tag) {
    const std::uint64_t size = record.tag ? record.tag->size : 0;
    const std::uint64_t mask = size >= sizeof tag ? ~std::uint64_t{0} : (std::uint64_t{1} << size * 8) - 1;
    const debuginfo::Variant* other = nullptr;
    for (const debuginfo::Variant& variant : record.variants) {
        if (variant.tag && ((*variant.tag ^ tag) & mask) == 0) return &variant;
        if (!variant.tag) other = &variant;
    }
    return other;
}

const debuginfo::Variant* variant_in(const debuginfo::Type& record, const Reading& reading,
                                     const debuginfo::Storage& object) {
    const auto tag = record.tag ? reading.number(object, {record.tag->type, record.tag->offset}) : 0;
    return tag ? variant_with(record, *tag) : nullptr;
}

}  // namespace trapline::expr
