// How frames, counts and tables read to people. All that these return is safe for a terminal.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trapline/records.hpp"

namespace trapline::report {

enum class Ink { plain, bold, faint, name, value, warning, alarm };

/// Colours text, or leaves it alone.
struct Painter {
    bool colour = false;
    std::string operator()(Ink ink, std::string_view text) const;
};

struct Cell {
    std::string text;
    Ink ink = Ink::plain;
    bool right_aligned = false;
};

/// The widths of a table's columns. Give it every row to measure, and then each again to render.
class Columns {
public:
    explicit Columns(std::vector<std::string> titles) : titles_(std::move(titles)) {}

    void measure(const std::vector<Cell>& row);

    /// These leave out columns that are empty. If `max_width` is not 0, they cut the line there.
    std::string render_titles(Painter paint, std::size_t indent, std::size_t max_width = 0) const;
    std::string render(const std::vector<Cell>& row, Painter paint, std::size_t indent,
                       std::size_t max_width = 0) const;

private:
    std::vector<std::string> titles_;
    std::vector<Cell> head_;
    std::vector<std::size_t> widths_;
};

/// Rows of cells, laid out in columns.
class Table {
public:
    using Cell = report::Cell;

    explicit Table(std::vector<std::string> titles = {}) : columns_(std::move(titles)) {}

    void add(std::vector<Cell> row);
    /// Whole lines, to go as they are under the latest row.
    void add_text(std::string_view lines) { rows_.back().text += lines; }

    /// As `Columns::render`.
    std::string render(Painter paint, std::size_t indent, std::size_t max_width = 0) const;

private:
    struct Row {
        std::vector<Cell> cells;
        std::string text;
    };

    Columns columns_;
    std::vector<Row> rows_;
};

/// "1,234,567".
std::string grouped(std::uint64_t count);

/// "1 hit" or "1,200 hits".
std::string counted(std::uint64_t count, std::string_view noun);

/// The function; failing that "libc.so.6+0x27249", the address, or "?".
std::string function_of(const Frame& frame);

/// The same for people: long template arguments are `<...>`, and a Go package has no import path.
std::string short_function_of(const Frame& frame);

/// "bank.c:7"; failing that the module, unless `function_of` gives it.
std::string location_of(const Frame& frame);

/// The text of its line, without the indentation.
std::string source_of(const Frame& frame);

/// "(inlined)", "(tail call)", "(kernel)", "(python)" or nothing.
std::string_view mark_of(const Frame& frame);

/// Is it in the kernel, an installed library or a language's runtime, as opposed to the user's own code?
bool is_in_the_system(const Frame& frame);

/// The caller that says most about `frame`: for `memset`, the nearest one in the program's own code. Null if
/// it has none.
const Frame* telling_caller(const Stack& stack, const Frame* frame);
/// The same for the innermost frame, without expanding the stack.
const Frame* telling_caller(const Stack& stack);

/// Without the C library's frames that call `main` or a thread's function.
std::span<const Frame> without_startup(const Stack& stack);

/// "apply bank.c:7".
std::string describe_frame(const Frame& frame, Painter paint);

enum class Frames {
    all,
    own,    ///< Each run of a runtime's frames is one line, and template arguments are shortened.
    brief,  ///< The same, without the middle of a deep stack.
};

/// One indented line for each frame. Recursion is folded.
std::string describe_stack(std::span<const Frame> frames, Painter paint, Frames shown = Frames::all);

/// "+4", "0" or "-1"; empty if it is unknown.
std::string describe_net(const Value& net);

/// A value for people: its `text` from the record, if it has one.
std::string describe_value(const Value& value, std::string_view text);

/// The same for the value of `hit.show[index]`.
std::string describe_shown(const Hit& hit, std::size_t index);

/// "100 -> 150" or "read 150", with what is approximate, unknown or unchanged marked.
std::string describe_change(const Hit& hit, Painter paint);

/// "block 3 (24 bytes at 0x55d0c0a012a0)".
std::string describe_block(const HeapBlock& block);

/// The same, and "allocated", "freed" or "moved to 0x55d0c0a01300".
std::string describe_block_change(const BlockChange& change);

/// Of a stack that starts in an allocator: the frame that says most about who called that.
std::string describe_allocator_caller(const Stack& stack, Painter paint);

/// "bank[4242]", or "worker[4242/4250]" for a thread other than the first.
std::string describe_thread(std::string_view comm, Pid pid, Tid tid);

/// "exited with status 3" or "was killed by SIGSEGV".
std::string describe_exit(ExitStatus exit);

}  // namespace trapline::report
