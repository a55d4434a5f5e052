#include "debuginfo/lookup/overloads.hpp"

#include <fmt/format.h>

#include <set>

#include "debuginfo/lookup/code.hpp"
#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/names/demangle.hpp"
#include "debuginfo/names/short_forms.hpp"
#include "trapline/error.hpp"

namespace trapline::debuginfo {
namespace {

/// With the names of typedefs, which a symbol lacks.
std::string declared_parameters(Dwarf_Die function) {
    std::vector<std::string> parameters;
    for (const Dwarf_Die& child : entry_children(function)) {
        if (entry_tag(child) != DW_TAG_formal_parameter || entry_attribute(child, DW_AT_artificial)) continue;
        std::string marks;
        auto type = entry_reference(child, DW_AT_type);
        for (int depth = 0; type && entry_name(*type).empty() && depth < max_entry_depth; ++depth) {
            if (entry_tag(*type) == DW_TAG_pointer_type) marks.insert(0, "*");
            if (entry_tag(*type) == DW_TAG_reference_type) marks.insert(0, "&");
            if (entry_tag(*type) == DW_TAG_rvalue_reference_type) marks.insert(0, "&&");
            type = entry_reference(*type, DW_AT_type);
        }
        parameters.push_back(std::string(type ? entry_name(*type) : "void") + marks);
    }
    return join(parameters, ",");
}

bool are_alike(std::string_view own, std::string_view typed) {
    return same_types(bare_parameters(own), bare_parameters(typed == "void" ? "" : typed));
}

std::size_t count_of_const(std::string_view text) {
    const std::size_t at = text.find("const");
    return at == std::string_view::npos ? 0 : 1 + count_of_const(text.substr(at + 1));
}

/// 0 if `definition` cannot be meant.
int likeness(const Definition& definition, std::string_view typed) {
    const auto own = parameters_of(definition.symbol.name);
    if (!own || same_types(*own, typed == "void" ? "" : typed)) return 3;
    const auto entry = definition.is_function() && !is_in_packaged_library(definition)
                           ? entry_of(*definition.loaded.module, definition.symbol)
                           : std::nullopt;
    if (!are_alike(*own, typed) && !(entry && may_have_parameters(*entry, typed))) return 0;
    return count_of_const(*own) == count_of_const(typed) ? 2 : 1;
}

}  // namespace

void keep_overload(const Name& name, std::vector<Definition>& found) {
    const std::string typed = name.parameters.value_or("");
    std::vector<Definition> kept;
    std::set<std::string> all;
    int highest = 1;
    for (const Definition& definition : found) {
        const int own = likeness(definition, typed);
        if (own > highest) kept.clear();
        highest = std::max(highest, own);
        if (own == highest) kept.push_back(definition);
        all.insert("(" + parameters_of(definition.symbol.name).value_or("") + ")");
    }
    if (kept.empty() && !found.empty() && !typed.empty())
        throw Error(Error::Kind::usage,
                    printable(fmt::format("'{}': no overload has those parameters", name.text())),
                    printable("leave them out, or write one of: " + join({all.begin(), all.end()}, "  ")));
    if (!kept.empty()) found = std::move(kept);
}

bool may_have_parameters(Dwarf_Die function, std::string_view typed) {
    const auto own = parameters_of(entry_text(function, DW_AT_linkage_name));
    return (own && are_alike(*own, typed)) || are_alike(declared_parameters(entry_origin(function)), typed);
}

}  // namespace trapline::debuginfo
