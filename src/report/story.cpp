#include "report/story.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace trapline::report {
namespace {

std::string quoted_for_shell(const std::string& word) {
    const auto is_plain = [](unsigned char each) {
        return std::isalnum(each) != 0 ||
               std::string_view("_-+=/.,:@%").find(static_cast<char>(each)) != std::string_view::npos;
    };
    if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
    std::string quoted = "'";
    for (const char each : word) quoted += each == '\'' ? std::string("'\\''") : std::string(1, each);
    return quoted + '\'';
}

bool is_free(const Cause& cause) {
    return cause.kind == Cause::Kind::use_after_free || cause.kind == Cause::Kind::double_free;
}

/// The innermost frame of the user's own code, or else the innermost.
const Frame& own_frame(const Stack& stack) {
    const Frame* own = std::ranges::find_if_not(stack, is_in_the_system);
    return own != stack.end() ? *own : stack.front();
}

class Story {
public:
    Story(Painter paint, bool in_full) noexcept : paint_(paint), in_full_(in_full) {}

    /// At most so many lines, unless all is to be shown.
    std::string frames(const Stack& stack, std::size_t most_rows) const {
        std::string lines =
            describe_stack(without_startup(stack), paint_, in_full_ ? Frames::all : Frames::brief);
        std::size_t end = 0;
        for (std::size_t row = 0; row < most_rows && end < lines.size(); ++row)
            end = lines.find('\n', end) + 1;
        if (in_full_ || lines.find('\n', end) + 1 >= lines.size() || end >= lines.size()) return lines;
        return lines.substr(0, end) + "      " + paint_(Ink::faint, "... -g shows the rest") + '\n';
    }

    std::string culprit(const Cause& cause) const {
        constexpr std::size_t most_rows = 8;
        const Hit& hit = cause.hit;
        std::string title(to_string(cause.kind));
        std::ranges::replace(title, '-', ' ');
        std::string text =
            paint_(Ink::alarm, title + ':') + ' ' + paint_(Ink::bold, printable(cause.reason)) + '\n';
        if (hit.size != 0 && !is_free(cause)) text += "    " + describe_cause(cause, paint_) + '\n';
        if (!hit.instruction.empty())
            text += "      " + paint_(Ink::faint, printable(hit.instruction)) + '\n';
        text += frames(hit.stack, most_rows);
        if (hit.block && !hit.block->freed_at.empty() && !is_free(cause))
            text += "    the block was freed at\n" + frames(hit.block->freed_at, most_rows / 2);
        if (hit.block && !hit.block->allocated_at.empty())
            text += "    the block was allocated at\n" + frames(hit.block->allocated_at, most_rows / 2);
        if (cause.kind == Cause::Kind::origin)
            text += "    " +
                    paint_(Ink::faint, "this is where the value came from; the mistake may lie elsewhere") +
                    '\n';
        return text;
    }

    /// Oldest first. Of many, the middle is left out.
    std::string copies(const std::vector<const Cause*>& causes) const {
        constexpr std::size_t most_rows = 8;
        Table table;
        for (std::size_t index = 0; index < causes.size(); ++index) {
            const std::size_t left_out =
                in_full_ || causes.size() <= most_rows ? 0 : causes.size() - most_rows + 1;
            if (index >= most_rows / 2 && index < most_rows / 2 + left_out) {
                if (index == most_rows / 2)
                    table.add_text(fmt::format("    ... {} more; -g shows all\n", left_out));
                continue;
            }
            const Hit& hit = causes[index]->hit;
            const Frame& frame = own_frame(hit.stack);
            table.add({{printable(hit.path), Ink::bold},
                       {describe_value(hit.new_value, hit.new_text), Ink::value},
                       {function_of(frame), Ink::name},
                       {location_of(frame)},
                       {source_of(frame), Ink::faint}});
            if (in_full_) table.add_text(frames(hit.stack, SIZE_MAX));
        }
        return table.render(paint_, 4);
    }

private:
    Painter paint_;
    bool in_full_;
};

}  // namespace

std::string describe_cause(const Cause& cause, Painter paint) {
    const Hit& hit = cause.hit;
    if (!is_known(hit.new_value)) return printable(hit.path);
    const bool has_only_new = writes(hit.access) && !is_known(hit.old_value);
    return printable(hit.path) + "  " +
           (has_only_new ? "= " + paint(Ink::value, describe_value(hit.new_value, hit.new_text))
                         : describe_change(hit, paint));
}

std::string watch_command_of(const Start& start, const Explanation& explanation) {
    if (explanation.watch_arguments.empty()) return {};
    std::string text = "trapline watch";
    for (const std::string& word : explanation.watch_arguments) text += ' ' + quoted_for_shell(word);
    text += " --";
    for (const std::string& word : start.command) text += ' ' + quoted_for_shell(word);
    return printable(text);
}

std::string tell_story(const Start& start, const Explanation& explanation, Painter paint, bool in_full) {
    using enum Explanation::Verdict;
    constexpr std::size_t most_rows = 6;
    const Story story(paint, in_full);
    if (explanation.verdict == no_symptom) return "no symptom: " + printable(explanation.advice) + '\n';
    std::string text = paint(Ink::alarm, "symptom:") + ' ' +
                       paint(Ink::bold, printable(explanation.symptom)) + '\n' +
                       story.frames(explanation.stack, most_rows);

    std::vector<const Cause*> copies;
    for (const Cause& cause : explanation.causes)
        if (cause.blamed)
            text += '\n' + story.culprit(cause);
        else
            copies.insert(copies.begin(), &cause);
    if (!copies.empty())
        text += (explanation.verdict == found ? "\nthe value then went on to\n"
                                              : "\nthe value came by way of\n") +
                story.copies(copies);

    const std::string runs = counted(explanation.runs, "run");
    if (explanation.verdict != found)
        text +=
            fmt::format("\n{} nothing is blamed after {}: {}\n",
                        paint(Ink::warning, explanation.verdict == gave_up ? "gave up:" : "not repeatable:"),
                        runs, printable(explanation.advice));
    if (const std::string command = watch_command_of(start, explanation); !command.empty())
        text += fmt::format("\n{}the history of that word:\n    {}\n",
                            explanation.verdict == found ? "found in " + runs + "; for " : "for ", command);
    else if (explanation.verdict == found)
        text += "\nfound in " + runs + '\n';
    return text;
}

}  // namespace trapline::report
