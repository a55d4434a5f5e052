// Small text helpers.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trapline {

/// The length of the valid UTF-8 character that starts `text`, or 0.
std::size_t utf8_length(std::string_view text) noexcept;

/// `text` made safe for a terminal: control characters, direction overrides and bytes that are not UTF-8
/// become `\xNN`.
std::string printable(std::string_view text);

/// Two hex digits for each byte.
std::string hex_bytes(std::string_view bytes, std::string_view separator = {});

/// All of `text` as a number in `base`; nothing if it is anything else, or overflows.
std::optional<std::uint64_t> parse_unsigned(std::string_view text, int base = 10) noexcept;

/// The pieces of `text` between separators, leaving out empty ones.
std::vector<std::string_view> split(std::string_view text, char separator);

std::string join(const std::vector<std::string>& pieces, std::string_view separator);

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> beginnings) noexcept;

/// Is it a letter, a digit or an underscore?
bool is_name_letter(char letter) noexcept;

/// What follows the last slash.
std::string_view base_name(std::string_view path) noexcept;

/// Collects the names that a misspelt one most likely meant.
class NearestNames {
public:
    explicit NearestNames(std::string_view wanted) : wanted_(wanted) {}

    void consider(std::string_view name);

    /// "did you mean 'a' or 'b'?", or nothing if no name came close.
    std::string suggestion() const;

private:
    std::string wanted_;
    std::vector<std::pair<std::size_t, std::string>> best_;
};

}  // namespace trapline
