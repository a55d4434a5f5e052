// Go: slices, strings and interfaces, and the length of a map or a channel.
#include <algorithm>

#include "expr/languages/language.hpp"

namespace trapline::expr {
namespace {

using debuginfo::Type;
using debuginfo::TypePtr;

/// A named slice or string type has the same members as one that has no name.
bool has_members(const Type& record, std::initializer_list<std::string_view> names) {
    return std::ranges::equal(record.members, names, {}, &debuginfo::Member::name);
}

class Go final : public Language {
public:
    std::optional<Container> container(const TypePtr& type, Containers& others) const override {
        const Field self{type};
        const bool is_string = has_members(*type, {"str", "len"});
        if (is_string || has_members(*type, {"array", "len", "cap"})) {
            const Field start = self.member({"str", "array"});
            const Field length = self.member({"len"});
            if (!start.is(Type::Kind::pointer) || !length.is(Type::Kind::integer)) return {};
            Container slice =
                array_of(others.types().pointee(*start.type), counted(start, length), is_string);
            slice.add({"len"}, {length});
            slice.add({"cap"}, {self.member({"cap"})});
            if (!is_string) slice.null_word = start;
            return slice;
        }
        if (has_members(*type, {"tab", "data"}) || has_members(*type, {"_type", "data"})) {
            Container handle{.kind = Container::Kind::handle};
            handle.null_word = self.member({"tab", "_type"});
            return handle;
        }
        // A map or a channel is a pointer to one of these.
        const bool is_map = type->own_name.starts_with("hash<") || type->own_name.starts_with("map<");
        if (!is_map && !type->own_name.starts_with("hchan<")) return {};
        Container table{.kind = Container::Kind::handle};
        table.add({"len"}, {self.member({"count", "used", "qcount"})});
        return table;
    }

    bool indexes_through(const Type& pointer, const Type& target) const override {
        return target.kind == Type::Kind::array || !pointer.name.starts_with('*');
    }

    Notation record_notation(const Type& /*record*/) const override { return {"{", "}", ": "}; }
};

}  // namespace

const Language& go_language() {
    static const Go language;
    return language;
}

}  // namespace trapline::expr
