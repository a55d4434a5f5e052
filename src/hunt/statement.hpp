// What a statement of source code says about whether its access to a variable is atomic.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace trapline::hunt {

enum class Atomicity : std::uint8_t { plain, unknown, atomic };

/// The statement that has a part on `line`, with any directive before it. `text_of` gives a line, without its
/// indentation; an empty one if there is none.
std::string statement_at(int line, const std::function<std::string(int)>& text_of);

struct StatementAccess {
    std::string_view variable;  ///< The last name in the path of the memory; empty if it has none.
    bool is_member = false;
    bool writes = false;
    /// A function's accesses show in a frame of its own. Whatever else is called may be a macro, and hide an
    /// atomic.
    std::function<bool(std::string_view)> is_function;
};

/// For C, C++, Rust, Go and Fortran.
Atomicity atomicity_in(std::string_view statement, const StatementAccess& access);

}  // namespace trapline::hunt
