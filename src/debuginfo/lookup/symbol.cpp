#include "debuginfo/lookup/symbol.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <set>

#include "debuginfo/dwarf/dwarf_file.hpp"
#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/lookup/overloads.hpp"
#include "debuginfo/lookup/spellings.hpp"
#include "debuginfo/names/demangle.hpp"
#include "debuginfo/names/short_forms.hpp"
#include "trapline/error.hpp"

namespace trapline::debuginfo {
namespace {

bool is_function_symbol(const Symbol& symbol) {
    return symbol.kind == Symbol::Kind::function || symbol.kind == Symbol::Kind::indirect_function;
}

bool is_wanted(const Symbol& symbol, Wanted wanted) {
    return wanted == Wanted::either || is_function_symbol(symbol) == (wanted == Wanted::function);
}

bool is_defined_in(const Definition& definition, std::string_view file) {
    if (path_ends_with(definition.symbol.file, file)) return true;
    if (is_source_name(definition.symbol.file) && base_name(definition.symbol.file) != base_name(file) &&
        base_name(file).find(".h") == std::string_view::npos && !file.ends_with(".rs"))
        return false;
    const auto entry = entry_of(*definition.loaded.module, definition.symbol);
    return entry && is_in_file(*entry, file);
}

Match match_symbol(const Name& name, Definition& definition) {
    const Symbol& symbol = definition.symbol;
    definition.path = source_path_of(symbol.name);
    if (name.path.size() == 1 && name.path.front() == symbol.name) {
        if (definition.path.empty() || !symbol.name.starts_with('_')) definition.path = name.path;
        return Match::whole;
    }
    if (definition.path.size() == 2 && definition.path.front().empty()) {
        if (definition.path.back() != name.identifier()) return Match::none;
        const auto entry = entry_of(*definition.loaded.module, symbol);
        definition.path = entry ? Ancestry().qualified_name(*entry) : NamePath{definition.path.back()};
        return name.rooted || match_name(name, definition.path) == Match::none
                   ? Match::none
                   : (name.path.size() > 1 ? Match::whole : Match::tail);
    }
    return match_name(name, definition.path);
}

/// A name that leaves out its scopes more likely means something of the program's own.
bool is_from_the_language(const Definition& definition) {
    return is_in_standard_library(definition.path) ||
           (is_in_go_library(definition.symbol.name) && is_go_program(*definition.loaded.module));
}

bool has_fortran_symbol(const Definition& definition) {
    const std::string_view symbol = definition.symbol.name;
    return (symbol.starts_with("__") && symbol.find("_MOD_") != std::string_view::npos) ||
           (!definition.path.empty() && symbol == definition.path.back() + '_');
}

/// Collects the matches with the lowest penalty.
struct SymbolSearch {
    const Name& name;
    Wanted wanted;
    std::vector<Definition> best = {};
    int lowest = std::numeric_limits<int>::max();

    void look_in(const LoadedModule& loaded, std::span<const Symbol> symbols, bool is_first) {
        const SymbolSieve sieve(name);
        for (const Symbol& symbol : symbols) {
            if (!sieve.passes(symbol.name) || !is_wanted(symbol, wanted)) continue;
            int penalty = (symbol.old_version ? 1 : 0) + (is_first || symbol.exported ? 0 : 12) +
                          (wanted == Wanted::either && is_function_symbol(symbol) ? 6 : 0) +
                          (name.rooted && symbol.local && !symbol.file.empty() ? 2 : 0);
            if (penalty > lowest) continue;
            Definition definition{loaded, symbol};
            Match match = match_symbol(name, definition);
            if (match == Match::none) {
                match = match_other_spelling(name, definition);
                ++penalty;
            }
            if (match == Match::tail) penalty += is_from_the_language(definition) ? 6 : 4;
            if (match == Match::none || penalty > lowest) continue;
            if (name.file.empty() || is_defined_in(definition, name.file))
                add(std::move(definition), penalty);
        }
    }

    void add(Definition definition, int penalty) {
        if (penalty < lowest) best.clear();
        lowest = penalty;
        const auto rules_out = [&](const Definition& other) {
            return other.loaded != definition.loaded || other.symbol.address == definition.symbol.address;
        };
        if (std::ranges::none_of(best, rules_out)) best.push_back(std::move(definition));
    }
};

/// Of variables that their symbols do not tell apart, those that have debug information are the program's
/// own, and the others come from a static library. Link-time optimisation leaves only DWARF to tell what is
/// `extern`.
void keep_likeliest(const Name& name, std::vector<Definition>& found) {
    constexpr std::size_t most_compared = 8;
    if (found.size() > most_compared) return;
    std::vector<Definition> best;
    int highest = 0;
    for (const Definition& definition : found) {
        const auto entry = entry_of(*definition.loaded.module, definition.symbol);
        const int rank = !entry ? 0 : (name.rooted && entry_attribute(*entry, DW_AT_external) ? 2 : 1);
        if (rank > highest) best.clear();
        highest = std::max(highest, rank);
        if (rank == highest) best.push_back(definition);
    }
    found = std::move(best);
}

/// Spares demangling all of a large program: a name a few edits away keeps one of its thirds, as a rule.
bool may_be_near(std::string_view mangled, std::string_view identifier) {
    const std::size_t third = identifier.size() / 3;
    const auto has = [&](std::size_t start) {
        return mangled.find(identifier.substr(start, third)) != std::string_view::npos;
    };
    return has(0) || has(third) || has(identifier.size() - third);
}

bool module_is_named(const Module& module, std::string_view name) {
    const std::string_view base = base_name(module.path());
    return path_ends_with(module.path(), name) || soname_of(module) == name ||
           (is_library_name(name) && base.starts_with(name) && base.substr(name.size()).starts_with('.'));
}

/// The shortest name that means `definition` alone.
std::string distinct_spelling(AddressSpace& space, const Name& asked, const Definition& definition) {
    const Name full{.module = asked.module, .path = definition.path};
    std::vector<Name> spellings{full};
    const auto entry = entry_of(*definition.loaded.module, definition.symbol);
    const auto unit = entry ? unit_of(entry_origin(*entry)) : std::nullopt;
    const std::string file = unit ? unit_path(*unit) : std::string(definition.symbol.file);
    for (std::size_t start = file.size(); is_source_name(file) && start > 1 && start != std::string::npos;) {
        start = file.rfind('/', start - 1);
        spellings.push_back(
            {.module = asked.module, .file = file.substr(start + 1), .path = definition.path});
    }
    if (asked.module.empty()) spellings.push_back({.path = definition.path, .rooted = true});
    spellings.push_back(with_parameters(full, definition));
    spellings.push_back({.module = asked.module, .path = {std::string(definition.symbol.name)}});
    for (Name& spelling : spellings) {
        const auto found = find_symbols(space, spelling, Wanted::either, Reach::debug_files);
        if (found.size() != 1 || found.front().address() != definition.address()) continue;
        for (std::string& part : spelling.path) part = quoted_if_odd(part);
        spelling.module = quoted_if_odd(spelling.module);
        spelling.file = quoted_if_odd(spelling.file);
        return spelling.text();
    }
    return fmt::format("{}+{:#x}/{}", quoted_if_odd(base_name(definition.loaded.module->path())),
                       definition.address() - definition.loaded.range.begin,
                       std::max<std::uint64_t>(definition.symbol.size, 1));
}

}  // namespace

Name with_parameters(Name name, const Definition& definition) {
    const std::size_t parts_from_end = definition.is_function() ? 1 : 2;
    if (name.path.size() < parts_from_end ||
        (!definition.is_function() && !definition.symbol.name.starts_with("_ZZ")))
        return name;
    name.parameters = parameters_of(definition.symbol.name);
    name.function_part = name.path.size() - parts_from_end;
    return name;
}

std::vector<LoadedModule> modules_named(AddressSpace& space, std::string_view name) {
    auto modules = space.modules();
    if (name.empty()) return modules;
    NearestNames nearest(name);
    for (const LoadedModule& loaded : modules) nearest.consider(base_name(loaded.module->path()));
    std::erase_if(modules, [&](const LoadedModule& each) { return !module_is_named(*each.module, name); });
    if (modules.empty())
        throw Error(Error::Kind::not_found, fmt::format("no library named '{}' is loaded", printable(name)),
                    printable(nearest.suggestion()));
    return modules;
}

std::optional<Name> scoped_by_module(AddressSpace& space, const Name& name) {
    if (!name.module.empty() || !name.file.empty() || name.rooted || name.path.empty()) return {};
    for (const LoadedModule& loaded : space.modules())
        if (module_is_named(*loaded.module, name.path.front()))
            return Name{.module = name.path.front(), .path = {name.path.begin() + 1, name.path.end()}};
    return {};
}

std::vector<Definition> find_symbols(AddressSpace& space, const Name& name, Wanted wanted, Reach reach) {
    const auto modules = modules_named(space, name.module);
    SymbolSearch search{name, wanted};
    if (modules.empty() || name.path.empty()) return {};
    search.look_in(modules.front(), modules.front().module->symbols(), true);
    const auto libraries = std::span(modules).subspan(1);
    // Fortran's `step` and `time` have other symbols than those of the C library, and hide them.
    const bool is_settled = !search.best.empty() && has_fortran_symbol(search.best.front());
    for (const LoadedModule& loaded : libraries)
        if (reach >= Reach::mapped_files && search.lowest > 0 && !is_settled)
            search.look_in(loaded, loaded.module->own_symbols(), false);
    for (const LoadedModule& loaded : libraries)
        if (reach == Reach::debug_files && search.best.empty())
            search.look_in(loaded, loaded.module->symbols(), false);
    if (wanted == Wanted::function && name.path == NamePath{"main"} && !name.rooted && name.file.empty())
        if (auto own = programmers_main(modules.front())) return {std::move(*own)};
    if (name.parameters) keep_overload(name, search.best);
    if (search.best.size() > 1 && !search.best.front().is_function()) keep_likeliest(name, search.best);
    return std::move(search.best);
}

Definition definition_in_use(AddressSpace& space, const Definition& definition) {
    if (!definition.symbol.exported || definition.is_function()) return definition;
    Module& module = *definition.loaded.module;
    // The library may refer to it by an alias, as libc does to environ.
    std::vector<std::string_view> names;
    for (const Symbol& alias : module.own_symbols())
        if (alias.exported && alias.address == definition.symbol.address &&
            alias.kind == definition.symbol.kind)
            names.push_back(alias.name);
    for (const LoadedModule& earlier : space.modules()) {
        if (earlier == definition.loaded) break;
        for (const Symbol& symbol : earlier.module->own_symbols())
            if (symbol.exported && std::ranges::find(names, symbol.name) != names.end() &&
                binds_dynamically(module, symbol.name))
                return {earlier, symbol, definition.path};
    }
    return definition;
}

const Definition& only_definition(AddressSpace& space, const Name& name,
                                  const std::vector<Definition>& found) {
    constexpr std::size_t most_listed = 8;
    if (found.size() == 1) return found.front();
    std::vector<std::string> spellings;
    for (const Definition& definition : std::span(found).first(std::min(found.size(), most_listed)))
        spellings.push_back(distinct_spelling(space, name, definition));
    throw Error(Error::Kind::usage,
                printable(fmt::format("'{}' is ambiguous: it has {} definitions", name.text(), found.size())),
                printable(fmt::format("write one of: {}{}", join(spellings, "  "),
                                      found.size() > most_listed ? "  ..." : "")));
}

void throw_unknown_name(AddressSpace& space, const Name& name, std::string_view what, Wanted wanted,
                        NearestNames nearest) {
    const auto modules = modules_named(space, name.module);
    std::set<std::string> elsewhere;  // The same name in other scopes.
    for (const LoadedModule& loaded : modules) {
        const bool is_first = &loaded == modules.data();
        for (const Symbol& symbol : is_first ? loaded.module->symbols() : loaded.module->own_symbols()) {
            if (!is_wanted(symbol, wanted)) continue;
            if (symbol.name.starts_with("_Z") &&
                ((!is_first && name.path.size() < 2) || !may_be_near(symbol.name, name.identifier())))
                continue;
            if (name.identifier().find('.') != std::string_view::npos) nearest.consider(symbol.name);
            NamePath path = source_path_of(symbol.name);
            std::erase(path, "");
            if (!path.empty() && path.back() == name.identifier() && elsewhere.size() < 3)
                elsewhere.insert(join(path, "::"));
            if (path.size() > name.path.size()) path.erase(path.begin(), path.end() - std::ssize(name.path));
            nearest.consider(join(path, "::"));
        }
    }
    std::string remedy = nearest.suggestion();
    if (!elsewhere.empty())
        remedy = fmt::format("did you mean '{}'?", join({elsewhere.begin(), elsewhere.end()}, "' or '"));
    std::string where = name.module.empty() ? "the program or its libraries" : name.module;
    if (!modules.empty() && name.module.empty())
        where = fmt::format("{} or its libraries", base_name(modules.front().module->path()));
    if (remedy.empty() && !modules.empty() && lacks_debug_information(*modules.front().module))
        remedy = how_to_get_debug_information(*modules.front().module);
    if (remedy.empty() && wanted != Wanted::function && name.path.size() == 1)
        remedy = "write a local as FUNC::NAME, and spell out what a macro stands for";
    const std::string text = name.text();
    constexpr std::size_t most_quoted = 200;
    throw Error(Error::Kind::not_found,
                printable(fmt::format("no {} named '{}{}' in {}", what, text.substr(0, most_quoted),
                                      text.size() > most_quoted ? "..." : "", where)),
                printable(remedy));
}

bool lacks_debug_information(Module& module) {
    const DwarfFile* dwarf = module.dwarf_file();
    return dwarf == nullptr || !dwarf->obstacle().empty();
}

std::string how_to_get_debug_information(Module& module) {
    if (const DwarfFile* dwarf = module.dwarf_file(); dwarf != nullptr && !dwarf->obstacle().empty())
        return dwarf->obstacle();
    return fmt::format(
        "for debug information, build {} with -g, install its debug package, or set DEBUGINFOD_URLS",
        printable(base_name(module.path())));
}

std::vector<Dwarf_Die> units_with_members_of(Module& module, const Name& name) {
    constexpr std::size_t most_units = 4;
    std::vector<Dwarf_Die> units;
    const std::string fragment = fmt::format("{}{}", name.identifier().size(), name.identifier());
    for (const Symbol& symbol : module.symbols()) {
        if (!is_function_symbol(symbol) || symbol.name.find(fragment) == std::string_view::npos) continue;
        NamePath path = source_path_of(symbol.name);
        if (!path.empty()) path.pop_back();
        const auto unit =
            match_name(name, path) == Match::whole ? module.unit_at(symbol.address) : std::nullopt;
        if (unit && std::ranges::find(units, unit->addr, &Dwarf_Die::addr) == units.end())
            units.push_back(*unit);
        if (units.size() == most_units) break;
    }
    return units;
}

}  // namespace trapline::debuginfo
