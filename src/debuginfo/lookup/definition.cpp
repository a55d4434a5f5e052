#include "debuginfo/lookup/definition.hpp"

#include <algorithm>

#include "debuginfo/dwarf/operations.hpp"
#include "debuginfo/elf/elf_file.hpp"
#include "debuginfo/lookup/unit_search.hpp"

namespace trapline::debuginfo {
namespace {

/// In split DWARF, gcc gives a thread-local variable's address in the file instead of its offset in the
/// block.
Address offset_in_block(const Module& module, Dwarf_Die variable, const Dwarf_Op& operation, Address given) {
    const Elf64_Phdr* segment = module.file().segment(PT_TLS);
    const auto unit = unit_of(variable);
    const bool is_address = (operation.atom == DW_OP_constx || operation.atom == DW_OP_GNU_const_index) &&
                            segment != nullptr && given - segment->p_vaddr < segment->p_memsz && unit &&
                            entry_text(*unit, DW_AT_producer).starts_with("GNU");
    return is_address ? given - segment->p_vaddr : given;
}

}  // namespace

std::optional<StaticLocation> static_location_of(const Module& module, Dwarf_Die variable) {
    Dwarf_Attribute attribute;
    if (dwarf_attr(&variable, DW_AT_location, &attribute) == nullptr) return {};
    const auto operations = sole_expression(attribute);
    if (operations.empty() || operations.size() > 2) return {};
    const auto address = constant_of(attribute, operations.front());
    if (!address) return {};
    const std::uint8_t last = operations.back().atom;
    if (last == DW_OP_form_tls_address || last == DW_OP_GNU_push_tls_address)
        return StaticLocation{offset_in_block(module, variable, operations.front(), *address), true};
    if (operations.size() == 1) return StaticLocation{*address};
    if (last == DW_OP_plus_uconst) return StaticLocation{*address + operations.back().number};
    return {};
}

std::vector<StaticPiece> static_pieces_of(Dwarf_Die variable) {
    Dwarf_Attribute attribute;
    if (dwarf_attr(&variable, DW_AT_location, &attribute) == nullptr) return {};
    std::vector<StaticPiece> pieces;
    std::uint64_t offset = 0;
    Operations rest = sole_expression(attribute);
    const auto find_end = [&] { return std::ranges::find(rest, DW_OP_piece, &Dwarf_Op::atom); };
    for (auto end = find_end(); end != rest.end(); end = find_end()) {
        const std::uint8_t first = rest.front().atom;
        const bool is_address = end - rest.begin() == 1 && (first == DW_OP_addr || first == DW_OP_addrx ||
                                                            first == DW_OP_GNU_addr_index);
        if (const auto address = is_address ? constant_of(attribute, rest.front()) : std::nullopt)
            pieces.push_back({offset, {*address, *address + end->number}});
        offset += end->number;
        rest = {end + 1, rest.end()};
    }
    return pieces;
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
            const auto location = static_location_of(module, entry);
            if (!location || location->address != symbol.address ||
                location->is_thread_local != is_thread_local)
                return Visit::skip;
            found = entry;
            // A variable of no size shares its address with the next.
            return symbol.name.find(entry_name(entry)) != std::string_view::npos ? Visit::stop : Visit::skip;
        }
        const bool holds_code = tag == DW_TAG_subprogram || tag == DW_TAG_lexical_block || is_record_tag(tag);
        return tag == DW_TAG_namespace || tag == DW_TAG_module || (in_function && holds_code) ? Visit::enter
                                                                                              : Visit::skip;
    };
    visit_units_defining(module, symbol, [&](Dwarf_Die unit) { return visit_entries(unit, visit) || found; });
    return found;
}

bool names_function(const Name& name, Dwarf_Die function, Ancestry& ancestry) {
    return without_arguments(entry_name(function)) == name.identifier() &&
           (match_name(name, ancestry.qualified_name(function)) != Match::none ||
            match_name(name, source_path_of(entry_text(function, DW_AT_linkage_name))) != Match::none) &&
           (name.file.empty() || is_in_file(function, name.file));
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
    visit_units_naming(module, name, [&](Dwarf_Die unit) { return visit_entries(unit, visit); });
    return found;
}

}  // namespace trapline::debuginfo
