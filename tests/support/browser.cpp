#include "support/browser.hpp"

#include <unistd.h>

#include <fstream>
#include <stdexcept>

#include "support/build.hpp"
#include "support/process.hpp"

namespace trapline::testing {

std::string probe_page(const std::string& page, const std::string& script) {
    const Scratch scratch;
    std::ofstream(scratch / "page.html") << page << "<script>" << script << "</script>";
    // No name resolves, so the browser reaches nothing but this file.
    std::vector<std::string> command{"chromium",
                                     "--headless",
                                     "--disable-gpu",
                                     "--disable-quic",
                                     "--no-first-run",
                                     "--disable-background-networking",
                                     "--disable-component-update",
                                     "--disable-sync",
                                     "--host-resolver-rules=MAP * ~NOTFOUND",
                                     "--user-data-dir=" + scratch / "profile",
                                     "--dump-dom",
                                     "file://" + scratch / "page.html"};
    if (geteuid() == 0) command.emplace_back("--no-sandbox");  // The sandbox refuses root.
    const Outcome browser = run(command);
    const std::size_t body = browser.out.find("<body>");
    if (body == std::string::npos) throw std::runtime_error("the browser failed:\n" + browser.err);
    return browser.out.substr(body + 6, browser.out.rfind("</body>") - body - 6);
}

}  // namespace trapline::testing
