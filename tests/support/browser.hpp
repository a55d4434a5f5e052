// Using HTML pages in a real browser.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace trapline::testing {

/// "chromium", unless the variable TRAPLINE_TEST_BROWSER names another Chromium, or a Firefox.
std::string browser_program();

/// Runs `script` as the body of an async function, with browser.js to `openPage` the `pages` by their names,
/// and returns the lines that it has passed to `say`. Throws if the script does, or if the browser fails.
std::vector<std::string> run_in_browser(const std::map<std::string, std::string>& pages,
                                        const std::string& script);

}  // namespace trapline::testing
