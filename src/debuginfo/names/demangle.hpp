// From the mangled names of C++ and Rust to those in the source.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace trapline::debuginfo {

/// The name as the source writes it: qualified, without parameters, return type, ABI tag or Rust hash.
std::string demangle(std::string_view name);

/// The parameters of the C++ function that `name` is, or is in, as in "int, char const*". Nothing if its
/// symbol does not tell.
std::optional<std::string> parameters_of(std::string_view name);

}  // namespace trapline::debuginfo
