// The tree that the parser makes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "debuginfo/names/qualified_name.hpp"
#include "expr/arithmetic.hpp"

namespace trapline::expr {

/// A type as a cast writes it.
struct TypeSyntax {
    debuginfo::Name name;  ///< One part, such as "unsigned long", for a built-in type.
    bool tagged = false;   ///< Written with `struct`, `class`, `union` or `enum`.
    /// Applied to the named type in turn: nothing for "pointer to", a count for "array of".
    std::vector<std::optional<std::uint64_t>> derivations;
};

struct Node {
    enum class Kind : std::uint8_t {
        literal,      ///< `literal`
        name,         ///< `name`; the last part may start with `$`. With no parts, a module's start.
        member,       ///< `operands[0].name`
        arrow,        ///< `operands[0]->name`
        index,        ///< `operands[0][operands[1]]`
        slice,        ///< `operands[0][operands[1]..operands[2]]`; the end may be left out.
        dereference,  ///< `*operands[0]`
        address_of,   ///< `&operands[0]`
        unary,        ///< `op operands[0]`
        binary,       ///< `operands[0] op operands[1]`
        conditional,  ///< `operands[0] ? operands[1] : operands[2]`
        cast,         ///< `(type)operands[0]`
        size_of,      ///< `sizeof operands[0]`, or `sizeof(type)` if there is no operand.
        call,         ///< `operands[0](operands[1], ...)`
        range,        ///< `operands[0]:operands[1]`, as an argument. An end that is left out has no `text`.
    };

    Kind kind = Kind::literal;
    Operator op = Operator::add;
    Datum literal;
    debuginfo::Name name;
    TypeSyntax type;
    std::vector<Node> operands;
    std::string text;  ///< As it was typed, without parentheses around the whole.
    std::size_t height = 1;
    /// In a root whose text means something else in Fortran, as `a%b` does: that tree.
    std::shared_ptr<const Node> in_fortran = nullptr;
};

/// `text` in quotes for a message: printable, and shortened around the byte `focus` if it is long.
std::string quote(std::string_view text, std::size_t focus = 0);

}  // namespace trapline::expr
