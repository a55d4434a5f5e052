// Reading and finding DIEs, which this code calls "entries". Broken DWARF gives fewer answers, never an
// error.
#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "arch/abi.hpp"
#include "debuginfo/names/qualified_name.hpp"

namespace trapline::debuginfo {

/// How deep entries and types are followed inside one another. Only a loop in broken DWARF goes further.
constexpr int max_entry_depth = 100;

/// These follow DW_AT_specification and DW_AT_abstract_origin to an attribute that the entry lacks.
std::string_view entry_name(Dwarf_Die entry);
std::string_view entry_text(Dwarf_Die entry, unsigned attribute);
std::optional<Dwarf_Die> entry_reference(Dwarf_Die entry, unsigned attribute);
std::optional<std::uint64_t> entry_number(Dwarf_Die entry, unsigned attribute);
std::optional<Dwarf_Attribute> entry_attribute(Dwarf_Die entry, unsigned attribute);

inline int entry_tag(Dwarf_Die entry) {
    return dwarf_tag(&entry);
}

inline bool is_declaration(Dwarf_Die entry) {
    return dwarf_hasattr(&entry, DW_AT_declaration) != 0;
}

inline bool is_record_tag(int tag) {
    return tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type;
}

std::vector<Dwarf_Die> entry_children(Dwarf_Die entry);

/// The end of the chain of DW_AT_abstract_origin and DW_AT_specification that starts at `entry`.
Dwarf_Die entry_origin(Dwarf_Die entry);

/// The top entry of the unit that holds `entry`.
std::optional<Dwarf_Die> unit_of(Dwarf_Die entry);

/// The path of the unit's main source file.
std::string unit_path(Dwarf_Die unit);

/// Is the entry declared in, or compiled as part of, a file whose path ends in `file`?
bool is_in_file(Dwarf_Die entry, std::string_view file);

enum class Visit : std::uint8_t { skip, enter, stop };

/// Calls `visit` for the entries inside `parent`, with the names of the scopes around each. Returns true if
/// `visit` returned `stop`.
bool visit_entries(Dwarf_Die parent, const std::function<Visit(Dwarf_Die&, const NamePath& scopes)>& visit);

/// Finds the parents of entries, to which DWARF has no links, and caches each scope's children.
class Ancestry {
public:
    NamePath qualified_name(Dwarf_Die entry);
    /// The same without inline namespaces.
    NamePath shortest_name(Dwarf_Die entry);

private:
    void add_scopes(Dwarf_Die entry, NamePath& path, bool with_inline, int depth);

    std::unordered_map<const void*, std::vector<Dwarf_Die>> children_;
};

/// The ABI of the code that `unit` describes, going by its address size.
arch::Abi unit_abi(Dwarf_CU* unit);

}  // namespace trapline::debuginfo
