// The one parser behind SPEC, --if, --show and `read`.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "trapline/types.hpp"

namespace trapline::expr {

struct Node;

/// The most bytes in an expression, and the most operators or parentheses inside one another.
constexpr std::size_t max_length = 4096;
constexpr std::size_t max_nesting = 128;

/// A parsed C expression. Cheap to copy.
struct Expression {
    std::string text;
    std::shared_ptr<const Node> root;
};

/// `WHAT[/LEN][:ACCESS]`, or perf's `mem:ADDR[/LEN][:ACCESS]`.
struct Spec {
    std::string text;
    Expression what;
    std::optional<std::uint64_t> length;
    Access access = Access::write;
};

/// `FUNC`, `FUNC:return` or `FILE:LINE`.
struct CodePlace {
    std::string where;
    bool on_return = false;
};

/// Nothing for empty text.
std::optional<CodePlace> parse_code_place(std::string_view text);

/// Both throw `Error` of kind `usage`, which quotes the text and points at the column.
Expression parse_expression(std::string_view text);
Spec parse_spec(std::string_view text);

/// What can be told from the text alone.
bool uses_returned_value(const Expression& expression);  ///< `$return`
bool uses_old_value(const Expression& expression);
bool names_a_library(const Expression& expression);  ///< `libplugin.so::calls`, `libplugin.so+0x10`
bool names_a_program(const Expression& expression);  ///< Any variable but the kernel's.
std::optional<Address> plain_address(const Expression& expression);

}  // namespace trapline::expr
