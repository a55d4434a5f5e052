#include "debuginfo/lookup/spellings.hpp"

#include <algorithm>

#include "debuginfo/dwarf/language.hpp"
#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/names/short_forms.hpp"

namespace trapline::debuginfo {
namespace {

/// gfortran's symbol for a main program.
constexpr std::string_view fortran_main = "MAIN__";

Match match_in_go(const Name& name, Definition& definition) {
    const std::string_view symbol = definition.symbol.name;
    if (name.path.size() != 1 || name.rooted || !is_go_name_of(name.path.front(), symbol)) return Match::none;
    definition.path = {std::string(symbol)};
    return Match::tail;
}

Match match_in_fortran(Name name, Definition& definition) {
    for (std::string& part : name.path) part = lower_case(part);
    const std::string_view symbol = definition.symbol.name;
    const bool is_likely = symbol == fortran_main || symbol == name.path.back() + "_" ||
                           (!definition.path.empty() && definition.path.back() == name.path.back());
    // It takes DWARF to tell, and a library's separate debug file is not worth unpacking for a guess.
    if (!is_likely || (definition.symbol.exported && !has_own_dwarf(*definition.loaded.module) &&
                       !soname_of(*definition.loaded.module).empty()))
        return Match::none;
    const auto entry = entry_of(*definition.loaded.module, definition.symbol);
    if (!entry || language_of(*entry) != SourceLanguage::fortran) return Match::none;
    definition.path = Ancestry().qualified_name(*entry);
    return match_name(name, definition.path);
}

Match match_without_inline_namespaces(const Name& name, const Definition& definition) {
    const NamePath& path = definition.path;
    const auto is_in_path = [&](const std::string& part) {
        return std::ranges::any_of(path, [&](const std::string& each) {
            return without_arguments(each) == without_arguments(part);
        });
    };
    if (name.path.size() < 2 || path.size() <= name.path.size() ||
        !std::ranges::all_of(name.path, is_in_path))
        return Match::none;
    const auto entry = entry_of(*definition.loaded.module, definition.symbol);
    return entry ? match_name(name, Ancestry().shortest_name(*entry)) : Match::none;
}

}  // namespace

SymbolSieve::SymbolSieve(const Name& name) : fragment_(name.identifier()) {
    if (fragment_.starts_with("operator") || fragment_.starts_with('{')) fragment_ = {};
    if (fragment_.starts_with('~')) fragment_.remove_prefix(1);
    // C++ symbols abbreviate these classes, and so their constructors.
    if (name.path.size() > 1 && (fragment_ == "allocator" || fragment_.starts_with("basic_"))) fragment_ = {};
    if (const std::size_t dot = fragment_.rfind('.'); dot != std::string_view::npos)
        fragment_.remove_prefix(dot);
    if (lower_case(fragment_) != fragment_) lower_fragment_ = lower_case(fragment_);
}

bool SymbolSieve::passes(std::string_view symbol) const {
    return symbol.find(fragment_) != std::string_view::npos || symbol == fortran_main ||
           (!lower_fragment_.empty() && symbol.find(lower_fragment_) != std::string_view::npos);
}

Match match_other_spelling(const Name& name, Definition& definition) {
    const std::string_view symbol = definition.symbol.name;
    if (symbol.starts_with("_Z")) return match_without_inline_namespaces(name, definition);
    if (is_go_program(*definition.loaded.module)) return match_in_go(name, definition);
    return match_in_fortran(name, definition);
}

bool has_go_package(Module& module, std::string_view name) {
    const std::string prefix = std::string(name) + ".";
    return is_go_program(module) && std::ranges::any_of(module.symbols(), [&](const Symbol& symbol) {
               return symbol.name.find(name) != std::string_view::npos &&
                      without_import_path(symbol.name).starts_with(prefix);
           });
}

std::optional<std::string> fortran_program_with(Module& module, std::string_view variable) {
    const auto symbols = module.symbols();
    const auto symbol = std::ranges::find(symbols, fortran_main, &Symbol::name);
    const auto program = symbol != symbols.end() ? entry_of(module, *symbol) : std::nullopt;
    const auto is_wanted = [&](Dwarf_Die each) {
        return entry_tag(each) == DW_TAG_variable && is_named(each, variable);
    };
    if (!program || std::ranges::none_of(entry_children(*program), is_wanted)) return {};
    return std::string(entry_name(*program));
}

std::optional<Definition> programmers_main(const LoadedModule& loaded) {
    for (const Symbol& symbol : loaded.module->symbols()) {
        if (symbol.name == "main.main" && is_go_program(*loaded.module))
            return Definition{loaded, symbol, {std::string(symbol.name)}};
        if (symbol.kind != Symbol::Kind::function || symbol.name.find("4main") == std::string_view::npos)
            continue;
        NamePath path = source_path_of(symbol.name);
        const auto entry =
            path.size() == 2 && path.back() == "main" ? entry_of(*loaded.module, symbol) : std::nullopt;
        if (entry && language_of(*entry) == SourceLanguage::rust &&
            entry_attribute(*entry, DW_AT_main_subprogram))
            return Definition{loaded, symbol, std::move(path)};
    }
    return {};
}

}  // namespace trapline::debuginfo
