#include "debuginfo/names/short_forms.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.hpp"
#include "debuginfo/names/qualified_name.hpp"

namespace trapline::debuginfo {
namespace {

/// `shop.Store.Sell` for `shop.(*Store[...]).Sell`.
std::string without_go_punctuation(std::string_view name) {
    std::string plain;
    int depth = 0;
    for (const char character : name) {
        depth += character == '[' ? 1 : 0;
        if (depth == 0 && character != '(' && character != '*' && character != ')') plain += character;
        depth -= character == ']' ? 1 : 0;
    }
    return plain;
}

bool is_default_argument(std::string_view name) {
    constexpr std::array<std::string_view, 6> defaults{"allocator", "char_traits", "default_delete",
                                                       "equal_to",  "hash",        "less"};
    return std::ranges::find(defaults, name) != defaults.end();
}

}  // namespace

std::string without_import_path(std::string_view symbol) {
    const std::size_t slash = symbol.substr(0, symbol.find_first_of("([:< ")).rfind('/');
    const std::size_t dot = symbol.find('.', slash + 1);
    if (slash == std::string_view::npos || dot == std::string_view::npos) return std::string(symbol);
    std::string_view package = symbol.substr(slash + 1, dot - slash - 1);
    if (package.starts_with('v') && parse_unsigned(package.substr(1)))
        package = base_name(symbol.substr(0, slash));
    return std::string(package.substr(0, package.find("%2e"))) + std::string(symbol.substr(dot));
}

bool is_go_name_of(std::string_view typed, std::string_view symbol) {
    // The symbol of a function in assembly has this ending.
    if (constexpr std::string_view ending = ".abi0"; symbol.ends_with(ending))
        symbol.remove_suffix(ending.size());
    const std::string wanted = without_go_punctuation(typed);
    const std::string own = without_go_punctuation(without_import_path(symbol));
    return own == wanted || own.ends_with('.' + wanted) || without_go_punctuation(symbol) == wanted;
}

bool is_in_go_library(std::string_view symbol) noexcept {
    // The folders at the top of its source.
    constexpr std::array<std::string_view, 44> packages{
        "archive",  "bufio",   "bytes",  "cmp",      "compress", "container", "context", "crypto",
        "database", "debug",   "embed",  "encoding", "errors",   "expvar",    "flag",    "fmt",
        "go",       "hash",    "html",   "image",    "index",    "internal",  "io",      "iter",
        "log",      "maps",    "math",   "mime",     "net",      "os",        "path",    "reflect",
        "regexp",   "runtime", "slices", "sort",     "strconv",  "strings",   "sync",    "syscall",
        "testing",  "text",    "time",   "unicode"};
    // Another's path starts with a host's name, as `go.uber.org/zap` does.
    const std::string_view path = symbol.substr(0, symbol.find_first_of("(["));
    const std::size_t slash = path.find('/');
    const std::size_t end = slash != std::string_view::npos ? slash : path.find('.');
    return end != std::string_view::npos &&
           std::ranges::find(packages, path.substr(0, end)) != packages.end();
}

std::string bare_parameters(std::string_view parameters) {
    std::string bare;
    int depth = 0;
    for (std::size_t at = 0; at < parameters.size();) {
        const std::string_view rest = parameters.substr(at);
        const std::string_view word(rest.begin(), std::ranges::find_if_not(rest, is_name_letter));
        const std::string_view after = rest.substr(word.size());
        if (rest.starts_with("(anonymous namespace)::") || after.starts_with("::")) {
            at += rest.find("::") + 2;
        } else if (word.empty()) {
            depth += (rest.front() == '<' ? 1 : 0) - (rest.front() == '>' ? 1 : 0);
            if (rest.front() != ' ') bare += rest.front();
            ++at;
        } else if (depth > 0 && bare.ends_with(',') && after.starts_with('<') && is_default_argument(word)) {
            bare.pop_back();
            at = template_arguments_end(parameters, at);
        } else {
            if (word != "const" && word != "struct") (bare += ' ') += word;
            at += word.size();
        }
    }
    return bare;
}

}  // namespace trapline::debuginfo
