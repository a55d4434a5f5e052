// The language in which a unit was written.
#pragma once

#include <elfutils/libdw.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace trapline::debuginfo {

/// `cpp` stands for every other language too, and for a unit that does not state one.
enum class SourceLanguage : std::uint8_t { cpp, c, rust, go, fortran };

/// That of the unit which holds `entry`.
SourceLanguage language_of(Dwarf_Die entry);

/// As compilers write a Fortran name.
std::string lower_case(std::string_view name);

/// Is `entry` called `name`? In Fortran, letter case does not count.
bool is_named(Dwarf_Die entry, std::string_view name);

}  // namespace trapline::debuginfo
