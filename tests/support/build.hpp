// The programs in tests/targets, compiled when a test first needs them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "trapline/types.hpp"

namespace trapline::testing {

/// Compiles `source` as distributions do (-O2, position independent, no frame pointers), with -g and then
/// `flags`. `compiler` defaults to gcc or g++. The result is shared between tests: copy it to change it.
std::string build(const std::string& source, const std::vector<std::string>& flags = {},
                  const std::string& compiler = {}, const std::string& output_name = {});

/// The path of a file in tests/targets.
std::string target_source(const std::string& source);

/// The top folder of the project's sources.
inline std::filesystem::path checkout() {
    return target_source("../..");
}

/// The number of the line of `source` that ends in "// @`mark`".
int line_of(const std::string& source, const std::string& mark);

/// The address of `symbol` in the file, according to nm.
Address address_of(const std::string& program, const std::string& symbol);

/// A folder that every user may write, removed with this object.
class Scratch {
public:
    Scratch();
    Scratch(const Scratch&) = delete;
    ~Scratch();

    std::string operator/(const std::string& name) const { return (path_ / name).string(); }

private:
    std::filesystem::path path_;
};

}  // namespace trapline::testing
