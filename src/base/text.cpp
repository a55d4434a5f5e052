#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>

namespace trapline {
namespace {

/// C0 and C1 controls, and the characters that reorder what a terminal shows.
bool is_control(std::string_view character) {
    const auto first = static_cast<unsigned char>(character[0]);
    return first < 0x20 || first == 0x7f || (character >= "\xc2\x80" && character <= "\xc2\x9f") ||
           (character > "\xe2\x80\xa7" && character < "\xe2\x80\xaf") ||
           (character > "\xe2\x81\xa5" && character < "\xe2\x81\xaa");
}

/// Edits needed to turn one into the other, a swap of neighbours counting as one.
std::size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<std::size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    auto above = row;
    auto two_above = row;
    for (std::size_t i = 1; i <= from.size(); ++i) {
        two_above.swap(above);
        above.swap(row);
        row[0] = i;
        for (std::size_t j = 1; j <= to.size(); ++j) {
            row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (from[i - 1] != to[j - 1])});
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
                row[j] = std::min(row[j], two_above[j - 2] + 1);
        }
    }
    return row.back();
}

}  // namespace

std::size_t utf8_length(std::string_view text) noexcept {
    if (text.empty()) return 0;
    const auto byte = [&](std::size_t index) { return static_cast<unsigned char>(text[index]); };
    if (byte(0) < 0x80) return 1;
    if (byte(0) < 0xc2 || byte(0) > 0xf4) return 0;
    const std::size_t length = byte(0) < 0xe0 ? 2 : byte(0) < 0xf0 ? 3 : 4;
    if (text.size() < length) return 0;
    for (std::size_t i = 1; i < length; ++i)
        if ((byte(i) & 0xc0) != 0x80) return 0;
    const bool overlong = (byte(0) == 0xe0 && byte(1) < 0xa0) || (byte(0) == 0xf0 && byte(1) < 0x90);
    const bool no_character = (byte(0) == 0xed && byte(1) > 0x9f) || (byte(0) == 0xf4 && byte(1) > 0x8f);
    return overlong || no_character ? 0 : length;
}

std::string printable(std::string_view text) {
    if (std::ranges::all_of(text, [](char each) { return each >= ' ' && each <= '~'; }))
        return std::string(text);
    std::string safe;
    while (!text.empty()) {
        const std::size_t length = utf8_length(text);
        const auto character = text.substr(0, std::max<std::size_t>(length, 1));
        if (length == 0 || is_control(character))
            safe += "\\x" + hex_bytes(character, "\\x");
        else
            safe += character;
        text.remove_prefix(character.size());
    }
    return safe;
}

std::string hex_bytes(std::string_view bytes, std::string_view separator) {
    constexpr std::string_view digits = "0123456789abcdef";
    std::string text;
    for (const unsigned char byte : bytes) {
        if (!text.empty()) text += separator;
        text += digits[byte >> 4];
        text += digits[byte & 15];
    }
    return text;
}

std::optional<std::uint64_t> parse_unsigned(std::string_view text, int base) noexcept {
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
    if (error != std::errc{} || end != text.data() + text.size()) return {};
    return number;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> pieces;
    while (!text.empty()) {
        const std::size_t length = std::min(text.find(separator), text.size());
        if (length != 0) pieces.push_back(text.substr(0, length));
        text.remove_prefix(std::min(length + 1, text.size()));
    }
    return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
    std::string text;
    for (const auto& piece : pieces) {
        if (&piece != pieces.data()) text += separator;
        text += piece;
    }
    return text;
}

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> beginnings) noexcept {
    return std::ranges::any_of(beginnings, [&](std::string_view each) { return text.starts_with(each); });
}

bool is_name_letter(char letter) noexcept {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

std::string_view base_name(std::string_view path) noexcept {
    return path.substr(path.rfind('/') + 1);
}

void NearestNames::consider(std::string_view name) {
    constexpr std::size_t most_names = 3;
    const std::size_t most_edits = std::clamp<std::size_t>(wanted_.size() / 3, 1, 4);
    if (name.empty() || name.size() > wanted_.size() + most_edits ||
        wanted_.size() > name.size() + most_edits)
        return;
    std::pair candidate(edit_distance(wanted_, name), std::string(name));
    if (candidate.first > most_edits) return;
    const auto place = std::lower_bound(best_.begin(), best_.end(), candidate);
    if (place != best_.end() && *place == candidate) return;
    best_.insert(place, std::move(candidate));
    if (best_.size() > most_names) best_.pop_back();
}

std::string NearestNames::suggestion() const {
    std::vector<std::string> names;
    names.reserve(best_.size());
    for (const auto& [edits, name] : best_) names.push_back("'" + name + "'");
    return names.empty() ? "" : fmt::format("did you mean {}?", join(names, " or "));
}

}  // namespace trapline
