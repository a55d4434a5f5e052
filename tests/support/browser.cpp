#include "support/browser.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <stdexcept>

#include "os/descriptor.hpp"
#include "support/build.hpp"
#include "support/process.hpp"

namespace trapline::testing {
namespace {

// In either browser no name resolves, so it reaches nothing but files. One file may use another, and what a
// page logs is printed.

std::vector<std::string> chromium_options(const std::string& profile) {
    std::vector<std::string> options{"--disable-gpu",
                                     "--disable-quic",
                                     "--no-first-run",
                                     "--disable-background-networking",
                                     "--disable-component-update",
                                     "--disable-sync",
                                     "--host-resolver-rules=MAP * ~NOTFOUND",
                                     "--allow-file-access-from-files",
                                     "--enable-logging=stderr",
                                     "--window-size=1400,1200",
                                     "--user-data-dir=" + profile};
    if (geteuid() == 0) options.emplace_back("--no-sandbox");  // The sandbox refuses root.
    return options;
}

std::vector<std::string> firefox_options(const std::string& profile) {
    std::filesystem::create_directory(profile);
    std::ofstream(profile + "/user.js") << R"(
        user_pref("network.dns.disabled", true);
        user_pref("network.captive-portal-service.enabled", false);
        user_pref("network.connectivity-service.enabled", false);
        user_pref("datareporting.policy.dataSubmissionEnabled", false);
        user_pref("browser.preonboarding.enabled", false);
        user_pref("security.fileuri.strict_origin_policy", false);
        user_pref("devtools.console.stdout.content", true);
        user_pref("focusmanager.testmode", true);)";
    return {"--offline", "--no-remote", "--width", "1400", "--height", "1200", "--profile", profile};
}

/// Undoes `encodeURIComponent`.
std::string decoded(const std::string& text) {
    std::string plain;
    for (std::size_t i = 0; i < text.size(); i += text[i] == '%' ? 3 : 1)
        plain += text[i] == '%' ? static_cast<char>(std::stoi(text.substr(i + 1, 2), nullptr, 16)) : text[i];
    return plain;
}

}  // namespace

std::string browser_program() {
    const char* chosen = std::getenv("TRAPLINE_TEST_BROWSER");
    return chosen != nullptr ? chosen : "chromium";
}

std::vector<std::string> run_in_browser(const std::map<std::string, std::string>& pages,
                                        const std::string& script) {
    const Scratch scratch;
    for (const auto& [name, page] : pages) std::ofstream(scratch / (name + ".html")) << page;
    std::ofstream(scratch / "script.js")
        << os::read_file(checkout() / "tests/support/browser.js").value() << "drive(async () => {\n"
        << script << "\n});";
    std::ofstream(scratch / "driver.html")
        << R"(<!DOCTYPE html><meta charset="utf-8"><body><script src="script.js"></script>)";

    const std::string program = browser_program();
    std::vector<std::string> command{"env", "HOME=" + scratch / "", "TMPDIR=" + scratch / "", program,
                                     "--headless"};
    const bool is_firefox = program.find("firefox") != std::string::npos;
    for (std::string& option : (is_firefox ? firefox_options : chromium_options)(scratch / "profile"))
        command.push_back(std::move(option));
    command.push_back("file://" + scratch / "driver.html");
    Process browser(command, [] { dup2(STDOUT_FILENO, STDERR_FILENO); });

    std::vector<std::string> said;
    std::string log;
    try {
        for (;;) {
            // The browser's own words stand around those of browser.js: "@KIND@TEXT@".
            const std::string line = browser.answer();
            const auto text_of = [&](const std::string& mark) {
                const std::size_t begin = line.find(mark) + mark.size();
                return decoded(line.substr(begin, line.find('@', begin) - begin));
            };
            if (line.find("@done@") != std::string::npos) return said;
            if (line.find("@thrown@") != std::string::npos) throw std::runtime_error(text_of("@thrown@"));
            if (line.find("@said@") != std::string::npos)
                said.push_back(text_of("@said@"));
            else
                log += line + '\n';
        }
    } catch (const std::runtime_error& error) {
        throw std::runtime_error("the browser failed: " + std::string(error.what()) + '\n' + log);
    }
}

}  // namespace trapline::testing
