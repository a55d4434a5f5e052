#include "resolve/hit_fields.hpp"

#include <array>

#include "expr/text.hpp"
#include "resolve/known_bytes.hpp"

namespace trapline::resolve {
namespace {

/// Without the NULs at its end.
std::string whole_text(std::span<const std::byte> bytes) {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return std::string(text.substr(0, text.find_last_not_of('\0') + 1));
}

}  // namespace

void set_maker(Hit& hit, const Maker& maker) {
    hit.time_ns = maker.time_ns;
    hit.pid = maker.pid;
    hit.tid = maker.tid;
    hit.comm = maker.comm;
    hit.ip = maker.ip;
    hit.instruction = maker.instruction != nullptr ? *maker.instruction : std::string_view();
    if (hit.stack.identity() != maker.stack.identity()) hit.stack = maker.stack;
    hit.stack_truncated = maker.stack_truncated;
}

void set_values(Hit& hit, const expr::Place& part, std::span<const std::byte> before,
                std::span<const std::byte> after) {
    hit.path = part.path;
    hit.address = part.range.begin;
    hit.size = part.range.size();
    expr::describe_values(hit, part, before, after);
    const auto* text = std::get_if<std::string>(&hit.new_value);
    if (text == nullptr || before.size() != after.size()) return;
    // A write past the end of the text is just what an overflow looks like, so it must not be hidden.
    bool writes_past_end = false;
    for (std::size_t i = text->size(); i < after.size(); ++i)
        writes_past_end |=
            before[i] != after[i] && (after[i] != std::byte{0} || hit.old_value == hit.new_value);
    if (!writes_past_end) return;
    hit.old_value = whole_text(before);
    hit.new_value = whole_text(after);
}

expr::Place member_touched(const expr::Place& whole, Range touched, std::span<const std::byte> before,
                           std::span<const std::byte> after) {
    std::array<std::byte, KnownBytes::capacity> changed{};
    const std::size_t count =
        before.size() == after.size() && after.size() <= changed.size() ? after.size() : 0;
    for (std::size_t i = 0; i < count; ++i) changed[i] = before[i] ^ after[i];
    return expr::part_of(whole, touched, std::span(changed).first(count));
}

}  // namespace trapline::resolve
