#include "support/build.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>

#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "support/process.hpp"

namespace trapline::testing {
namespace fs = std::filesystem;

std::string target_source(const std::string& source) {
    return (fs::path(TRAPLINE_TARGET_SOURCES) / source).string();
}

std::string build(const std::string& source, const std::vector<std::string>& flags,
                  const std::string& compiler, const std::string& output_name) {
    const bool cpp = source.ends_with(".cpp");
    std::vector<std::string> command{compiler, "-O2", "-g", "-pthread", "-I", TRAPLINE_TARGET_SOURCES};
    if (compiler.empty()) command.front() = cpp ? "g++" : "gcc";
    if (cpp) command.emplace_back("-std=c++20");
    command.push_back(target_source(source));
    command.insert(command.end(), flags.begin(), flags.end());

    // The folder is named for all that goes into the program, so a stale one is never found.
    std::string inputs = join(command, "\n") + output_name + os::read_file(target_source("target.h")).value();
    for (const auto& word : command)
        if (fs::is_regular_file(word)) inputs += os::read_file(word).value();
    // A source that is newer than its program is not shown, even if a checkout has only touched it.
    if (const std::string path = target_source(source); fs::exists(path))
        inputs += std::to_string(fs::last_write_time(path).time_since_epoch().count());
    const auto folder =
        fs::path(TRAPLINE_TARGET_CACHE) / fmt::format("{:x}", std::hash<std::string>()(inputs));
    const auto program = folder / (output_name.empty() ? fs::path(source).stem().string() : output_name);
    const auto complete = folder / "complete";
    if (fs::exists(complete)) return program;

    // Tests run side by side, and may want the same program.
    fs::create_directories(folder);
    command.insert(command.end(), {"-o", program});
    command.insert(command.begin(),
                   {"flock", folder, "sh", "-c", R"([ -e "$0" ] || { "$@" && : >"$0"; })", complete});
    const Outcome outcome = run(command);
    if (outcome.status != 0) throw std::runtime_error("cannot compile " + source + ":\n" + outcome.err);
    return program;
}

int line_of(const std::string& source, const std::string& mark) {
    const auto text = os::read_file(target_source(source)).value();
    const auto at = text.find("// @" + mark + "\n");
    if (at == std::string::npos) throw std::runtime_error(source + " has no mark " + mark);
    return 1 + static_cast<int>(std::count(text.begin(), text.begin() + static_cast<long>(at), '\n'));
}

Address address_of(const std::string& program, const std::string& symbol) {
    const auto table = run({"nm", "--defined-only", program}).out;
    for (const auto line : split(table, '\n'))
        if (line.ends_with(" " + symbol)) return parse_unsigned(line.substr(0, line.find(' ')), 16).value();
    throw std::runtime_error(program + " has no symbol " + symbol);
}

Scratch::Scratch() {
    std::string name = fs::temp_directory_path() / "trapline-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
    path_ = name;
    fs::permissions(path_, fs::perms::all);
}

Scratch::~Scratch() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
}

}  // namespace trapline::testing
