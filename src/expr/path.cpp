#include "expr/path.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace trapline::expr {
namespace {

/// Has it no prefix operator, cast or sum outside brackets?
bool is_postfix_path(std::string_view path) {
    if (path.find_first_of("*&") == 0) return false;
    // The names of files and libraries may hold what looks like an operator.
    const std::size_t scopes_end = path.starts_with('(') ? 0 : path.rfind("::") + 1;
    int depth = 0;
    for (std::size_t at = 0; at < path.size(); ++at) {
        const char character = path[at];
        const std::string_view after = path.substr(at + 1);
        if (character == '(' || character == '[') ++depth;
        if (character == ')' || character == ']') --depth;
        if (depth > 0 || at < scopes_end) continue;
        if (character == '+' || character == '?' || (character == '-' && !after.starts_with('>')))
            return false;
        // Only a cast starts a path with a parenthesis; Fortran's subscripts have them further on.
        if (character == ')' && !after.empty() &&
            after.find_first_of(path.starts_with('(') ? ".[" : ".[%(") != 0 && !after.starts_with("->"))
            return false;
    }
    return true;
}

}  // namespace

std::string as_operand(std::string_view path) {
    return is_postfix_path(path) ? std::string(path) : fmt::format("({})", path);
}

void add_member(std::string& path, std::string_view member) {
    const bool arrow = path.starts_with('*') && path.find('+') == std::string::npos;
    if (arrow) path.erase(0, 1);
    if (!is_postfix_path(path)) path = as_operand(path);
    path += arrow ? "->" : ".";
    path += member;
}

void add_subscript(std::string& path, std::string_view subscript) {
    if (!is_postfix_path(path)) path = as_operand(path);
    path += '[';
    path += subscript;
    path += ']';
}

void drop_slice(std::string& path) {
    const std::size_t open = path.rfind('[');
    if (open != std::string::npos && path.ends_with(']') && path.find("..", open) != std::string::npos)
        path.resize(open);
}

void add_offset(std::string& path, std::uint64_t offset) {
    const std::size_t hex = path.rfind("0x");
    const bool ends_in_offset = hex != std::string::npos && (hex == 0 || path[hex - 1] == '+');
    if (const auto before = ends_in_offset ? parse_unsigned(path.substr(hex + 2), 16) : std::nullopt)
        path = fmt::format("{}{:#x}", path.substr(0, hex), *before + offset);
    else if (static_cast<std::int64_t>(offset) < 0)
        path += fmt::format("-{:#x}", 0 - offset);
    else
        path += fmt::format("+{:#x}", offset);
}

}  // namespace trapline::expr
