#include "debuginfo/names/demangle.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <optional>

// Its header would otherwise declare `basename` a second time, and differently.
#define HAVE_DECL_BASENAME 1
#include <demangle.h>
#undef HAVE_DECL_BASENAME

namespace trapline::debuginfo {
namespace {

/// A short name can be built to expand without end.
struct DemangledTooLong {};

void append_demangled(const char* piece, std::size_t size, void* text) {
    constexpr std::size_t longest = 1 << 16;
    if (static_cast<std::string*>(text)->append(piece, size).size() > longest) throw DemangledTooLong();
}

/// Without what compilers add for a copy or a piece of a function, such as ".isra.0" and ".cold".
std::string_view without_clone_suffix(std::string_view name) {
    constexpr std::array<std::string_view, 9> marks{"cold",       "isra", "part",   "constprop",  "lto_priv",
                                                    "localalias", "llvm", "__uniq", "specialized"};
    for (auto dot = name.find('.', 1); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
        const auto word = name.substr(dot + 1, name.find('.', dot + 1) - dot - 1);
        const bool number = !word.empty() && word.find_first_not_of("0123456789") == std::string_view::npos;
        if ((number && !name.starts_with("_Z")) || std::find(marks.begin(), marks.end(), word) != marks.end())
            return name.substr(0, dot);
    }
    return name;
}

/// The position after the parenthesis that closes the one at `open`.
std::size_t after_parentheses(std::string_view text, std::size_t open) {
    int depth = 0;
    for (auto at = open; at < text.size(); ++at) {
        if (text[at] == '(') ++depth;
        if (text[at] == ')' && --depth == 0) return at + 1;
    }
    return text.size();
}

/// The demangler keeps ABI tags, and the parameters of a function that something is local to.
std::string without_tags_and_parameters(std::string_view text) {
    std::string result;
    for (std::size_t at = 0; at < text.size();) {
        if (text.substr(at).starts_with("[abi:")) {
            at = std::min(text.find(']', at), text.size() - 1) + 1;
            continue;
        }
        if (text[at] == '(' && !text.substr(at).starts_with("(anonymous namespace)") &&
            !result.ends_with("operator")) {
            auto end = after_parentheses(text, at);
            for (const std::string_view qualifier : {" const", " volatile", " &&", " &"})
                if (text.substr(end).starts_with(qualifier)) end += qualifier.size();
            if (text.substr(end).starts_with("::")) {
                at = end;
                continue;
            }
        }
        result += text[at++];
    }
    return result;
}

/// Rust writes a count of lifetimes after "FG" or "DG". In a part that it does not print, libiberty counts up
/// to it, which for a long number takes years. Only a parser can tell such a count from the same letters in a
/// name or a hash, so this puts `stand_in`, which is no tag, for each G that could start one of over 62.
std::string without_long_counts(std::string name, char stand_in) {
    const auto is_digit = [&](std::size_t at) {
        return std::isalnum(static_cast<unsigned char>(name[at])) != 0;
    };
    for (std::size_t at = 1; at + 2 < name.size(); ++at)
        if (name[at] == 'G' && (name[at - 1] == 'F' || name[at - 1] == 'D') && is_digit(at + 1) &&
            is_digit(at + 2))
            name[at] = stand_in;
    return name;
}

std::optional<std::string> demangle_rust(const std::string& name) {
    const auto attempt = [](const std::string& mangled) -> std::optional<std::string> {
        std::string text;
        if (rust_demangle_callback(mangled.c_str(), DMGL_NO_OPTS, append_demangled, &text) == 0) return {};
        return text;
    };
    const std::string safe = name.starts_with("_R") ? without_long_counts(name, 'H') : name;
    auto text = attempt(safe);
    if (!text || safe == name) return text;
    // Where another stand-in gives other text, the name has a G.
    const auto other = attempt(without_long_counts(name, 'J'));
    if (!other || other->size() != text->size()) return {};
    for (std::size_t at = 0; at < text->size(); ++at)
        if ((*text)[at] != (*other)[at]) (*text)[at] = 'G';
    return text;
}

}  // namespace

std::string demangle(std::string_view name) {
    std::string plain(without_clone_suffix(name));
    if (!plain.starts_with("_Z") && !plain.starts_with("_R")) return plain;
    try {
        // Rust comes first, because its older names are also valid C++ names.
        if (auto text = demangle_rust(plain)) return std::move(*text);
        std::string text;
        if (cplus_demangle_v3_callback(plain.c_str(), DMGL_NO_OPTS, append_demangled, &text) != 0)
            return without_tags_and_parameters(text);
    } catch (const DemangledTooLong&) {
        return plain;
    }
    return plain;
}

std::optional<std::string> parameters_of(std::string_view name) {
    std::string text;
    try {
        if (cplus_demangle_v3_callback(std::string(without_clone_suffix(name)).c_str(),
                                       DMGL_PARAMS | DMGL_ANSI, append_demangled, &text) == 0)
            return {};
    } catch (const DemangledTooLong&) {
        return {};
    }
    std::optional<std::string> last;
    for (std::size_t open = text.find('('); open != std::string::npos;) {
        const std::size_t end = after_parentheses(text, open);
        last = text.substr(open + 1, end - open - 2);
        open = text.find('(', end);
    }
    // Nobody writes what std::string stands for.
    constexpr std::array<std::string_view, 2> strings{
        "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >",
        "std::__1::basic_string<char, std::__1::char_traits<char>, std::__1::allocator<char> >"};
    for (const std::string_view spelling : strings)
        while (last && last->find(spelling) != std::string::npos)
            last->replace(last->find(spelling), spelling.size(), "std::string");
    return last;
}

}  // namespace trapline::debuginfo
