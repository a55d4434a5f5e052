// docs/recipes.md is true: each command runs, and finds what the page shows.
#include <filesystem>
#include <fstream>
#include <sstream>

#include "watch/run.hpp"

namespace trapline::testing {
namespace {

struct Recipe {
    std::string script;
    Words places;  ///< Each FILE:LINE of our own examples that the page shows.
};

bool is_place_in_example(const std::string& word) {
    const std::string file = word.substr(0, word.find(':'));
    return file != word && (is_regular_file(checkout() / "examples" / file) ||
                            is_regular_file(checkout() / "examples/bugs" / file));
}

std::vector<Recipe> recipes() {
    std::vector<Recipe> found;
    std::ifstream page(checkout() / "docs/recipes.md");
    for (std::string line; std::getline(page, line);) {
        if (line == "```console") found.emplace_back();
        if (found.empty()) continue;
        if (line.starts_with("$ ")) found.back().script += line.substr(2) + '\n';
        std::istringstream words(line);
        for (std::string word; words >> word;)
            if (is_place_in_example(word)) found.back().places.push_back(word);
    }
    return found;
}

TEST(Recipes, FindWhatThePageShows) {
    const Scratch scratch;
    std::filesystem::create_directory_symlink(checkout() / "examples", scratch / "examples");
    std::filesystem::create_symlink(trapline_command(), scratch / "trapline");
    const auto all = recipes();
    ASSERT_GE(all.size(), 10);
    for (const Recipe& recipe : all) {
        SCOPED_TRACE(recipe.script);
        const Outcome outcome =
            run({"sh", "-c", "cd \"$0\"; PATH=$PWD:$PATH; ulimit -c 0\n" + recipe.script, scratch / ""});
        EXPECT_THAT(outcome.err, ::testing::ContainsRegex("[1-9][0-9,]* writes? from |found in [0-9]+ runs"));
        for (const std::string& place : recipe.places) EXPECT_THAT(outcome.err, ::testing::HasSubstr(place));
    }
}

}  // namespace
}  // namespace trapline::testing
