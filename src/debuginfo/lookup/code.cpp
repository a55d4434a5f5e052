#include "debuginfo/lookup/code.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "arch/abi.hpp"
#include "debuginfo/dwarf/language.hpp"
#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/lookup/line_table.hpp"
#include "debuginfo/lookup/unit_search.hpp"
#include "trapline/error.hpp"
#include "trapline/memory.hpp"

namespace trapline::debuginfo {

Definition called_function(AddressSpace& space, const Definition& definition) {
    if (definition.symbol.kind != Symbol::Kind::indirect_function) return definition;
    ProcessMemory memory(space.pid());
    for (const Address slot : slots_resolved_by(*definition.loaded.module, definition.symbol.address)) {
        // Until it is relocated, the word holds no function's start.
        const Address chosen =
            arch::read_word(memory, definition.loaded.bias + slot, space.abi()).value_or(0);
        const auto code = space.function_at(chosen);
        const auto loaded = space.module_at(chosen);
        if (!code || !loaded || code->begin != chosen || chosen == definition.address()) continue;
        Definition called{*loaded, definition.symbol, definition.path};
        called.symbol.address = chosen - loaded->bias;
        called.symbol.size = code->size();
        called.symbol.kind = Symbol::Kind::function;
        return called;
    }
    throw Error(Error::Kind::unsupported,
                fmt::format("'{}' is an indirect function, and which of its versions runs here is not known",
                            printable(join(definition.path, "::"))),
                "name the version, as a stack shows it, or a function that calls it");
}

bool is_in_packaged_library(const Definition& function) {
    const Module& module = *function.loaded.module;
    return function.symbol.exported && !has_own_dwarf(module) && !soname_of(module).empty();
}

std::optional<InlinedFunction> find_inlined_function(AddressSpace& space, const Name& name) {
    std::optional<Dwarf_Die> found;
    Ancestry ancestry;
    const auto visit = [&](Dwarf_Die& entry, const NamePath&) {
        const int tag = dwarf_tag(&entry);
        if (tag == DW_TAG_namespace) return Visit::enter;
        // Under link-time optimisation, gcc does not say that a function without code was inlined.
        if (tag != DW_TAG_subprogram || is_declaration(entry) || entry_address_of(entry) ||
            !names_function(name, entry, ancestry))
            return Visit::skip;
        found = entry;
        return Visit::stop;
    };
    const auto modules = modules_named(space, name.module);
    for (const LoadedModule& loaded : modules) {
        if (&loaded != modules.data() && !has_own_dwarf(*loaded.module)) continue;
        visit_units_naming(*loaded.module, name.path,
                           [&](Dwarf_Die unit) { return visit_entries(unit, visit); });
        if (found) return InlinedFunction{loaded, *found};
    }
    return {};
}

std::optional<Address> end_of_prologue(Module& module, Range function) {
    const auto unit = module.unit_at(function.begin);
    if (!unit) return {};
    auto rows = line_rows_of(*unit);
    std::erase_if(rows, [&](const LineRow& row) { return !function.contains(row.address); });
    // gcc marks no end, but when it does not optimise it starts a second row there.
    auto end = std::ranges::find_if(rows, &LineRow::ends_prologue);
    if (end == rows.end() && !marks_statements(*unit))
        end = std::ranges::find_if(rows, [&](const LineRow& row) { return row.address > function.begin; });
    // gfortran goes on to work out the bounds of array arguments, on the procedure's first and last lines.
    if (end != rows.end() && !marks_statements(*unit) && language_of(*unit) == SourceLanguage::fortran) {
        const int last_line = std::ranges::max(rows, {}, &LineRow::line).line;
        const auto body = std::find_if(end, rows.end(), [&](const LineRow& row) {
            return row.line != rows.front().line && row.line != last_line;
        });
        if (body != rows.end()) end = body;
    }
    if (end == rows.end() ||
        arch::jumps_to(bytes_at(module, function), function.begin, end->address, module.file().abi()))
        return {};
    return end->address;
}

std::optional<Address> end_of_realignment(Module& module, Range function) {
    const auto code = bytes_at(module, function);
    const arch::Abi abi = module.file().abi();
    const auto end = arch::end_of_realignment(code, function.begin, abi);
    return end && !arch::jumps_to(code, function.begin, *end, abi) ? end : std::nullopt;
}

std::vector<Range> code_ranges_of(Dwarf_Die scope) {
    std::vector<Range> ranges;
    Address base = 0;
    Range range;
    for (std::ptrdiff_t next = 0; (next = dwarf_ranges(&scope, next, &base, &range.begin, &range.end)) > 0;)
        if (!range.empty()) ranges.push_back(range);
    return ranges;
}

std::optional<Range> code_range_of(Dwarf_Die function, Address address) {
    for (const Range range : code_ranges_of(function))
        if (range.contains(address)) return range;
    return {};
}

std::optional<Address> entry_address_of(Dwarf_Die function) {
    Address base = 0;
    Range first;
    // A function that is split into hot and cold parts lists the one with its entry first.
    if (dwarf_ranges(&function, 0, &base, &first.begin, &first.end) <= 0) return {};
    return first.begin;
}

}  // namespace trapline::debuginfo
