#include "debuginfo/lookup_definition.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "debuginfo/location.hpp"

namespace trapline::debuginfo {
namespace {

/// Tells without opening a split unit, whose file is named for its source.
bool is_compiled_from(const UnitEntry& unit, std::string_view file) {
    if (const std::string_view name = entry_name(unit.top); !name.empty())
        return base_name(name) == base_name(file);
    auto attribute = entry_attribute(unit.top, DW_AT_dwo_name);
    if (!attribute) attribute = entry_attribute(unit.top, DW_AT_GNU_dwo_name);
    const char* split_file = attribute ? dwarf_formstring(&*attribute) : nullptr;
    const std::string_view stem = base_name(file).substr(0, base_name(file).rfind('.') + 1);
    return split_file != nullptr && base_name(split_file).find(stem) != std::string_view::npos;
}

/// The linker lays data out in the order of its inputs, and the symbol table names the source files of
/// private symbols. So the nearest private variable is from the same file, or one linked close to it.
std::string_view file_near(Module& module, const Symbol& symbol) {
    std::string_view file;
    Address least = ~Address{0};
    for (const Symbol& other : module.symbols()) {
        const Address distance =
            std::max(other.address, symbol.address) - std::min(other.address, symbol.address);
        if (other.kind != symbol.kind || distance >= least || other.file == "crtstuff.c" ||
            !is_source_name(other.file))
            continue;
        least = distance;
        file = other.file;
    }
    return file;
}

}  // namespace

std::optional<StaticLocation> static_location_of(Dwarf_Die variable) {
    Dwarf_Attribute attribute;
    if (dwarf_attr(&variable, DW_AT_location, &attribute) == nullptr) return {};
    const auto operations = sole_expression(attribute);
    if (operations.empty() || operations.size() > 2) return {};
    const auto address = constant_of(attribute, operations.front());
    if (!address) return {};
    const std::uint8_t last = operations.back().atom;
    if (last == DW_OP_form_tls_address || last == DW_OP_GNU_push_tls_address)
        return StaticLocation{*address, true};
    if (operations.size() == 1) return StaticLocation{*address};
    if (last == DW_OP_plus_uconst) return StaticLocation{*address + operations.back().number};
    return {};
}

std::vector<UnitEntry> units_near(Module& module, const Symbol& symbol) {
    auto units = units_of(module);
    const std::string_view file = units.size() > 1 ? file_near(module, symbol) : "";
    if (file.empty()) return units;
    const auto centre =
        std::ranges::find_if(units, [&](const auto& unit) { return is_compiled_from(unit, file); });
    if (centre == units.end()) return units;
    std::vector<UnitEntry> ordered;
    for (auto after = centre, before = centre; ordered.size() < units.size();) {
        if (after != units.end()) ordered.push_back(*after++);
        if (before != units.begin()) ordered.push_back(*--before);
    }
    return ordered;
}

std::optional<Dwarf_Die> entry_of(Module& module, const Symbol& symbol) {
    if (symbol.kind == Symbol::Kind::function || symbol.kind == Symbol::Kind::indirect_function) {
        const auto scopes = module.scopes_at(symbol.address);
        return scopes.empty() ? std::nullopt : std::optional(scopes.back());
    }
    const bool is_thread_local = symbol.kind == Symbol::Kind::thread_local_object;
    const bool in_function =
        symbol.name.starts_with("_ZZ") || symbol.name.find('.') != std::string_view::npos;
    std::optional<Dwarf_Die> found;
    const auto visit = [&](Dwarf_Die& entry, const NamePath&) {
        const int tag = dwarf_tag(&entry);
        if (tag == DW_TAG_variable) {
            const auto location = static_location_of(entry);
            if (!location || location->address != symbol.address ||
                location->is_thread_local != is_thread_local)
                return Visit::skip;
            found = entry;
            // A variable of no size shares its address with the next.
            return symbol.name.find(entry_name(entry)) != std::string_view::npos ? Visit::stop : Visit::skip;
        }
        const bool holds_code = tag == DW_TAG_subprogram || tag == DW_TAG_lexical_block || is_record_tag(tag);
        return tag == DW_TAG_namespace || (in_function && holds_code) ? Visit::enter : Visit::skip;
    };
    for (const UnitEntry& unit : units_near(module, symbol))
        if (visit_entries(unit.contents(), visit) || found) break;
    return found;
}

std::optional<Dwarf_Die> declaration_of(Module& module, const NamePath& name) {
    std::optional<Dwarf_Die> found;
    const auto visit = [&](Dwarf_Die& entry, const NamePath& scopes) {
        const int tag = dwarf_tag(&entry);
        const bool on_the_way = scopes.size() < name.size() && entry_name(entry) == name[scopes.size()];
        if (!on_the_way) return Visit::skip;
        if (scopes.size() + 1 < name.size()) return Visit::enter;
        if (tag != DW_TAG_variable || !is_declaration(entry)) return Visit::skip;
        found = entry;
        return Visit::stop;
    };
    for (const UnitEntry& unit : units_of(module))
        if (visit_entries(unit.contents(), visit)) break;
    return found;
}

}  // namespace trapline::debuginfo
