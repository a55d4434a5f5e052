// The shorter ways in which programmers write the names of functions.
#pragma once

#include <string>
#include <string_view>

namespace trapline::debuginfo {

/// `yaml.x` for `gopkg.in/yaml%2ev3.x`, and `chi.x` for `github.com/go-chi/chi/v5.x`.
std::string without_import_path(std::string_view symbol);

/// Does `typed` name the Go symbol? `Sell`, `Store.Sell` and `shop.(*Store).Sell` all name
/// `example.com/shop.(*Store).Sell`, and `Map` names `main.Map[...]`.
bool is_go_name_of(std::string_view typed, std::string_view symbol);

/// Is the package of that Go symbol in the standard library?
bool is_in_go_library(std::string_view symbol) noexcept;

/// A list of C++ parameters without what a programmer may leave out or put elsewhere: scopes, `const`, and
/// the standard library's default template arguments.
std::string bare_parameters(std::string_view parameters);

}  // namespace trapline::debuginfo
