// What a command takes, and the help, man page and completions that are made from it.
#pragma once

#include <string>
#include <vector>

namespace trapline::cli {

struct Definition {
    struct Option {
        char letter = 0;
        std::string name;        ///< Without the dashes.
        std::string value_name;  ///< Empty for a flag.
        std::string help;        ///< Empty for an option that is accepted but not offered.
        std::string heading;     ///< Of the options from this one on.
        std::vector<std::string> choices;

        /// Such as "-o" and "--output".
        std::vector<std::string> spellings() const {
            std::vector<std::string> all;
            if (letter != 0) all.push_back({'-', letter});
            if (!name.empty()) all.push_back("--" + name);
            return all;
        }
    };

    std::string name;
    std::string job;
    std::string usage;  ///< What follows the name.
    std::vector<Option> options;
    std::string epilogue;
};

// help.cpp
std::string overview(const std::vector<Definition>& commands);
std::string help_text(const Definition& command);

// man_page.cpp
std::string man_page(const std::vector<Definition>& commands);

// completion.cpp
std::string bash_completion(const std::vector<Definition>& commands);
std::string zsh_completion(const std::vector<Definition>& commands);

}  // namespace trapline::cli
