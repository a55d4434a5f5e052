#include "report/short_names.hpp"

namespace trapline::report {
namespace {

/// The `>` that matches the `<` at `open`. An arrow closes nothing.
std::size_t closing_bracket(std::string_view name, std::size_t open) {
    int depth = 0;
    for (std::size_t i = open; i < name.size(); ++i) {
        depth += name[i] == '<';
        if (name[i] == '>' && name[i - 1] != '-' && --depth == 0) return i;
    }
    return std::string_view::npos;
}

}  // namespace

std::string shorten_templates(std::string_view name) {
    constexpr std::size_t longest_name = 44;
    constexpr std::size_t longest_list = 12;
    if (name.size() <= longest_name) return std::string(name);
    std::string text;
    for (std::size_t i = 0; i < name.size(); ++i) {
        // Rust's `<T as Trait>::f` and a lambda's name begin with a bracket, and an operator's may end with
        // one.
        const bool opens_list = name[i] == '<' && !text.empty() && !text.ends_with(':') &&
                                !text.ends_with('<') && !text.ends_with("operator");
        const std::size_t close = opens_list ? closing_bracket(name, i) : std::string_view::npos;
        if (close == std::string_view::npos || close - i <= longest_list) {
            text += name[i];
        } else {
            text += "<...>";
            i = close;
        }
    }
    return text;
}

}  // namespace trapline::report
