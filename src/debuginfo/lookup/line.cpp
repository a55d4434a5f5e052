#include "debuginfo/lookup/line.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "debuginfo/lookup/control_flow.hpp"
#include "debuginfo/lookup/line_table.hpp"
#include "debuginfo/lookup/unit_search.hpp"
#include "trapline/error.hpp"

namespace trapline::debuginfo {
namespace {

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
struct FoundRow : LineRow {
    LoadedModule loaded;
    bool is_marked = false;         ///< Its unit `marks_statements`.
    bool follows_its_line = false;  ///< The statement before it is of the same line.
};

struct LineSearch {
    const std::string& file;
    int line;
    NearestNames nearest;
    bool file_seen = false;
    int best_line = std::numeric_limits<int>::max();
    /// Those of `best_line`, and some of later lines.
    std::vector<FoundRow> rows = {};

    void look_in(const LoadedModule& loaded, const Dwarf_Die& unit) {
        std::string_view last_file;
        bool in_file = false;
        const bool is_marked = marks_statements(unit);
        int previous_line = 0;
        for (const LineRow& row : line_rows_of(unit)) {
            if (row.file.data() != last_file.data()) {
                last_file = row.file;
                in_file = path_ends_with(row.file, file) ||
                          (path_ends_with(unit_path(unit), file) && path_ends_with(file, row.file));
                nearest.consider(base_name(row.file));
            }
            file_seen = file_seen || in_file;
            const bool follows_its_line =
                row.is_statement && std::exchange(previous_line, in_file ? row.line : 0) == row.line;
            // The linker leaves the rows of code that it dropped at address 0.
            if (!in_file || row.line < line || row.line > best_line ||
                !loaded.range.contains(loaded.bias + row.address))
                continue;
            if (row.is_statement) best_line = row.line;
            rows.push_back({row, loaded, is_marked, follows_its_line});
        }
    }

    void look_in(const LoadedModule& loaded) {
        const auto units = units_of(*loaded.module);
        // Any unit may hold lines of a header, but a source file is usually a unit of its own.
        for (const Dwarf_Die& unit : units)
            if (path_ends_with(unit_path(unit), file)) look_in(loaded, unit);
        if (file_seen && !file.ends_with(".rs")) return;
        rows.clear();
        for (const Dwarf_Die& unit : units) look_in(loaded, unit);
    }
};

/// The code of a line in one function, or in one inlined call. An optimiser copies it, as when it unrolls a
/// loop or threads a jump.
class LineCopies {
public:
    LineCopies(const LineCode& code, const std::vector<const FoundRow*>& rows)
        : code_(code), flow_(*code.loaded.module, code.real_function) {
        for (const FoundRow* row : rows) {
            if (row->is_statement) statements_.push_back(row);
            for (const auto& instruction : flow_.within({row->address, row->end}))
                own_.push_back({&instruction, row->column});
        }
    }

    std::vector<LineCode> find() const {
        if (statements_.empty()) return {};
        // LLVM describes call sites only when it optimises.
        const bool is_optimised = entry_attribute(code_.real_function, DW_AT_call_all_calls) ||
                                  entry_attribute(code_.real_function, DW_AT_GNU_all_call_sites);
        const auto unit = unit_of(code_.real_function);
        const bool is_from_gcc = unit && entry_text(*unit, DW_AT_producer).starts_with("GNU");
        std::vector<Address> starts;
        if (statements_.front()->is_marked)
            starts = marked_starts();
        else if (is_optimised && !is_from_gcc)
            starts = inferred_starts();
        if (starts.empty()) starts = {statements_.front()->address};

        const std::set<Address> distinct(starts.begin(), starts.end());
        const std::set<Address> before_any = flow_.reached_before(distinct);
        std::vector<LineCode> copies;
        for (const Address start : distinct) {
            LineCode& copy = copies.emplace_back(code_);
            copy.address = copy.end = start;
            for (const Own& each : own_)
                if (each.address() == copy.end) copy.end = each.instruction->bytes.end;
            copy.is_merged = std::ranges::count(starts, start) > 1;
            if (statements_.front()->is_marked || !is_from_gcc)
                copy.hoisted = hoisted_before(start, distinct, before_any);
        }
        return copies;
    }

private:
    struct Own {
        const ControlFlow::Instruction* instruction;
        int column;

        Address address() const noexcept { return instruction->bytes.begin; }
        /// The less, the less likely is the line to have two such instructions at one column.
        int commonness() const noexcept {
            if (instruction->calls) return 0;
            if (instruction->access) return writes(*instruction->access) ? 1 : 2;
            return instruction->jumps_to && instruction->falls_through ? 3 : 4;
        }
    };

    /// All the statements of a macro have one column, and mostly come in a row.
    std::vector<Address> marked_starts() const {
        const int leftmost = (*std::ranges::min_element(statements_, {}, &LineRow::column))->column;
        std::vector<Address> starts;
        for (const FoundRow* row : statements_)
            if (row->column == leftmost && (starts.empty() || !row->follows_its_line))
                starts.push_back(row->address);
        return starts;
    }

    /// A copy starts where a way through the function first meets the line, and where the line repeats
    /// itself: with a call, or else an access or a branch, from a column that has had one.
    std::vector<Address> inferred_starts() const {
        if (own_.empty()) return {};
        std::set<Address> all;
        for (const Own& each : own_) all.insert(each.address());
        const std::set<Address> reached = flow_.reached_before(all);
        const int telling = std::ranges::min_element(own_, {}, &Own::commonness)->commonness();

        std::vector<Address> starts;
        std::set<int> columns;
        Address run = 0;  // Where the line has gone on after other code, or after a telling instruction.
        Address next = 0;
        for (const Own& each : own_) {
            const bool is_first = reached.contains(each.address());
            const bool tells = telling < 4 && each.commonness() == telling;
            if (is_first || each.address() != next) run = each.address();
            if (is_first || (tells && columns.contains(each.column))) {
                starts.push_back(run);
                columns.clear();
            }
            if (tells) columns.insert(each.column);
            next = tells ? 0 : each.instruction->bytes.end;
        }
        return starts;
    }

    HoistedCode hoisted_before(Address start, const std::set<Address>& starts,
                               const std::set<Address>& before_any) const {
        const auto leads_to = [&](Address access, Address to) {
            const auto run = flow_.leading_to(to);
            return !run.empty() && access >= run.front().bytes.begin && access < to;
        };
        HoistedCode hoisted;
        Address first = start;
        for (const Own& each : own_) {
            const Address address = each.address();
            if (!each.instruction->access) continue;
            const bool is_first = before_any.contains(address) && !starts.contains(address);
            const auto later = starts.upper_bound(address);
            // Only gcc tells where a copy starts whose accesses it has moved among those of the copy before.
            if ((is_first || statements_.front()->is_marked) && leads_to(address, start)) {
                first = std::min(first, address);
                append(hoisted.accesses_in_run, each.instruction->bytes);
            } else if (is_first && (later == starts.end() || !leads_to(address, *later))) {
                append(hoisted.accesses_elsewhere, each.instruction->bytes);
            }
        }
        append(hoisted.run, {first, start});
        return hoisted;
    }

    void append(std::vector<ControlFlow::Instruction>& to, Range code) const {
        const Module& module = *code_.loaded.module;
        std::ranges::copy(arch::outline_instructions(bytes_at(module, code), code_.loaded.bias + code.begin,
                                                     module.file().abi()),
                          std::back_inserter(to));
    }

    const LineCode& code_;
    ControlFlow flow_;
    std::vector<const FoundRow*> statements_;
    std::vector<Own> own_;  ///< The line's instructions.
};

}  // namespace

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
        std::vector<const FoundRow*> rows = {};
    };
    std::map<const void*, InFunction> functions;
    for (const FoundRow& row : search.rows) {
        if (row.line != search.best_line) continue;
        if (const auto code = line_code_at(row.loaded, row.address, file, line))
            functions.try_emplace(code->function.addr, InFunction{*code}).first->second.rows.push_back(&row);
    }
    std::vector<LineCode> found;
    for (const auto& [entry, function] : functions)
        for (LineCode& copy : LineCopies(function.code, function.rows).find())
            if (std::ranges::find(found, copy.address, &LineCode::address) == found.end())
                found.push_back(std::move(copy));
    if (found.empty())
        throw Error(Error::Kind::usage, fmt::format("there is no code at {}:{}", printable(file), line),
                    "name a line inside a function");
    return found;
}

}  // namespace trapline::debuginfo
