#pragma once

#include <string>
#include <string_view>

namespace trapline::report {

/// A long function name with `<...>` for each long list of template arguments.
std::string shorten_templates(std::string_view name);

}  // namespace trapline::report
