#include "cli/command_line.hpp"

#include <fmt/core.h>
#include <getopt.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace trapline::cli {
namespace {

/// What getopt returns for an operand, and for the first of the long options.
constexpr int operand_code = 1;
constexpr int first_long_code = 256;

std::string help_row(const std::string& spelling, std::string_view help) {
    constexpr std::size_t column = 27;
    constexpr std::size_t width = 100;
    std::string text;
    std::string row = "  " + spelling + ' ';
    if (row.size() > column) {
        text = "  " + spelling + '\n';
        row.clear();
    }
    row.resize(column, ' ');
    for (const std::string_view word : split(help, ' ')) {
        if (row.size() + word.size() >= width) text += std::exchange(row, std::string(column, ' ')) + '\n';
        (row += ' ') += word;
    }
    return text + row + '\n';
}

}  // namespace

CommandLine::CommandLine(std::vector<std::string> words, std::string_view job)
    : words_(std::move(words)), job_(job) {
    flag("-h,--help", "", [this] { throw HelpRequest{help()}; });
}

void CommandLine::heading(std::string_view title) {
    option_help_ += fmt::format("\n{}:\n", title);
}

void CommandLine::flag(std::string_view names, std::string_view help, bool& given) {
    flag(names, help, [&given] { given = true; });
}

void CommandLine::flag(std::string_view names, std::string_view help, const std::function<void()>& action) {
    option(names, "", help, [action](const std::string&) { action(); });
}

void CommandLine::option(std::string_view names, std::string_view value_name, std::string_view help,
                         std::string& value) {
    option(names, value_name, help, [&value, given = false](const std::string& text) mutable {
        if (std::exchange(given, true)) throw Error(Error::Kind::usage, "given twice", "give it once");
        value = text;
    });
}

void CommandLine::option(std::string_view names, std::string_view value_name, std::string_view help,
                         std::vector<std::string>& values) {
    option(names, value_name, help, [&values](const std::string& text) { values.push_back(text); });
}

void CommandLine::option(std::string_view names, std::string_view value_name, std::string_view help,
                         Action action) {
    Option& added =
        options_.emplace_back(Option{.takes_value = !value_name.empty(), .action = std::move(action)});
    std::string spelling;
    for (const std::string_view name : split(names, ',')) {
        if (name.starts_with("--"))
            added.name = name.substr(2);
        else
            added.letter = name[1];
        (spelling += spelling.empty() ? "" : ", ") += name;
    }
    if (help.empty()) return;
    if (option_help_.empty()) heading("Options");
    option_help_ += help_row(added.takes_value ? fmt::format("{} {}", spelling, value_name) : spelling, help);
}

void CommandLine::parse() {
    std::string letters = "-:";
    std::vector<::option> names;
    for (std::size_t i = 0; i < options_.size(); ++i) {
        const Option& each = options_[i];
        if (each.letter != 0) (letters += each.letter) += each.takes_value ? ":" : "";
        if (!each.name.empty())
            names.push_back({each.name.c_str(), each.takes_value ? required_argument : no_argument, nullptr,
                             first_long_code + static_cast<int>(i)});
    }
    names.emplace_back();

    const auto dashes = std::find(words_.begin(), words_.end(), "--");
    if (dashes != words_.end()) command_.emplace(dashes + 1, words_.end());
    std::vector<char*> argv;
    for (auto word = words_.begin(); word != dashes; ++word) argv.push_back(word->data());
    const int argc = static_cast<int>(argv.size());
    argv.push_back(nullptr);

    optind = 0;
    for (;;) {
        const int position = std::max(optind, 1);
        const int code = getopt_long(argc, argv.data(), letters.c_str(), names.data(), nullptr);
        if (code == -1) return;
        if (code == operand_code) {
            operands_.emplace_back(optarg);
            continue;
        }
        const std::string& word = words_[position];
        const int meant = code == '?' || code == ':' ? optopt : code;
        const std::string spelling = word.starts_with("--") ? word.substr(0, word.find('='))
                                                            : std::string{'-', static_cast<char>(meant)};
        const Option& found = find(spelling);
        if (code == '?') throw misuse(spelling + " takes no value");
        if (found.takes_value && (code == ':' || *optarg == '\0')) throw misuse(spelling + " needs a value");
        try {
            found.action(found.takes_value ? optarg : "");
        } catch (const Error& error) {
            throw Error(error.kind(), spelling + ": " + error.what(), error.remedy(), error.error_number());
        }
    }
}

const CommandLine::Option& CommandLine::find(const std::string& spelling) const {
    // getopt takes abbreviations. We do not, as any option added later could break a script that used one.
    for (const Option& each : options_)
        if (spelling.starts_with("--") ? !each.name.empty() && spelling.substr(2) == each.name
                                       : spelling[1] == each.letter)
            return each;
    throw unknown_option(spelling);
}

Error CommandLine::unknown_option(const std::string& spelling) const {
    NearestNames nearest(spelling);
    if (spelling.starts_with("--"))
        for (const Option& each : options_) nearest.consider("--" + each.name);
    return misuse(fmt::format("`{}` has no option {}", words_[0], spelling), nearest.suggestion());
}

Error CommandLine::misuse(const std::string& cause, const std::string& remedy) const {
    return {Error::Kind::usage, cause,
            remedy.empty() ? fmt::format("`trapline {} --help` lists the options, with examples", words_[0])
                           : remedy};
}

std::string CommandLine::help() const {
    return fmt::format("{}\n\nUsage: trapline {} {}\n{}{}{}", job_, words_[0], usage_, option_help_,
                       epilogue_.empty() ? "" : "\n", epilogue_);
}

}  // namespace trapline::cli
