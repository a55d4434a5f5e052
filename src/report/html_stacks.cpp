#include "report/html_stacks.hpp"

#include <utility>

#include "report/numbering.hpp"
#include "report/wording.hpp"
#include "select/own_code.hpp"

namespace trapline::report {
namespace {

std::string frame_json(const Frame& frame) {
    std::string text;
    JsonWriter json(text);
    json.open('{').key("name").string(short_function_of(frame)).key("place").string(location_of(frame));
    if (short_function_of(frame) != function_of(frame)) json.key("fullName").string(function_of(frame));
    if (!select::runtime_of(frame).empty()) json.key("runtime").string(select::runtime_of(frame));
    json.key("path")
        .string(printable(frame.file.empty() ? frame.module : frame.file))
        .key("source")
        .string(source_of(frame));
    json.key("mark")
        .string(mark_of(frame))
        .key("owner")
        .string(frame.kernel              ? "kernel"
                : is_in_the_system(frame) ? "system"
                                          : "program");
    json.close('}');
    return text;
}

}  // namespace

void put_stack_tree(JsonWriter& json, const select::StackTable& stacks) {
    // Frames that differ only in their addresses are one on the page.
    Numbering<std::string> frames;
    const std::size_t unknown = frames(frame_json({}));
    std::vector<std::size_t> on_page;
    for (FrameNumber number = 0; number < stacks.frames().size(); ++number)
        on_page.push_back(frames(frame_json(stacks.frames()[number])));

    Numbering<std::pair<std::size_t, std::size_t>> calls;  // The caller and the frame.
    const std::size_t root = calls({0, SIZE_MAX});
    json.key("stacks").open('[');
    for (std::size_t stack = 0; stack < stacks.size(); ++stack) {
        const auto numbers = stacks.numbers(stack);
        std::size_t call = root;
        for (auto number = numbers.rbegin(); number != numbers.rend(); ++number)
            call = calls({call, on_page[*number]});
        json.number(call);
    }
    json.close(']').key("callers").open('[');
    for (const auto& [caller, frame] : calls.keys()) json.number(caller);
    json.close(']').key("callFrames").open('[');
    for (const auto& [caller, frame] : calls.keys()) json.number(frame == SIZE_MAX ? unknown : frame);
    json.close(']').key("frames").open('[');
    for (const std::string& frame : frames.keys()) json.raw(frame);
    json.close(']');
}

}  // namespace trapline::report
