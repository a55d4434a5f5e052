#include "report/wording.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/frame_pool.hpp"
#include "base/text.hpp"
#include "debuginfo/names/short_forms.hpp"
#include "report/short_names.hpp"
#include "select/own_code.hpp"
#include "select/values.hpp"
#include "trapline/report.hpp"

namespace trapline::report {
namespace {

bool starts_character(char byte) {
    return (byte & 0xc0) != 0x80;
}

std::size_t width_of(std::string_view text) {
    return std::ranges::count_if(text, starts_character);
}

std::string_view first_characters(std::string_view text, std::size_t count) {
    for (std::size_t i = 0; i < text.size(); ++i)
        if (starts_character(text[i]) && count-- == 0) return text.substr(0, i);
    return text;
}

std::string brief(const Value& value, std::string_view source_text) {
    constexpr std::size_t longest = 200;
    std::string text = describe_value(value, source_text);
    return width_of(text) <= longest ? text : std::string(first_characters(text, longest)) + "...";
}

/// Those at the front of `frames` that belong to the standard library, the allocator or a language's runtime.
std::span<const Frame> runtime_frames(std::span<const Frame> frames) {
    return {frames.begin(), std::ranges::find(frames, std::string_view(), select::runtime_of)};
}

std::string render_row(const std::vector<Table::Cell>& cells, const std::vector<std::size_t>& widths,
                       Painter paint, std::size_t blanks, std::size_t room) {
    std::string text;
    for (std::size_t i = 0; i < cells.size(); ++i) {
        if (widths[i] == 0) continue;
        const std::size_t slack = widths[i] - std::min(widths[i], width_of(cells[i].text));
        if (cells[i].right_aligned) blanks += slack;
        if (blanks >= room) break;
        if (!cells[i].text.empty()) {
            const std::string_view shown = first_characters(cells[i].text, room - blanks);
            text.append(blanks, ' ') += paint(cells[i].ink, shown);
            room -= std::exchange(blanks, 0) + width_of(shown);
        }
        blanks += 2 + (cells[i].right_aligned ? 0 : slack);
    }
    return text + '\n';
}

template <typename Iterator>
const Frame* find_telling_caller(Iterator frame, Iterator end) {
    const Iterator next = std::find_if(std::next(frame), end, [&](const Frame& other) {
        return other.function.empty() || other.function != frame->function;
    });
    const Iterator own = is_in_the_system(*frame) ? std::find_if_not(next, end, is_in_the_system) : end;
    if (own != end && own->function != "_start") return &*own;
    return next != end ? &*next : nullptr;
}

}  // namespace

std::string Painter::operator()(Ink ink, std::string_view text) const {
    constexpr std::array codes{"", "1", "2", "36", "1;32", "33", "1;31"};
    if (!colour || ink == Ink::plain || text.empty()) return std::string(text);
    return fmt::format("\x1b[{}m{}\x1b[0m", codes[static_cast<std::size_t>(ink)], text);
}

void Columns::measure(const std::vector<Cell>& row) {
    // One long template name must not push every other row off the screen.
    constexpr std::size_t widest_column = 44;
    widths_.resize(std::max(widths_.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
        const bool has_title = i < titles_.size();
        if (has_title && i == head_.size()) head_.push_back({titles_[i], Ink::faint, row[i].right_aligned});
        const std::size_t width = width_of(row[i].text);
        if (width == 0) continue;
        widths_[i] =
            std::max({widths_[i], width <= widest_column ? width : 1, has_title ? titles_[i].size() : 0});
    }
}

std::string Columns::render_titles(Painter paint, std::size_t indent, std::size_t max_width) const {
    return head_.empty() ? "" : render(head_, paint, indent, max_width);
}

std::string Columns::render(const std::vector<Cell>& row, Painter paint, std::size_t indent,
                            std::size_t max_width) const {
    return render_row(row, widths_, paint, indent, max_width != 0 ? max_width : std::string::npos);
}

void Table::add(std::vector<Cell> row) {
    columns_.measure(row);
    rows_.push_back({std::move(row)});
}

std::string Table::render(Painter paint, std::size_t indent, std::size_t max_width) const {
    std::string text = columns_.render_titles(paint, indent, max_width);
    for (const Row& row : rows_) (text += columns_.render(row.cells, paint, indent, max_width)) += row.text;
    return text;
}

std::string grouped(std::uint64_t count) {
    std::string text = std::to_string(count);
    for (std::size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
    return text;
}

std::string counted(std::uint64_t count, std::string_view noun) {
    return fmt::format("{} {}{}", grouped(count), noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string function_of(const Frame& frame) {
    if (!frame.function.empty()) return printable(frame.function);
    if (!frame.module.empty() && frame.offset != 0)
        return fmt::format("{}+{:#x}", printable(base_name(frame.module)), frame.offset);
    return frame.address ? fmt::format("{:#x}", *frame.address) : "?";
}

std::string short_function_of(const Frame& frame) {
    const std::string name = function_of(frame);
    return select::is_in_go(frame) ? debuginfo::without_import_path(name) : shorten_templates(name);
}

std::string location_of(const Frame& frame) {
    const std::string file = printable(base_name(frame.file));
    if (!file.empty()) return frame.line != 0 ? fmt::format("{}:{}", file, frame.line) : file;
    return frame.function.empty() && frame.offset != 0 ? "" : printable(base_name(frame.module));
}

std::string source_of(const Frame& frame) {
    std::string code = frame.source;
    std::ranges::replace(code, '\t', ' ');
    return printable(code.erase(0, code.find_first_not_of(' ')));
}

std::string_view mark_of(const Frame& frame) {
    if (frame.language == "python") return "(python)";
    return frame.kernel ? "(kernel)" : frame.tail_call ? "(tail call)" : frame.inlined ? "(inlined)" : "";
}

bool is_in_the_system(const Frame& frame) {
    return !select::is_own_code(frame) || frame.module.starts_with("/usr/lib") ||
           frame.module.starts_with("/lib");
}

const Frame* telling_caller(const Stack& stack, const Frame* frame) {
    return find_telling_caller(frame, stack.end());
}

const Frame* telling_caller(const Stack& stack) {
    const FrameView frames(stack);
    return stack.empty() ? nullptr : find_telling_caller(frames.begin(), frames.end());
}

std::span<const Frame> without_startup(const Stack& stack) {
    const Frame* end = stack.end();
    while (end != stack.begin() && select::is_startup(end[-1])) --end;
    if (end != stack.begin() && select::is_generated_main(stack, end - 1 - stack.begin())) --end;
    // If the start-up code itself made the access, it is all that there is to show.
    return {stack.begin(), std::all_of(stack.begin(), end, is_in_the_system) ? stack.end() : end};
}

std::string describe_frame(const Frame& frame, Painter paint) {
    const std::string location = location_of(frame);
    return paint(Ink::name, short_function_of(frame)) + (location.empty() ? "" : " ") + location;
}

std::string describe_stack(std::span<const Frame> frames, Painter paint, Frames shown) {
    constexpr std::size_t outermost_kept = 5;
    const std::size_t most_rows = shown == Frames::brief ? 30 : SIZE_MAX;
    const bool folds = shown != Frames::all && std::ranges::any_of(frames, select::is_own_code);
    Table table;
    const auto add_omission = [&](const std::string& text) {
        table.add_text("      " + paint(Ink::faint, text) + '\n');
    };
    for (std::size_t i = 0, rows = 0; i < frames.size(); ++i) {
        if (rows++ == most_rows - outermost_kept && frames.size() - i > outermost_kept + 1) {
            add_omission(
                fmt::format("... {} more; -g shows all", grouped(frames.size() - i - outermost_kept)));
            i = frames.size() - outermost_kept;
        }
        // The first frame made the access, and is always shown.
        if (const auto run = runtime_frames(frames.subspan(i)); folds && i != 0 && run.size() > 1) {
            add_omission(fmt::format("... {} frames of {}, from {}", grouped(run.size()),
                                     select::runtime_of(run.back()), short_function_of(run.back())));
            i += run.size() - 1;
            continue;
        }
        const Frame& frame = frames[i];
        table.add({{shown == Frames::all ? function_of(frame) : short_function_of(frame),
                    is_in_the_system(frame) ? Ink::plain : Ink::name},
                   {location_of(frame)},
                   {std::string(mark_of(frame)), Ink::faint},
                   {source_of(frame)}});
        std::size_t repeats = 0;
        while (i + repeats + 1 < frames.size() && frames[i + repeats + 1] == frame) ++repeats;
        if (repeats < 3) continue;
        add_omission(fmt::format("... {} more of the same", grouped(repeats)));
        i += repeats;
    }
    return table.render(paint, 6);
}

std::string describe_net(const Value& net) {
    if (!is_known(net)) return "";
    const std::string text = to_string(net);
    return text == "0" || text.starts_with('-') ? text : '+' + text;
}

std::string describe_value(const Value& value, std::string_view text) {
    return text.empty() || !is_known(value) ? to_string(value) : printable(text);
}

std::string describe_shown(const Hit& hit, std::size_t index) {
    return describe_value(hit.show[index].second,
                          index < hit.show_texts.size() ? hit.show_texts[index] : std::string_view());
}

std::string describe_change(const Hit& hit, Painter paint) {
    if (hit.access == Access::execute) return "executed";
    std::string text = hit.access == Access::read ? "read " : brief(hit.old_value, hit.old_text) + " -> ";
    if (!is_known(hit.new_value)) return text + "? " + paint(Ink::warning, "(value unknown)");
    text += paint(Ink::value, brief(hit.new_value, hit.new_text));
    if (hit.approximate) return text + ' ' + paint(Ink::warning, "(approximate)");
    return select::is_silent_write(hit) ? text + ' ' + paint(Ink::faint, "(unchanged)") : text;
}

std::string describe_block(const HeapBlock& block) {
    return fmt::format("block {} ({}at {:#x})", block.number,
                       block.size ? counted(*block.size, "byte") + ' ' : "", block.address);
}

std::string describe_block_change(const BlockChange& change) {
    return fmt::format("{} {}{}", describe_block(change.block), to_string(change.event),
                       change.moved_to ? fmt::format(" to {:#x}", *change.moved_to) : "");
}

std::string describe_allocator_caller(const Stack& stack, Painter paint) {
    const Frame* caller = telling_caller(stack);
    return describe_frame(caller != nullptr ? *caller : stack.front(), paint);
}

std::string describe_thread(std::string_view comm, Pid pid, Tid tid) {
    if (pid.value == tid.value || pid.value == 0) return fmt::format("{}[{}]", printable(comm), tid.value);
    return fmt::format("{}[{}/{}]", printable(comm), pid.value, tid.value);
}

std::string describe_exit(ExitStatus exit) {
    if (exit.signal == 0) return fmt::format("exited with status {}", exit.code);
    const char* name = sigabbrev_np(exit.signal);
    return name != nullptr ? fmt::format("was killed by SIG{}", name)
                           : fmt::format("was killed by signal {}", exit.signal);
}

}  // namespace trapline::report

namespace trapline {

std::string to_text(const Stack& stack, bool colour) {
    return report::describe_stack({stack.begin(), stack.end()}, {colour});
}

}  // namespace trapline
