// The bare names that a function's code can use besides its own variables: the members of `this`, and what a
// lambda has captured. And those that `--if` and `--show` take from the SPEC beside them.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "debuginfo/variables/local.hpp"
#include "expr/bind/binder.hpp"

namespace trapline::expr {
namespace {

bool has_member(const debuginfo::Type& record, const std::string& name) {
    return std::ranges::any_of(record.members, [&](const debuginfo::Member& member) {
        return member.name == name || (member.name.empty() && has_member(*member.type, name));
    });
}

}  // namespace

std::optional<Term> Binder::through_this(const std::string& name, const debuginfo::TypePtr& type,
                                         const std::function<Term()>& self) {
    if (!type->is_pointer()) return {};
    const auto object = types().completed(types().pointee(*type));
    // clang's `this` in a lambda is the closure, whose members are the captures.
    const auto captured = std::ranges::find(object->members, "this", &debuginfo::Member::name);
    const bool is_closure = captured != object->members.end();
    if (has_member(*object, name)) {
        Term term = member(self(), {.path = {name}});
        if (is_closure || object->own_name.ends_with("::")) term.shape.path = name;
        return term;
    }
    if (!is_closure) return {};
    const auto outer = [&] {
        Term term = member(self(), {.path = {"this"}});
        term.shape.path = "this";
        return term;
    };
    return through_this(name, captured->type, outer);
}

std::optional<Term> Binder::local_beside(const std::string& name, Misses& misses) {
    std::optional<Term> found;
    std::string owner;
    for (const CodePoint& point : scope_.beside) {
        debuginfo::LoadedModule loaded;
        auto scopes = scopes_of(point, loaded);
        if (scopes.empty()) continue;
        scopes.pop_back();
        const Dwarf_Die function = scopes.back();
        const std::string path = join(types().ancestry().qualified_name(function), "::");
        if (found && path == owner) continue;
        const auto on_stack = [&](Dwarf_Die variable, const std::string& word) {
            auto term = static_local(loaded, variable, word);
            return term ? std::move(*term) : local_on_stack({.path = {word}}, loaded, function, variable);
        };
        auto variable = debuginfo::variable_in_scope(scopes, name, &misses.nearest);
        // A local's SPEC is placed where its function starts, which is outside every block.
        if (const auto inner = debuginfo::variables_of(function, name); !variable && !inner.empty())
            variable = inner.front();
        const auto self = debuginfo::variable_in_scope(scopes, "this");
        std::optional<Term> term;
        if (self && (!variable || name == "this"))
            term = through_this(name, types().type_of(*loaded.module, *self),
                                [&] { return on_stack(*self, "this"); });
        if (!term && variable) term = on_stack(*variable, name);
        if (!term) continue;
        if (found && debuginfo::without_arguments(path) != debuginfo::without_arguments(owner))
            refuse(fmt::format("both {} and {} have a variable {}", owner, path, quote(name)),
                   fmt::format("write {0}::{2} or {1}::{2}", owner, path, name));
        if (!found) found = std::move(term);
        owner = path;
    }
    return found;
}

}  // namespace trapline::expr
