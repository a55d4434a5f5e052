#include "debuginfo/dwarf/language.hpp"

#include <algorithm>

#include "debuginfo/dwarf/entry.hpp"

namespace trapline::debuginfo {

SourceLanguage language_of(Dwarf_Die entry) {
    // Older versions of dwarf.h lack these.
    constexpr int c17 = 0x2c;
    constexpr int fortran18 = 0x2d;
    constexpr int c23 = 0x3e;
    constexpr int fortran23 = 0x3f;
    auto unit = unit_of(entry);
    switch (unit ? dwarf_srclang(&*unit) : -1) {
    case DW_LANG_C:
    case DW_LANG_C89:
    case DW_LANG_C99:
    case DW_LANG_C11:
    case c17:
    case c23:
        return SourceLanguage::c;
    case DW_LANG_Rust:
        return SourceLanguage::rust;
    case DW_LANG_Go:
        return SourceLanguage::go;
    case DW_LANG_Fortran77:
    case DW_LANG_Fortran90:
    case DW_LANG_Fortran95:
    case DW_LANG_Fortran03:
    case DW_LANG_Fortran08:
    case fortran18:
    case fortran23:
        return SourceLanguage::fortran;
    default:
        return SourceLanguage::cpp;
    }
}

std::string lower_case(std::string_view name) {
    std::string lower(name);
    for (char& letter : lower)
        if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter | 0x20);
    return lower;
}

bool is_named(Dwarf_Die entry, std::string_view name) {
    const std::string_view own = entry_name(entry);
    return own == name || (own.size() == name.size() && lower_case(own) == lower_case(name) &&
                           language_of(entry) == SourceLanguage::fortran);
}

}  // namespace trapline::debuginfo
