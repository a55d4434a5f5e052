#include "select/pattern.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include "base/text.hpp"
#include "debuginfo/dwarf/language.hpp"
#include "debuginfo/names/qualified_name.hpp"
#include "debuginfo/names/short_forms.hpp"
#include "select/own_code.hpp"
#include "trapline/error.hpp"

namespace trapline::select {
namespace {

/// Literally first: `operator[]` is a name, and no glob.
bool fits_glob(const std::string& glob, const std::string& name) {
    if (glob == name) return true;
    // The text format shortens template arguments in this way.
    constexpr std::string_view shortened = "<...>";
    std::string pattern = glob;
    for (std::size_t at = 0; (at = pattern.find(shortened, at)) != std::string::npos;)
        pattern.replace(at, shortened.size(), "<*>");
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

/// Not every dot: Go's names have them too.
bool starts_suffix(std::string_view rest) {
    for (const char* suffix :
         {"@", ".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias"})
        if (rest.starts_with(suffix)) return true;
    return false;
}

/// `Box<int>::put.cold` becomes `Box::put`.
std::string undecorated(std::string_view name) {
    std::string plain;
    int depth = 0;
    for (std::size_t i = 0; i < name.size(); ++i) {
        if (depth == 0 && plain.ends_with("operator")) return plain += name.substr(i);
        if (depth == 0 && starts_suffix(name.substr(i))) break;
        depth += name[i] == '<';
        if (depth == 0) plain += name[i];
        depth -= depth > 0 && name[i] == '>';
    }
    return plain;
}

bool fits_name(const std::string& glob, const std::string& name) {
    // Compilers differ in how they space template arguments, and in how they write `unsigned long` there.
    // Rust has brackets around the type of a trait's method.
    if (name.find('<') != std::string::npos &&
        debuginfo::match_name({.path = debuginfo::split_name(glob), .rooted = glob.starts_with("::")},
                              debuginfo::split_name(name)) != debuginfo::Match::none)
        return true;
    const std::string plain = undecorated(name);
    if (glob.starts_with("::")) return fits_glob(glob.substr(2), name) || fits_glob(glob.substr(2), plain);
    if (fits_glob(glob, name) || fits_glob(glob, plain)) return true;
    for (std::size_t scope = plain.find("::"); scope != std::string::npos;
         scope = plain.find("::", scope + 2))
        if (fits_glob(glob, plain.substr(scope + 2))) return true;
    return false;
}

/// Its functions are recorded in lower case, and may be typed in any.
bool is_in_fortran(const Frame& frame) {
    const std::string ending = debuginfo::lower_case(frame.file.substr(frame.file.rfind('.') + 1));
    return ending == "f" || ending == "for" ||
           (ending.size() == 3 && ending[0] == 'f' && parse_unsigned(ending.substr(1)));
}

bool fits_function(const std::string& glob, const Frame& frame) {
    if (is_in_fortran(frame) && fits_name(debuginfo::lower_case(glob), frame.function)) return true;
    if (is_in_go(frame) && (debuginfo::is_go_name_of(glob, frame.function) ||
                            fits_glob(glob, debuginfo::without_import_path(frame.function))))
        return true;
    return fits_name(glob, frame.function) ||
           std::ranges::any_of(frame.aliases,
                               [&](const std::string& alias) { return fits_name(glob, alias); });
}

bool fits_file(const std::string& glob, const std::string& path) {
    const std::string name(base_name(path));
    return !path.empty() && (fits_glob(glob, name) || fits_glob(glob, path) || path.ends_with('/' + glob) ||
                             (glob.find(".so") != std::string::npos && name.starts_with(glob + '.')));
}

}  // namespace

void check_pattern(const std::string& pattern) {
    if (pattern.empty() || pattern.ends_with("::"))
        throw Error(Error::Kind::usage, fmt::format("'{}' names no function", printable(pattern)),
                    "give a name or a glob, such as free, 'parse_*' or 'libc.so.6::*'");
}

bool matches(const std::string& pattern, const Frame& frame) {
    if (fits_function(pattern, frame)) return true;
    const std::size_t scope = pattern.find("::");
    if (scope == std::string::npos) return false;
    const std::string place = pattern.substr(0, scope);
    if (place.find_first_not_of('*') == std::string::npos) return false;
    const bool inside =
        fits_file(place, frame.module) || fits_file(place, frame.file) || (place == "kernel" && frame.kernel);
    return inside && fits_function(pattern.substr(scope + 2), frame);
}

}  // namespace trapline::select
