// Running a program, what that took, and checks of what it printed.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace trapline::benchmarks {

using Command = std::vector<std::string>;

Command operator+(Command first, const Command& second);

/// A command that has run to its end. Each check throws, with the command and the end of its output.
class Run {
public:
    /// Throws unless the command succeeds.
    explicit Run(Command command);

    double seconds = 0;
    double cpu_seconds = 0;  ///< Of the process and its descendants.
    double peak_megabytes = 0;

    /// The number after the first `label`, in either stream.
    double number(std::string_view label) const;

    void expect(bool holds, const std::string& what) const;
    void expect_number(std::string_view label, long wanted) const;
    void expect_occurrences(std::string_view text, long wanted) const;

private:
    Command command_;
    std::string output_;
};

/// Calls each in turn, `rounds` times over, so that all meet the same noise. Returns their medians.
std::vector<double> medians(int rounds, const std::vector<std::function<double()>>& measures);

}  // namespace trapline::benchmarks
