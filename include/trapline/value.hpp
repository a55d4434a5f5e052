// A value read from a program, in the terms of its type.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "trapline/types.hpp"

namespace trapline {

struct Pointer {
    Address address = 0;
    bool operator==(const Pointer&) const = default;
};

struct Enumerator {
    std::string name;
    std::int64_t number = 0;
    bool operator==(const Enumerator&) const = default;
};

/// Memory with no scalar type, in address order.
struct Bytes {
    std::string data;
    bool operator==(const Bytes&) const = default;
};

/// `std::monostate` is "unknown". A `std::string` is a character array up to its first NUL; it is the
/// program's text, and may hold any byte.
using Value = std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double, Pointer, Enumerator,
                           std::string, Bytes>;

inline bool is_known(const Value& value) noexcept {
    return !std::holds_alternative<std::monostate>(value);
}

/// For people: `150`, `true`, `0x7ffd8c7dae28`, `Open`, `"text"` (escaped), `01 02 ff`, or `?`.
std::string to_string(const Value& value);

}  // namespace trapline
