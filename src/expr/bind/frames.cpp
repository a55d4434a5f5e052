// Names that live in a frame: parameters, locals, `$return` and `$return_address`.
#include <fmt/format.h>

#include <algorithm>

#include "arch/abi.hpp"
#include "debuginfo/lookup/code.hpp"
#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/variables/array_layout.hpp"
#include "debuginfo/variables/local.hpp"
#include "expr/bind/binder.hpp"

namespace trapline::expr {
namespace {

using debuginfo::Definition;
using debuginfo::entry_tag;
using debuginfo::Local;
using debuginfo::Storage;

Range code_of(const Definition& function) {
    return {function.address(), function.address() + std::max<std::uint64_t>(function.symbol.size, 1)};
}

/// `Store` is the tail of its constructor's name, but `Store::opened` does not mean a variable of that.
bool is_only_class_name(const debuginfo::Name& name, const Definition& function) {
    const auto& path = function.path;
    // A Rust crate may be called `main`.
    return path.size() > 1 && name.identifier() != "main" &&
           debuginfo::without_arguments(path[path.size() - 2]) == name.identifier() &&
           (name.path.size() < 2 || name.outer().identifier() != name.identifier());
}

/// An automatic array of Fortran gets its memory only after the call has started.
Term unless_automatic(Term local, Dwarf_Die variable) {
    if (local.has_type(debuginfo::Type::Kind::dynamic_array) &&
        entry_tag(variable) != DW_TAG_formal_parameter &&
        !debuginfo::ArrayLayout::can_move(*local.shape.type))
        local.no_address =
            fmt::format("where {} will be is not known when the call starts", quote(local.shape.path));
    return local;
}

Error no_such_variable(const debuginfo::Name& name, const std::string& remedy) {
    return {Error::Kind::usage,
            fmt::format("the function {} has no variable named {}", quote(name.outer().text()),
                        quote(name.path.back())),
            printable(remedy)};
}

}  // namespace

Term frame_term(debuginfo::TypePtr type, std::string path, Term::Finder find) {
    Term term = object_term(Term::Kind::found, std::move(type), std::move(path));
    term.home = Term::Home::stack;
    term.find = std::move(find);
    return term;
}

std::string why_not_in_memory(const Local& local, const std::string& path) {
    if (!local.exists()) return fmt::format("the compiler has optimised {} out", quote(path));
    if (local.is_ever_in_memory())
        return fmt::format("{} is in a register there, not in memory", quote(path));
    return fmt::format("{} lives only in a register, and has no address", quote(path));
}

/// From the innermost block out to the function of `point`, and then the real function, which may be the
/// same.
std::vector<Dwarf_Die> Binder::scopes_of(const CodePoint& point, debuginfo::LoadedModule& loaded) {
    const auto module = space_->module_at(point.address);
    if (!module) return {};
    loaded = *module;
    auto scopes = loaded.module->scopes_at(point.address - loaded.bias);
    if (scopes.empty()) return {};
    // The place may also be the first instruction of a call that was inlined there.
    const Dwarf_Die real = scopes.back();
    auto innermost = scopes.begin();
    auto function = scopes.begin();
    for (; function + 1 != scopes.end(); ++function) {
        if (entry_tag(*function) == DW_TAG_lexical_block) continue;
        if ((point.address != point.entry || point.is_inlined) &&
            join(types().ancestry().qualified_name(*function), "::") == point.function)
            break;
        innermost = function + 1;
    }
    std::vector<Dwarf_Die> visible(innermost, function + 1);
    visible.push_back(real);
    return visible;
}

std::optional<Term> Binder::static_local(const debuginfo::LoadedModule& loaded, Dwarf_Die variable,
                                         const std::string& path) {
    const auto location = debuginfo::static_location_of(*loaded.module, variable);
    if (!location) return {};
    Term term = in_module(loaded, location->address, location->is_thread_local);
    term.shape = object_term(term.kind, types().type_of(*loaded.module, variable), path).shape;
    return term;
}

std::optional<Term> Binder::local_here(const std::string& name, Misses& misses) {
    debuginfo::LoadedModule loaded;
    const auto scopes =
        scope_.returned || !scope_.at ? std::vector<Dwarf_Die>() : scopes_of(*scope_.at, loaded);
    if (scopes.empty() || !scope_.at) return {};
    const auto visible = std::span(scopes).first(scopes.size() - 1);
    const auto variable = debuginfo::variable_in_scope(visible, name, &misses.nearest);
    if (const auto self =
            !variable || name == "this" ? debuginfo::variable_in_scope(visible, "this") : std::nullopt)
        if (auto term = through_this(name, types().type_of(*loaded.module, *self),
                                     [&] { return variable_here(loaded, scopes.back(), *self, *scope_.at); }))
            return term;
    if (!variable) {
        if (!debuginfo::variables_of(visible.back(), name).empty())
            misses.in_function = Error(Error::Kind::usage,
                                       fmt::format("{} is not in scope at that place in {}", quote(name),
                                                   printable(scope_.at->function)),
                                       "name a line of its block, with --at FILE:LINE");
        return {};
    }
    if (auto term = static_local(loaded, *variable, scope_.at->function + "::" + name)) return term;
    return variable_here(loaded, scopes.back(), *variable, *scope_.at);
}

/// `function` is the real one that `point` is in.
Term Binder::variable_here(const debuginfo::LoadedModule& loaded, Dwarf_Die function, Dwarf_Die variable,
                           const CodePoint& point) {
    const std::string name(debuginfo::entry_name(variable));
    const Local local(loaded, function, variable);
    Term term =
        frame_term(types().type_of(*loaded.module, variable), name, [local](const Moment& moment, auto&) {
            return moment.walk != nullptr ? local.locate(*moment.walk, 0, moment.memory) : Storage{};
        });
    const Address pc = point.address - loaded.bias;
    const auto code = debuginfo::code_range_of(function, pc);
    const bool at_start = point.address == point.entry || point.is_inlined ||
                          (code && pc == debuginfo::end_of_prologue(*loaded.module, *code));
    if (!local.slot() && !local.is_in_memory_at(pc)) term.no_address = why_not_in_memory(local, name);
    if (is_spec_ && local.awaits_frame_at(pc))
        term.no_address = fmt::format("{} has no address yet at that place; name a later line", quote(name));
    if (is_spec_ && debuginfo::is_go_program(*loaded.module))
        term.no_address = fmt::format("Go moves its stacks, so {} has no lasting address", quote(name));
    if (!local.has_value_at(pc))
        term.no_value = fmt::format("{} is optimised out at that place", quote(name));
    if (at_start && !local.is_parameter() &&
        (local.slot() || !term.no_value.empty() || term.has_type(debuginfo::Type::Kind::dynamic_array)))
        term.no_value = fmt::format("{} has no value yet where {} starts", quote(name), point.function);
    needs_.frames = true;
    return term;
}

Term Binder::local_on_stack(const debuginfo::Name& name, const debuginfo::LoadedModule& loaded,
                            Dwarf_Die function, Dwarf_Die variable) {
    const auto on_stack = std::make_shared<const debuginfo::StackVariable>(loaded, function, variable);
    needs_.frames = true;
    return frame_term(types().type_of(*loaded.module, variable), name.text(),
                      [on_stack](const Moment& moment, auto&) {
                          if (moment.walk == nullptr) return Storage{};
                          return on_stack->locate(*moment.walk, moment.memory,
                                                  moment.hit != nullptr ? moment.hit->ip : std::nullopt);
                      });
}

std::optional<Term> Binder::local_of(const debuginfo::Name& name, debuginfo::Reach reach, Misses& misses) {
    auto functions = find_symbols(*space_, name.outer(), debuginfo::Wanted::function, reach);
    std::erase_if(functions, [&](const Definition& each) { return is_only_class_name(name.outer(), each); });
    NearestNames nearest(name.path.back());
    for (const Definition& function : functions) {
        const auto entry = entry_of(*function.loaded.module, function.symbol);
        const auto variables =
            entry ? debuginfo::variables_of(*entry, name.path.back(), &nearest) : std::vector<Dwarf_Die>();
        if (!entry && !misses.in_function)
            misses.in_function =
                Error(Error::Kind::usage,
                      fmt::format("{} has no debug information, so its variables are unknown",
                                  quote(name.outer().text())),
                      debuginfo::how_to_get_debug_information(*function.loaded.module) +
                          "; without it, --at and registers such as $rdi work");
        if (entry) misses.in_function = no_such_variable(name, nearest.suggestion());
        if (!entry || variables.empty()) continue;
        if (auto term = static_local(function.loaded, variables.front(), name.text())) return term;
        if (lasts_for_each_call())
            return unless_automatic(local_for_each_call(name, functions), variables.front());
        if (scope_.at && scope_.at->entry == function.address() && !scope_.at_hit)
            if (auto term = local_here(name.path.back(), misses)) return term;
        return local_on_stack(name, function.loaded, *entry, variables.front());
    }
    return {};
}

std::optional<Term> Binder::local_of_inlined(const debuginfo::Name& name, Misses& misses) {
    const auto function = debuginfo::find_inlined_function(*space_, name.outer());
    if (!function) return {};
    NearestNames nearest(name.path.back());
    const auto variables = debuginfo::variables_of(function->entry, name.path.back(), &nearest);
    if (variables.empty()) {
        misses.in_function = no_such_variable(name, nearest.suggestion());
        return {};
    }
    if (auto term = static_local(function->loaded, variables.front(), name.text())) return term;
    if (lasts_for_each_call()) return local_for_each_call(name, {});
    return local_on_stack(name, function->loaded, function->entry, variables.front());
}

Term Binder::return_address(const debuginfo::Name& function) {
    const auto slot = arch::return_slot_at_entry();
    if (!slot) refuse("this processor keeps return addresses in a register", {}, Error::Kind::unsupported);
    if (function.path.empty() && (!scope_.at || scope_.returned))
        refuse("$return_address needs its function", "write FUNC::$return_address");
    std::vector<Range> code;
    for (const Definition& each :
         function.path.empty() ? std::vector<Definition>() : functions_named(*space_, function)) {
        code.push_back(code_of(each));
        if (!lasts_for_each_call()) continue;
        needs_.lives_in.push_back({code_point_of(each)});
        needs_.lives_in.back().address = each.address();
        needs_.return_address = true;
    }
    if (lasts_for_each_call()) code.clear();
    needs_.frames = true;
    const auto word_size = static_cast<std::int64_t>(arch::word_size(abi()));
    const auto find = [code, offset = std::max(*slot, -word_size)](const Moment& moment, auto&) {
        for (const debuginfo::RawFrame& step : moment.walk != nullptr
                                                   ? std::span(moment.walk->frames)
                                                   : std::span<const debuginfo::RawFrame>()) {
            const auto is_here = [&](Range range) { return range.contains(step.lookup_pc()); };
            if (code.empty() || std::ranges::any_of(code, is_here))
                return step.cfa != 0 ? Storage{.address = step.cfa + offset} : Storage{};
        }
        return Storage{};
    };
    return frame_term(void_pointer(),
                      function.text() + (function.path.empty() ? "" : "::") + "$return_address", find);
}

Term Binder::returned_value() {
    if (!scope_.at || !scope_.returned)
        refuse("$return has a value only where a function has returned", "add --at FUNC:return");
    debuginfo::LoadedModule loaded;
    const auto scopes = scopes_of(*scope_.at, loaded);
    Dwarf_Die unit;
    Dwarf_Die function = scopes.empty() ? Dwarf_Die{} : scopes.back();
    const bool described = !scopes.empty() && dwarf_diecu(&function, &unit, nullptr, nullptr) != nullptr &&
                           dwarf_srclang(&unit) != DW_LANG_Mips_Assembler;
    auto type = described ? types().type_of(*loaded.module, function) : void_pointer();
    if (type->name == "void") refuse(fmt::format("{} returns nothing", scope_.at->function));
    if (!type->is_scalar() || type->kind == debuginfo::Type::Kind::floating || type->size > sizeof(Address))
        refuse(fmt::format("{} returns {}, and $return can be only an integer or a pointer",
                           scope_.at->function, type->name),
               "use the register that holds it, with a cast");
    needs_.frames = true;
    const std::uint64_t mask = type->size >= 8 ? ~std::uint64_t{0} : (std::uint64_t{1} << type->size * 8) - 1;
    return {
        .kind = Term::Kind::returned, .shape = {.path = "$return", .type = std::move(type)}, .number = mask};
}

}  // namespace trapline::expr
