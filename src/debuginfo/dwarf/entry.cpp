#include "debuginfo/dwarf/entry.hpp"

#include <algorithm>

namespace trapline::debuginfo {
namespace {

using EntryVisitor = std::function<Visit(Dwarf_Die&, const NamePath&)>;

/// Moves to the next sibling. A broken DW_AT_sibling could lead backwards for ever.
bool advance_entry(Dwarf_Die& entry) {
    const void* before = entry.addr;
    return dwarf_siblingof(&entry, &entry) == 0 && entry.addr > before;
}

struct EntryWalk {
    const EntryVisitor& visit;
    NamePath scopes = {};
    /// Entries lie in tree order. A broken link to a sibling could lead back into those that were visited,
    /// and so double the work at each level.
    const void* reached = nullptr;

    bool visit_within(Dwarf_Die parent, int depth) {
        Dwarf_Die child;
        if (depth > max_entry_depth || dwarf_child(&parent, &child) != 0) return false;
        do {
            if (child.addr <= reached) return false;
            reached = child.addr;
            const Visit next = visit(child, scopes);
            if (next == Visit::stop) return true;
            if (next == Visit::skip || dwarf_haschildren(&child) <= 0) continue;
            const std::string_view name = entry_name(child);
            if (!name.empty()) scopes.emplace_back(name);
            if (visit_within(child, depth + 1)) return true;
            if (!name.empty()) scopes.pop_back();
        } while (advance_entry(child));
        return false;
    }
};

}  // namespace

std::optional<Dwarf_Attribute> entry_attribute(Dwarf_Die entry, unsigned attribute) {
    Dwarf_Attribute found;
    if (dwarf_attr_integrate(&entry, attribute, &found) == nullptr) return {};
    return found;
}

std::string_view entry_name(Dwarf_Die entry) {
    const char* name = dwarf_diename(&entry);
    return name != nullptr ? name : "";
}

std::string_view entry_text(Dwarf_Die entry, unsigned attribute) {
    auto found = entry_attribute(entry, attribute);
    const char* text = found ? dwarf_formstring(&*found) : nullptr;
    return text != nullptr ? text : "";
}

std::optional<Dwarf_Die> entry_reference(Dwarf_Die entry, unsigned attribute) {
    auto found = entry_attribute(entry, attribute);
    Dwarf_Die target;
    if (!found || dwarf_formref_die(&*found, &target) == nullptr) return {};
    return target;
}

std::optional<std::uint64_t> entry_number(Dwarf_Die entry, unsigned attribute) {
    auto found = entry_attribute(entry, attribute);
    Dwarf_Word number = 0;
    if (!found || dwarf_formudata(&*found, &number) != 0) return {};
    return number;
}

arch::Abi unit_abi(Dwarf_CU* unit) {
    Dwarf_Die top;
    std::uint8_t address_size = 0;
    dwarf_cu_die(unit, &top, nullptr, nullptr, &address_size, nullptr, nullptr, nullptr);
    return arch::abi_with_word_size(address_size);
}

std::vector<Dwarf_Die> entry_children(Dwarf_Die entry) {
    std::vector<Dwarf_Die> children;
    Dwarf_Die child;
    if (dwarf_child(&entry, &child) != 0) return children;
    do children.push_back(child);
    while (advance_entry(child));
    return children;
}

Dwarf_Die entry_origin(Dwarf_Die entry) {
    for (int depth = 0; depth < max_entry_depth; ++depth) {
        auto origin = entry_reference(entry, DW_AT_abstract_origin);
        if (!origin) origin = entry_reference(entry, DW_AT_specification);
        if (!origin) break;
        entry = *origin;
    }
    return entry;
}

std::optional<Dwarf_Die> unit_of(Dwarf_Die entry) {
    Dwarf_Die unit;
    if (dwarf_diecu(&entry, &unit, nullptr, nullptr) == nullptr) return {};
    return unit;
}

std::string unit_path(Dwarf_Die unit) {
    std::string name(entry_name(unit));
    const std::string folder(entry_text(unit, DW_AT_comp_dir));
    if (name.starts_with("./")) name.erase(0, 2);
    return name.starts_with('/') || folder.empty() ? name : folder + "/" + name;
}

bool is_in_file(Dwarf_Die entry, std::string_view file) {
    Dwarf_Die origin = entry_origin(entry);
    Dwarf_Die unit;
    if (dwarf_diecu(&origin, &unit, nullptr, nullptr) == nullptr) return false;
    if (path_ends_with(unit_path(unit), file)) return true;
    // dwarf_decl_file asserts on split units.
    const auto index = entry_number(origin, DW_AT_decl_file);
    Dwarf_Files* files = nullptr;
    if (!index || dwarf_getsrcfiles(&unit, &files, nullptr) != 0) return false;
    const char* path = dwarf_filesrc(files, *index, nullptr, nullptr);
    return path != nullptr && path_ends_with(path, file);
}

bool visit_entries(Dwarf_Die parent, const EntryVisitor& visit) {
    return EntryWalk{visit}.visit_within(parent, 0);
}

NamePath Ancestry::qualified_name(Dwarf_Die entry) {
    NamePath path;
    add_scopes(entry_origin(entry), path, true, 0);
    path.emplace_back(entry_name(entry));
    return path;
}

NamePath Ancestry::shortest_name(Dwarf_Die entry) {
    NamePath path;
    add_scopes(entry_origin(entry), path, false, 0);
    path.emplace_back(entry_name(entry));
    return path;
}

void Ancestry::add_scopes(Dwarf_Die entry, NamePath& path, bool with_inline, int depth) {
    Dwarf_Die scope;
    if (depth > 4 || dwarf_diecu(&entry, &scope, nullptr, nullptr) == nullptr) return;
    for (int level = 0; level < max_entry_depth; ++level) {
        const auto [known, is_new] = children_.try_emplace(scope.addr);
        if (is_new) known->second = entry_children(scope);
        // Entries lie in tree order, so the last child that starts at or before the entry holds it.
        const auto after = std::ranges::upper_bound(known->second, entry.addr, std::less(), &Dwarf_Die::addr);
        if (after == known->second.begin() || std::prev(after)->addr == entry.addr) return;
        scope = *std::prev(after);
        if (const Dwarf_Die origin = entry_origin(scope); origin.addr != scope.addr) {
            path.clear();
            add_scopes(origin, path, with_inline, depth + 1);
        }
        if (!with_inline && dwarf_hasattr(&scope, DW_AT_export_symbols) != 0) continue;
        if (!entry_name(scope).empty()) path.emplace_back(entry_name(scope));
    }
}

}  // namespace trapline::debuginfo
