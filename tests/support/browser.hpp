#pragma once

#include <string>

namespace trapline::testing {

/// Opens `page` in Chromium, runs `script` after the page's own, and returns the markup of the body that it
/// leaves. Throws if the browser fails.
std::string probe_page(const std::string& page, const std::string& script);

}  // namespace trapline::testing
