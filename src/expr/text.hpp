// Values as the source would write them: `{3, 4, 5}`, `"text"`, `Some(5)`.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "expr/evaluate.hpp"

namespace trapline::expr {

class Containers;

/// A text ends in "..." at the first element or member past this many characters.
constexpr std::size_t longest_text = 160;

/// The value of `place`, which is in `storage`. With `containers`, those are shown by what they hold. Empty
/// where `value_of` says as much.
std::string text_of(const Place& place, const debuginfo::Storage& storage, Memory& memory,
                    const Containers* containers);

/// Sets the values of `hit` and their texts, for a `place` that was `before` and is `after`; each is empty if
/// unknown. Of values that are too long for their texts, the texts give the parts that differ.
void describe_values(Hit& hit, const Place& place, std::span<const std::byte> before,
                     std::span<const std::byte> after);

/// `0x5591c0a012a0 "text"` for a pointer to characters. Empty if they cannot be read.
std::string with_its_text(const Value& pointer, Memory& memory);

/// `"text"`, or `"te"...` if it is too long.
std::string quoted_text(std::string_view text);

}  // namespace trapline::expr
