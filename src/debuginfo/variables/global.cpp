#include "debuginfo/variables/global.hpp"

#include <algorithm>
#include <array>

#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/lookup/unit_search.hpp"
#include "debuginfo/variables/virtual_bases.hpp"

namespace trapline::debuginfo {
namespace {

/// POSIX fixes these, which spares unpacking libc's DWARF, or having it.
TypePtr standard_variable_type(const Definition& definition, arch::Abi abi) {
    static constexpr std::array integers{"errno",  "__h_errno", "optind", "opterr",
                                         "optopt", "daylight",  "signgam"};
    const Symbol& symbol = definition.symbol;
    if (!symbol.exported && symbol.name != "errno") return nullptr;
    if (symbol.size == sizeof(int) && std::ranges::find(integers, symbol.name) != integers.end())
        return builtin_type("int");
    if (symbol.size != arch::word_size(abi)) return nullptr;
    if (symbol.name == "optarg") return pointer_to(builtin_type("char"), abi);
    if (symbol.name == "environ" || symbol.name == "__environ")
        return pointer_to(pointer_to(builtin_type("char"), abi), abi);
    return nullptr;
}

/// The library's definition that a copy relocation has copied into the program.
std::optional<Definition> original_of(AddressSpace& space, const Definition& copy) {
    const auto modules = space.modules();
    if (!copy.symbol.exported || modules.front() != copy.loaded ||
        !binds_dynamically(*copy.loaded.module, copy.symbol.name))
        return {};
    for (const LoadedModule& loaded : std::span(modules).subspan(1))
        for (const Symbol& symbol : loaded.module->own_symbols())
            if (symbol.exported && symbol.name == copy.symbol.name)
                return Definition{loaded, symbol, copy.path};
    return {};
}

TypePtr described_type(AddressSpace& space, TypeReader& types, const Definition& definition,
                       bool search_debug_files) {
    const auto original = original_of(space, definition);
    Module& module = *definition.loaded.module;
    if (original && (search_debug_files || has_own_dwarf(*original->loaded.module)))
        if (const auto entry = entry_of(*original->loaded.module, original->symbol))
            return types.type_of(*original->loaded.module, *entry);
    auto entry = original ? std::nullopt : entry_of(module, definition.symbol);
    if (!entry && !definition.symbol.local) entry = declaration_of(module, definition.path);
    if (entry) return types.type_of(module, *entry);
    // The program may declare what a library without DWARF defines.
    Module& program = *space.modules().front().module;
    if (search_debug_files && definition.symbol.exported && &program != &module)
        entry = declaration_of(program, definition.path);
    return entry ? types.type_of(program, *entry) : nullptr;
}

Visit towards_constants(int tag) {
    return tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_enumeration_type ||
                   is_record_tag(tag)
               ? Visit::enter
               : Visit::skip;
}

void add_constants(TypeReader& types, Module& module, Dwarf_Die unit, const Name& name,
                   std::vector<Constant>& found) {
    Dwarf_Die enumeration{};
    Match best = Match::tail;
    visit_entries(unit, [&](Dwarf_Die& entry, const NamePath& scopes) {
        const int tag = dwarf_tag(&entry);
        if (tag == DW_TAG_enumeration_type) enumeration = entry;
        const bool is_parameter = tag == DW_TAG_constant && language_of(entry) == SourceLanguage::fortran;
        if (tag != DW_TAG_enumerator && tag != DW_TAG_variable && tag != DW_TAG_member && !is_parameter)
            return towards_constants(tag);
        if (entry_name(entry) != name.identifier() || dwarf_hasattr(&entry, DW_AT_location) != 0)
            return Visit::skip;
        Constant constant{.value = entry_number(entry, DW_AT_const_value), .path = scopes};
        if (!constant.value && (tag == DW_TAG_member || is_declaration(entry))) return Visit::skip;
        constant.path.emplace_back(entry_name(entry));
        Match match = match_name(name, constant.path);
        // A plain enumeration is no scope, though it may be written as one.
        if (tag == DW_TAG_enumerator && !entry_name(enumeration).empty() && !scopes.empty() &&
            dwarf_hasattr(&enumeration, DW_AT_enum_class) == 0) {
            NamePath unscoped = scopes;
            unscoped.back() = constant.path.back();
            match = std::min(match, match_name(name, unscoped));
        }
        if (match > best) return Visit::skip;
        if (match < best) found.clear();
        best = match;
        constant.type =
            tag == DW_TAG_enumerator ? types.read(module, enumeration) : types.type_of(module, entry);
        constant.is_enumerator = tag == DW_TAG_enumerator;
        found.push_back(std::move(constant));
        return Visit::skip;
    });
}

/// Visits the units of `name.file` that may have `name`, and then those in Fortran that may have it in lower
/// case, until `visit` returns true.
void visit_units_spelling(Module& module, const Name& name,
                          const std::function<bool(Dwarf_Die unit, const Name& spelling)>& visit) {
    const auto search = [&](const Name& spelling) {
        return visit_units_naming(module, spelling.path, [&](Dwarf_Die unit) {
            return (name.file.empty() || path_ends_with(unit_path(unit), name.file)) &&
                   (&spelling == &name || language_of(unit) == SourceLanguage::fortran) &&
                   visit(unit, spelling);
        });
    };
    Name lower = name;
    for (std::string& part : lower.path) part = lower_case(part);
    if (!search(name) && lower.path != name.path) search(lower);
}

void add_described_variables(const LoadedModule& loaded, Dwarf_Die unit, const Name& name,
                             std::vector<DescribedVariable>& found) {
    const auto address_of = [&](Dwarf_Die entry) {
        const auto pieces = static_pieces_of(entry);
        if (!pieces.empty()) return pieces.front().range.begin;
        return static_location_of(*loaded.module, entry).value_or(StaticLocation()).address;
    };
    const bool is_fortran = language_of(unit) == SourceLanguage::fortran;
    visit_entries(unit, [&](Dwarf_Die& entry, const NamePath& scopes) {
        const int tag = dwarf_tag(&entry);
        if (tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_common_block ||
            tag == DW_TAG_subprogram)
            return Visit::enter;
        if (tag != DW_TAG_variable || entry_name(entry) != name.identifier() ||
            (!is_fortran && static_pieces_of(entry).empty()))
            return Visit::skip;
        NamePath path = scopes;
        path.emplace_back(entry_name(entry));
        const Address address = address_of(entry);
        const auto is_same = [&](const DescribedVariable& other) {
            return address_of(other.entry) == address;
        };
        if (address != 0 && match_name(name, path) != Match::none && std::ranges::none_of(found, is_same))
            found.push_back({loaded, entry, std::move(path)});
        return Visit::skip;
    });
}

}  // namespace

std::vector<DescribedVariable> find_described_variables(AddressSpace& space, const Name& name) {
    std::vector<DescribedVariable> found;
    const auto modules = modules_named(space, name.module);
    for (const LoadedModule& loaded : modules) {
        if (!found.empty() || (&loaded != modules.data() && !has_own_dwarf(*loaded.module))) continue;
        visit_units_spelling(*loaded.module, name, [&](Dwarf_Die unit, const Name& spelling) {
            add_described_variables(loaded, unit, spelling, found);
            return false;
        });
    }
    return found;
}

TypePtr type_of_global(AddressSpace& space, TypeReader& types, const Definition& definition,
                       bool search_debug_files) {
    if (TypePtr standard = standard_variable_type(definition, space.abi())) return standard;
    TypePtr type = described_type(space, types, definition, search_debug_files);
    if (type && type->kind == Type::Kind::array && !type->count && type->element->size > 0)
        return array_of(type->element, definition.symbol.size / type->element->size);
    return type ? with_virtual_bases_placed(*definition.loaded.module, type) : type;
}

std::vector<Constant> find_constants(AddressSpace& space, TypeReader& types, const Name& name) {
    std::vector<Constant> found;
    const auto modules = modules_named(space, name.module);
    for (const LoadedModule& loaded : modules) {
        if (!found.empty() || (&loaded != modules.data() && !has_own_dwarf(*loaded.module))) continue;
        visit_units_spelling(*loaded.module, name, [&](Dwarf_Die unit, const Name& spelling) {
            add_constants(types, *loaded.module, unit, spelling, found);
            return !found.empty();
        });
    }
    return found;
}

void consider_enumerators(Module& module, NearestNames& nearest) {
    visit_first_units(module, [&](Dwarf_Die unit) {
        return visit_entries(unit, [&](Dwarf_Die& entry, const NamePath&) {
            if (dwarf_tag(&entry) == DW_TAG_enumerator) nearest.consider(entry_name(entry));
            return towards_constants(dwarf_tag(&entry));
        });
    });
}

}  // namespace trapline::debuginfo
