#include "report/short_names.hpp"

#include "debuginfo/names/qualified_name.hpp"

namespace trapline::report {

std::string shorten_templates(std::string_view name) {
    constexpr std::size_t longest_name = 44;
    constexpr std::size_t longest_list = 13;
    if (name.size() <= longest_name) return std::string(name);
    std::string text;
    for (std::size_t i = 0; i < name.size(); ++i) {
        // Rust's `<T as Trait>::f` and a lambda's name begin with a bracket, and an operator's may end with
        // one.
        const bool opens_list = name[i] == '<' && !text.empty() && !text.ends_with(':') &&
                                !text.ends_with('<') && !text.ends_with("operator");
        const std::size_t end = opens_list ? debuginfo::template_arguments_end(name, i) : i + 1;
        if (end - i <= longest_list || name[end - 1] != '>') {
            text += name[i];
        } else {
            text += "<...>";
            i = end - 1;
        }
    }
    return text;
}

}  // namespace trapline::report
