// CPython's strings and line tables, as they lie in its memory.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "trapline/memory.hpp"

namespace trapline::stacks {

/// Where the characters of a `str` begin.
struct PythonStringLayout {
    Address ascii = 0;
    Address other = 0;
};

/// In UTF-8; nothing if it cannot be read or is no compact string.
std::optional<std::string> read_python_string(Memory& memory, Address object, PythonStringLayout layout);

std::optional<std::string> read_python_bytes(Memory& memory, Address object);

/// The line of the two-byte code unit `index`, from a `co_linetable` of CPython 3.11 or later; 0 if it has
/// none.
int python_line(std::string_view table, int first_line, std::size_t index) noexcept;

}  // namespace trapline::stacks
