#include "debuginfo/lookup/line_table.hpp"

namespace trapline::debuginfo {

std::vector<LineRow> line_rows_of(Dwarf_Die unit) {
    std::vector<LineRow> rows;
    Dwarf_Lines* lines = nullptr;
    std::size_t count = 0;
    if (dwarf_getsrclines(&unit, &lines, &count) != 0) return rows;
    bool is_open = false;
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
        if (is_open) rows.back().end = row.address;
        row.end = row.address;
        is_open = !is_end;
        if (is_open) rows.push_back(row);
    }
    return rows;
}

/// gcc lists its options in each unit, and the last -O counts.
bool marks_statements(Dwarf_Die unit) {
    const std::string_view producer = entry_text(unit, DW_AT_producer);
    const std::size_t level = producer.rfind(" -O");
    return level != std::string_view::npos && !producer.substr(level).starts_with(" -O0");
}

}  // namespace trapline::debuginfo
