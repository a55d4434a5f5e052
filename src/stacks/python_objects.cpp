#include "stacks/python_objects.hpp"

#include <cstdint>
#include <cstring>
#include <limits>

namespace trapline::stacks {
namespace {

constexpr Address object_length = 16;

std::optional<std::string> read_exactly(Memory& memory, Address address, std::size_t size) {
    std::string bytes(size, '\0');
    if (memory.read_some(address, std::as_writable_bytes(std::span(bytes))) != size) return {};
    return bytes;
}

void append_utf8(std::string& text, std::uint32_t character) {
    // A byte of a file name that is not UTF-8 is kept as a lone surrogate.
    if (character < 0x80 || (character >= 0xdc80 && character <= 0xdcff)) {
        text += static_cast<char>(character);
        return;
    }
    const int continuations = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
    text += static_cast<char>(0xff80U >> continuations | character >> (6 * continuations));
    for (int i = continuations - 1; i >= 0; --i)
        text += static_cast<char>(0x80 | (character >> (6 * i) & 0x3f));
}

/// Six bits in each byte, the least first, and the sign in the lowest bit of all.
std::int64_t signed_varint(std::string_view bytes) {
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < bytes.size() && i < 6; ++i) {
        value |= static_cast<std::uint64_t>(bytes[i] & 0x3f) << (6 * i);
        if ((bytes[i] & 0x40) == 0) break;
    }
    const auto magnitude = static_cast<std::int64_t>(value >> 1);
    return (value & 1) != 0 ? -magnitude : magnitude;
}

}  // namespace

std::optional<std::string> read_python_string(Memory& memory, Address object, PythonStringLayout layout) {
    constexpr Address state_bits = 32;
    constexpr std::uint64_t longest = 4096;
    const auto length = memory.try_read<std::uint64_t>(object + object_length);
    const auto state = memory.try_read<std::uint8_t>(object + state_bits);
    if (!length || !state || *length > longest) return {};
    const std::size_t width = *state >> 2 & 7;
    const bool is_compact = (*state & 0x20) != 0;
    const bool is_ascii = (*state & 0x40) != 0;
    if (!is_compact || (width != 1 && width != 2 && width != 4)) return {};
    auto units = read_exactly(memory, object + (is_ascii ? layout.ascii : layout.other), *length * width);
    if (!units || is_ascii) return units;
    std::string text;
    for (std::size_t at = 0; at < units->size(); at += width) {
        std::uint32_t character = 0;
        std::memcpy(&character, units->data() + at, width);
        append_utf8(text, character);
    }
    return text;
}

std::optional<std::string> read_python_bytes(Memory& memory, Address object) {
    constexpr Address content = 32;
    constexpr std::uint64_t longest = 16 << 20;
    const auto length = memory.try_read<std::uint64_t>(object + object_length);
    return length && *length <= longest ? read_exactly(memory, object + content, *length) : std::nullopt;
}

// Only the first byte of an entry has its top bit set. Four bits give the form, and three the count of units.
int python_line(std::string_view table, int first_line, std::size_t index) noexcept {
    constexpr int first_one_line_form = 10;
    constexpr int first_varint_form = 13;
    constexpr int no_location = 15;
    std::int64_t line = first_line;
    for (std::size_t at = 0; at < table.size(); ++at) {
        const auto head = static_cast<std::uint8_t>(table[at]);
        if ((head & 0x80) == 0) continue;
        const int form = head >> 3 & 15;
        if (form >= first_one_line_form && form != no_location)
            line +=
                form < first_varint_form ? form - first_one_line_form : signed_varint(table.substr(at + 1));
        const std::size_t units = (head & 7U) + 1;
        if (index < units)
            return form != no_location && line > 0 && line <= std::numeric_limits<int>::max()
                       ? static_cast<int>(line)
                       : 0;
        index -= units;
    }
    return 0;
}

}  // namespace trapline::stacks
