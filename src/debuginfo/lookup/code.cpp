#include "debuginfo/lookup/code.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "arch/abi.hpp"
#include "debuginfo/dwarf/language.hpp"
#include "debuginfo/lookup/unit_search.hpp"
#include "trapline/error.hpp"
#include "trapline/memory.hpp"

namespace trapline::debuginfo {
namespace {

struct LineRow {
    Address address = 0;
    int line = 0;
    int column = 0;
    bool is_statement = false;
    bool ends_prologue = false;
    std::string_view file;
};

/// In order of address.
std::vector<LineRow> line_rows_of(Dwarf_Die unit) {
    std::vector<LineRow> rows;
    Dwarf_Lines* lines = nullptr;
    std::size_t count = 0;
    if (dwarf_getsrclines(&unit, &lines, &count) != 0) return rows;
    for (std::size_t index = 0; index < count; ++index) {
        Dwarf_Line* line = dwarf_onesrcline(lines, index);
        const char* file = dwarf_linesrc(line, nullptr, nullptr);
        LineRow row{.file = file != nullptr ? file : ""};
        bool is_end = true;
        dwarf_lineendsequence(line, &is_end);
        dwarf_lineaddr(line, &row.address);
        dwarf_lineno(line, &row.line);
        dwarf_linecol(line, &row.column);
        dwarf_linebeginstatement(line, &row.is_statement);
        dwarf_lineprologueend(line, &row.ends_prologue);
        if (!is_end) rows.push_back(row);
    }
    return rows;
}

/// gcc lists its options in each unit, and the last -O counts.
bool is_optimised_unit(Dwarf_Die unit) {
    const std::string_view producer = entry_text(unit, DW_AT_producer);
    const std::size_t level = producer.rfind(" -O");
    return level != std::string_view::npos && !producer.substr(level).starts_with(" -O0");
}

/// Of the functions at `address`, the one that `line` of `file` is in.
std::optional<LineCode> line_code_at(const LoadedModule& loaded, Address address, std::string_view file,
                                     int line) {
    const auto scopes = loaded.module->scopes_at(address);
    std::optional<LineCode> code;
    std::uint64_t nearest = 0;
    for (const Dwarf_Die& scope : scopes) {
        if (entry_tag(scope) == DW_TAG_lexical_block) continue;
        const std::uint64_t first = entry_number(scope, DW_AT_decl_line).value_or(0);
        if (first > static_cast<std::uint64_t>(line) ||
            (code && (first <= nearest || !is_in_file(scope, file))))
            continue;
        code = LineCode{loaded, address, scope, scopes.back()};
        nearest = is_in_file(scope, file) ? first : 0;
    }
    return code;
}

/// A row of the line that is sought.
struct Statement {
    LoadedModule loaded;
    Address address = 0;
    /// Only where the compiler starts a row for each statement, and for each copy that it makes of one.
    std::optional<int> column;
    bool follows_its_line = false;
};

struct LineSearch {
    const std::string& file;
    int line;
    NearestNames nearest;
    bool file_seen = false;
    int best_line = std::numeric_limits<int>::max();
    std::vector<Statement> statements = {};

    void look_in(const LoadedModule& loaded, const Dwarf_Die& unit) {
        std::string_view last_file;
        bool in_file = false;
        const bool marks_statements = is_optimised_unit(unit);
        int previous_line = 0;
        for (const LineRow& row : line_rows_of(unit)) {
            if (row.file.data() != last_file.data()) {
                last_file = row.file;
                in_file = path_ends_with(row.file, file) ||
                          (path_ends_with(unit_path(unit), file) && path_ends_with(file, row.file));
                nearest.consider(base_name(row.file));
            }
            file_seen = file_seen || in_file;
            if (!row.is_statement) continue;
            const bool follows_its_line = std::exchange(previous_line, in_file ? row.line : 0) == row.line;
            // The linker leaves the rows of code that it dropped at address 0.
            if (!in_file || row.line < line || row.line > best_line ||
                !loaded.range.contains(loaded.bias + row.address))
                continue;
            if (row.line < best_line) statements.clear();
            best_line = row.line;
            statements.push_back({loaded, row.address,
                                  marks_statements ? std::optional(row.column) : std::nullopt,
                                  follows_its_line});
        }
    }

    void look_in(const LoadedModule& loaded) {
        const auto units = units_of(*loaded.module);
        // Any unit may hold lines of a header, but a source file is usually a unit of its own.
        for (const Dwarf_Die& unit : units)
            if (path_ends_with(unit_path(unit), file)) look_in(loaded, unit);
        if (file_seen && !file.ends_with(".rs")) return;
        for (const Dwarf_Die& unit : units) look_in(loaded, unit);
    }
};

/// Of a line's rows in one function, those at which the line starts. An optimiser copies statements, as when
/// it unrolls a loop or threads a jump. All the statements of a macro have one column, and mostly come in a
/// row.
std::vector<Address> starts_among(const std::vector<const Statement*>& rows) {
    const std::optional<int> leftmost = (*std::ranges::min_element(rows, {}, &Statement::column))->column;
    std::vector<Address> starts;
    for (const Statement* row : rows)
        if (row->column == leftmost && (starts.empty() || (leftmost && !row->follows_its_line)))
            starts.push_back(row->address);
    return starts;
}

}  // namespace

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

std::optional<InlinedFunction> find_inlined_function(AddressSpace& space, const Name& name) {
    std::optional<Dwarf_Die> found;
    Ancestry ancestry;
    const auto visit = [&](Dwarf_Die& entry, const NamePath&) {
        const int tag = dwarf_tag(&entry);
        if (tag == DW_TAG_namespace) return Visit::enter;
        if (tag != DW_TAG_subprogram || dwarf_hasattr(&entry, DW_AT_inline) == 0 ||
            without_arguments(entry_name(entry)) != name.identifier() ||
            match_name(name, ancestry.qualified_name(entry)) == Match::none ||
            (!name.file.empty() && !is_in_file(entry, name.file)))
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

bool is_inlined_somewhere(Dwarf_Die function) {
    const std::uint64_t inlined = entry_number(function, DW_AT_inline).value_or(DW_INL_not_inlined);
    return inlined == DW_INL_inlined || inlined == DW_INL_declared_inlined;
}

std::optional<Address> end_of_prologue(Module& module, Range function) {
    const auto unit = module.unit_at(function.begin);
    if (!unit) return {};
    auto rows = line_rows_of(*unit);
    std::erase_if(rows, [&](const LineRow& row) { return !function.contains(row.address); });
    // gcc marks no end, but when it does not optimise it starts a second row there.
    auto end = std::ranges::find_if(rows, &LineRow::ends_prologue);
    if (end == rows.end() && !is_optimised_unit(*unit))
        end = std::ranges::find_if(rows, [&](const LineRow& row) { return row.address > function.begin; });
    // gfortran goes on to work out the bounds of array arguments, on the procedure's first and last lines.
    if (end != rows.end() && !is_optimised_unit(*unit) && language_of(*unit) == SourceLanguage::fortran) {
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

std::optional<Range> code_range_of(Dwarf_Die function, Address address) {
    Address base = 0;
    Range range;
    for (std::ptrdiff_t next = 0;
         (next = dwarf_ranges(&function, next, &base, &range.begin, &range.end)) > 0;)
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

std::vector<LineCode> find_line(AddressSpace& space, const std::string& module, const std::string& file,
                                int line) {
    LineSearch search{file, line, NearestNames(base_name(file))};
    const auto modules = modules_named(space, module);
    for (const LoadedModule& loaded : modules)
        if (!search.file_seen) search.look_in(loaded);
    if (!search.file_seen) {
        std::string remedy = search.nearest.suggestion();
        if (!modules.empty() && modules.front().module->dwarf() == nullptr)
            remedy = how_to_get_debug_information(*modules.front().module);
        throw Error(Error::Kind::not_found,
                    fmt::format("no code comes from a file named '{}'", printable(file)), printable(remedy));
    }
    struct InFunction {
        LineCode code;
        std::vector<const Statement*> rows = {};
    };
    std::map<const void*, InFunction> functions;
    for (const Statement& row : search.statements)
        if (const auto code = line_code_at(row.loaded, row.address, file, line))
            functions.try_emplace(code->function.addr, InFunction{*code}).first->second.rows.push_back(&row);
    if (functions.empty())
        throw Error(Error::Kind::usage, fmt::format("there is no code at {}:{}", printable(file), line),
                    "name a line inside a function");
    std::vector<LineCode> found;
    for (const auto& [entry, function] : functions)
        for (const Address start : starts_among(function.rows))
            if (std::ranges::find(found, start, &LineCode::address) == found.end())
                found.emplace_back(function.code).address = start;
    return found;
}

}  // namespace trapline::debuginfo
