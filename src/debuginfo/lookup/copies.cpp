#include "debuginfo/lookup/copies.hpp"

#include <algorithm>
#include <set>

#include "debuginfo/dwarf/dwarf_file.hpp"
#include "debuginfo/lookup/code.hpp"
#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/lookup/overloads.hpp"
#include "debuginfo/lookup/unit_search.hpp"

namespace trapline::debuginfo {
namespace {

bool is_inlined_somewhere(Dwarf_Die function) {
    const std::uint64_t inlined = entry_number(function, DW_AT_inline).value_or(DW_INL_not_inlined);
    return inlined == DW_INL_inlined || inlined == DW_INL_declared_inlined;
}

/// After link-time optimisation or dwz, a unit has copies of functions that only another unit names.
bool has_origins_elsewhere(Dwarf_Die unit) {
    std::size_t length = 0;
    for (Dwarf_Off offset = 0;; offset += length) {
        Dwarf_Abbrev* abbreviation = dwarf_getabbrev(&unit, offset, &length);
        if (abbreviation == nullptr || abbreviation == DWARF_END_ABBREV) return false;
        unsigned name = 0;
        unsigned form = 0;
        for (std::size_t i = 0; dwarf_getabbrevattr(abbreviation, i, &name, &form, nullptr) == 0; ++i)
            if (name == DW_AT_abstract_origin && form != DW_FORM_ref_udata &&
                (form < DW_FORM_ref1 || form > DW_FORM_ref8))
                return true;
    }
}

/// gcc's DW_AT_entry_pc can lie before the call's first instruction.
std::optional<Address> start_of_inlined(Dwarf_Die call) {
    std::vector<Range> ranges = code_ranges_of(call);
    if (ranges.empty()) return {};
    std::ranges::sort(ranges, {}, &Range::begin);
    Address entry = 0;
    if (dwarf_entrypc(&call, &entry) != 0) return ranges.front().begin;
    const auto next = std::ranges::upper_bound(ranges, entry, {}, &Range::end);
    return next != ranges.end() ? std::max(entry, next->begin) : ranges.front().begin;
}

class CopySearch {
public:
    CopySearch(const LoadedModule& loaded, Name name, std::span<const Definition> named)
        : loaded_(loaded), name_(std::move(name)), named_(named) {}

    UnnamedCopies run() {
        visit_units_naming(*loaded_.module, name_.path, [&](Dwarf_Die unit) { return look_in(unit); });
        for (const Dwarf_Die& unit : units_of(*loaded_.module))
            if (!seen_.contains(unit.addr) && has_origins_elsewhere(unit)) look_in(unit);
        return std::move(copies_);
    }

private:
    bool look_in(Dwarf_Die unit) {
        seen_.insert(unit.addr);
        return visit_entries(unit, [&](Dwarf_Die& entry, const NamePath&) {
            const int tag = dwarf_tag(&entry);
            const bool is_function = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine;
            if (is_function && is_declaration(entry)) return Visit::skip;
            if (is_function && is_wanted(entry)) add(entry);
            const bool may_hold_code = is_function || tag == DW_TAG_lexical_block ||
                                       tag == DW_TAG_namespace || tag == DW_TAG_module || is_record_tag(tag);
            return may_hold_code ? Visit::enter : Visit::skip;
        });
    }

    bool is_wanted(Dwarf_Die entry) {
        if (!names_function(name_, entry, ancestry_)) return false;
        // As among symbols, the program's own `run` hides that of the standard library.
        const bool is_hidden = !named_.empty() && !is_in_standard_library(named_.front().path) &&
                               is_in_standard_library(ancestry_.qualified_name(entry));
        const std::string parameters = name_.parameters.value_or("");
        return !is_hidden && (parameters.empty() || may_have_parameters(entry, parameters));
    }

    void add(Dwarf_Die entry) {
        const bool is_call = entry_tag(entry) == DW_TAG_inlined_subroutine;
        copies_.is_inlined = copies_.is_inlined || is_inlined_somewhere(entry);
        const auto start = is_call ? start_of_inlined(entry) : entry_address_of(entry);
        const auto scopes = start ? loaded_.module->scopes_at(*start) : std::vector<Dwarf_Die>();
        // The entries of code that the linker has dropped lead nowhere, or to the code that it kept.
        if (!start || std::ranges::count(scopes, entry.addr, &Dwarf_Die::addr) == 0) return;
        const auto is_it = [&](const Definition& each) { return each.symbol.address == *start; };
        if (!is_call && std::ranges::any_of(named_, is_it)) return;
        // gcc may inline a part again, as if the function's first line had called it.
        const auto within = std::ranges::count_if(scopes, [&](Dwarf_Die each) { return is_wanted(each); });
        const bool is_part = !is_call || (within > 1 && entry_number(entry, DW_AT_call_line) ==
                                                            entry_number(entry, DW_AT_decl_line));
        copies_.is_inlined = copies_.is_inlined || !is_part;
        copies_.found.push_back({loaded_, entry, scopes.back(), *start, is_part});
    }

    LoadedModule loaded_;
    Name name_;
    std::span<const Definition> named_;
    Ancestry ancestry_;
    std::set<const void*> seen_;
    UnnamedCopies copies_;
};

}  // namespace

UnnamedCopies find_unnamed_copies(AddressSpace& space, const Name& name, std::span<const Definition> named) {
    if (named.empty()) {
        const auto function = find_inlined_function(space, name);
        return function ? CopySearch(function->loaded, name, named).run() : UnnamedCopies();
    }
    const Definition& first = named.front();
    Module& module = *first.loaded.module;
    if (is_in_packaged_library(first)) return {};
    const auto entry = entry_of(module, first.symbol);
    // Debug information that is there but cannot be read may tell of inlined calls.
    if (!entry) return {.is_inlined = module.dwarf_file() != nullptr && lacks_debug_information(module)};

    Name wanted = name;
    const NamePath path = Ancestry().qualified_name(*entry);
    // The name may be that of an alias, or mangled.
    if (match_name(name, path) == Match::none) wanted.path = path;
    wanted.rooted = match_name(wanted, path) == Match::whole;
    return CopySearch(first.loaded, std::move(wanted), named).run();
}

}  // namespace trapline::debuginfo
