#include "debuginfo/names/qualified_name.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.hpp"
#include "debuginfo/names/demangle.hpp"

namespace trapline::debuginfo {
namespace {

/// One spelling for the many that compilers and demanglers give to the same template arguments.
std::string canonical_part(std::string_view part) {
    std::string result;
    std::vector<std::string> words;  // A run such as "long unsigned int", whose order is free.
    const auto flush = [&] {
        const auto has = [&](const char* word) { return std::ranges::find(words, word) != words.end(); };
        if (has("long") || has("short") || has("unsigned")) std::erase(words, "int");
        std::ranges::sort(words);
        result += join(words, " ");
        words.clear();
    };
    for (std::size_t at = 0; at < part.size();) {
        std::size_t end = at;
        while (end < part.size() && is_name_letter(part[end])) ++end;
        if (end > at) {
            std::string_view word = part.substr(at, end - at);
            if (std::isdigit(static_cast<unsigned char>(word.front())) != 0)
                word = word.substr(0, word.find_first_of("uUlL"));
            words.emplace_back(word);
            at = end;
        } else if (part[at++] != ' ') {
            flush();
            result += part[at - 1];
        }
    }
    flush();
    return result;
}

/// The text format has `<...>` for a long list of template arguments.
bool is_shortened_from(std::string_view shortened, std::string_view whole) {
    while (!shortened.empty() && !whole.empty()) {
        const bool skips = shortened.starts_with("<...>") && whole.front() == '<';
        if (!skips && shortened.front() != whole.front()) return false;
        shortened.remove_prefix(skips ? 5 : 1);
        whole.remove_prefix(skips ? template_arguments_end(whole, 0) : 1);
    }
    return shortened.empty() && whole.empty();
}

bool same_part(std::string_view wanted, std::string_view actual) {
    if (wanted == without_arguments(actual)) return true;
    if (wanted.find("<...>") != std::string_view::npos) return is_shortened_from(wanted, actual);
    return without_arguments(wanted) == without_arguments(actual) &&
           canonical_part(wanted) == canonical_part(actual);
}

/// Rust names a trait's method `<Type as Trait>::f` or `<impl Trait for Type>::f`, and may name another
/// `<impl Type>::f` or `<Type>::f`. Its source writes `Type::f` or `Trait::f`.
std::vector<std::string_view> owners_in_rust(std::string_view part) {
    if (!part.starts_with('<') || !part.ends_with('>')) return {};
    part = part.substr(1, part.size() - 2);
    if (part.starts_with("impl ")) part.remove_prefix(5);
    for (const std::string_view word : {" as ", " for "})
        if (const std::size_t at = part.rfind(word); at != std::string_view::npos)
            return {part.substr(0, at), part.substr(at + word.size())};
    return {part};
}

}  // namespace

std::string_view Name::identifier() const {
    return path.empty() ? std::string_view() : without_arguments(path.back());
}

Name Name::outer() const {
    Name name = *this;
    if (!name.path.empty()) name.path.pop_back();
    return name;
}

std::string Name::text() const {
    NamePath parts = path;
    if (parameters && function_part < parts.size()) parts[function_part] += "(" + *parameters + ")";
    if (!file.empty()) parts.insert(parts.begin(), file);
    if (!module.empty()) parts.insert(parts.begin(), module);
    return (rooted ? "::" : "") + join(parts, "::");
}

std::size_t template_arguments_end(std::string_view text, std::size_t open) {
    int depth = 0;
    for (std::size_t at = open; at < text.size(); ++at) {
        depth += text[at] == '<' ? 1 : 0;
        if (text[at] == '>' && !text.substr(0, at).ends_with('-') && --depth == 0) return at + 1;
    }
    return text.size();
}

bool is_turbofish(std::string_view part) {
    return part.starts_with('<') && !part.starts_with("<impl ") && !part.starts_with("<lambda");
}

NamePath split_name(std::string_view qualified) {
    NamePath path;
    const auto add = [&](std::string_view part) {
        if (part.empty() || part == "(anonymous namespace)") return;
        if (!path.empty() && is_turbofish(part)) {
            path.back() += part;
            return;
        }
        const bool has_parameters =
            is_name_letter(part.front()) && !part.starts_with("operator") && part.find('(') < part.find('<');
        path.emplace_back(has_parameters ? part.substr(0, part.find('(')) : part);
    };
    int depth = 0;
    std::size_t start = 0;
    for (std::size_t at = 0; at < qualified.size(); ++at) {
        const char character = qualified[at];
        if (character == '<' || character == '(' || character == '{') ++depth;
        const bool is_arrow = character == '>' && qualified.substr(0, at).ends_with('-');
        if ((character == '>' && !is_arrow) || character == ')' || character == '}')
            depth = std::max(depth - 1, 0);
        if (depth == 0 && qualified.substr(at).starts_with("::")) {
            add(qualified.substr(start, at - start));
            start = ++at + 1;
        }
    }
    add(qualified.substr(start));
    return path;
}

NamePath source_path_of(std::string_view name) {
    static constexpr std::array copies{".constprop.", ".isra.",   ".lto_priv.",
                                       ".llvm.",      ".__uniq.", ".specialized."};
    static constexpr std::array fragments{".cold", ".part.", ".localalias", ".resolver"};
    if (name.starts_with("_ZT") || name.starts_with("_ZG")) return {};
    for (const char* suffix : fragments)
        if (name.find(suffix) != std::string_view::npos) return {};
    for (const char* suffix : copies) name = name.substr(0, name.find(suffix));
    if (name.starts_with("_Z") || name.starts_with("_R")) return split_name(demangle(name));
    // gfortran writes `__MODULE_MOD_NAME`, and two more underscores before a name of its own making.
    if (const std::size_t mark = name.find("_MOD_");
        name.starts_with("__") && mark != std::string_view::npos && mark > 2)
        return name.substr(mark + 5).starts_with("__")
                   ? NamePath()
                   : NamePath{std::string(name.substr(2, mark - 2)), std::string(name.substr(mark + 5))};
    const auto pieces = split(name, '.');
    if (pieces.size() < 2) return {std::string(name)};
    if (parse_unsigned(pieces[1])) return {"", std::string(pieces[0])};
    return {std::string(pieces[0]), std::string(pieces[1])};
}

Match match_name(const Name& wanted, const NamePath& actual) {
    // The inline namespaces of the standard libraries are not for people to write.
    const auto is_hidden = [](const std::string& part) { return part == "__cxx11" || part == "__1"; };
    auto part = actual.rbegin();
    for (auto want = wanted.path.rbegin(); want != wanted.path.rend(); ++want, ++part) {
        if (part != actual.rend() && is_hidden(*part) && !is_hidden(*want)) ++part;
        if (part == actual.rend()) return Match::none;
        if (same_part(*want, *part)) continue;
        for (const std::string_view owner : owners_in_rust(*part))
            if (match_name({.path = {wanted.path.begin(), want.base()}, .rooted = wanted.rooted},
                           split_name(owner)) != Match::none)
                return Match::tail;
        return Match::none;
    }
    if (part == actual.rend()) return Match::whole;
    return wanted.rooted ? Match::none : Match::tail;
}

bool is_in_standard_library(const NamePath& path) {
    constexpr std::array<std::string_view, 5> scopes{"std", "__gnu_cxx", "core", "alloc", "hashbrown"};
    if (path.size() < 2) return false;
    // A Rust method's path starts with its type, in brackets.
    std::string_view outermost = path.front();
    while (outermost.starts_with('<')) outermost.remove_prefix(1);
    return std::ranges::find(scopes, outermost.substr(0, outermost.find("::"))) != scopes.end();
}

bool same_types(std::string_view first, std::string_view second) {
    return canonical_part(first) == canonical_part(second);
}

std::string_view without_arguments(std::string_view part) {
    const std::size_t bracket = part.find('<');
    return bracket == 0 || part.starts_with("operator<") ? part : part.substr(0, bracket);
}

bool is_library_name(std::string_view text) {
    const std::size_t at = text.rfind(".so");
    if (at == 0 || at == std::string_view::npos) return false;
    const std::string_view version = text.substr(at + 3);
    return version.empty() ||
           (version.front() == '.' && version.find_first_not_of(".0123456789") == std::string_view::npos);
}

bool is_source_name(std::string_view text) {
    static constexpr std::array endings{".c",   ".cc",  ".cpp", ".cxx", ".c++", ".C",   ".h", ".hh",  ".hpp",
                                        ".hxx", ".inc", ".ipp", ".tcc", ".rs",  ".S",   ".s", ".zig", ".go",
                                        ".f90", ".F90", ".f95", ".f03", ".f08", ".for", ".f", ".F"};
    return std::ranges::any_of(endings, [&](const char* ending) { return text.ends_with(ending); });
}

bool path_ends_with(std::string_view path, std::string_view tail) {
    while (tail.starts_with("./")) tail.remove_prefix(2);
    return !tail.empty() && path.ends_with(tail) &&
           (path.size() == tail.size() || path[path.size() - tail.size() - 1] == '/');
}

std::string quoted_if_odd(std::string_view text) {
    const bool is_file = is_library_name(text) || is_source_name(text);
    const auto is_plain = [&](char character) {
        return is_name_letter(character) || (is_file && std::string_view("./-").find(character) < 3);
    };
    if (std::ranges::all_of(is_file ? text : without_arguments(text), is_plain)) return std::string(text);
    return "'" + std::string(text) + "'";
}

}  // namespace trapline::debuginfo
