// docs/troubleshooting.md is an index of real messages.
#include <fstream>

#include "watch/run.hpp"

namespace trapline::testing {
namespace {

/// All sources, with adjacent string literals joined, and each run of `{}` as the page's ellipsis.
std::string wording_of_sources() {
    const Outcome outcome = run({"sh", "-c", R"(
        find "$0" -name '*.cpp' -exec cat {} + | sed -zE 's/"\n *"//g; s/(\{\})+/…/g')",
                                 checkout() / "src"});
    return outcome.out;
}

TEST(Troubleshooting, QuotesMessagesThatExist) {
    const std::string sources = wording_of_sources();
    std::ifstream page(checkout() / "docs/troubleshooting.md");
    int quoted = 0;
    for (std::string line; std::getline(page, line);) {
        if (!line.starts_with("| `")) continue;
        const std::string message = line.substr(3, line.find("` |") - 3);
        EXPECT_NE(sources.find(message), std::string::npos) << message;
        ++quoted;
    }
    EXPECT_GE(quoted, 20);
}

}  // namespace
}  // namespace trapline::testing
