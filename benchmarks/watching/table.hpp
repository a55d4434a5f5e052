// Figures beside their targets, as a Markdown table.
#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <optional>
#include <string>

#include "size.hpp"

namespace trapline::benchmarks {

struct Target {
    enum Sense { at_most, at_least };

    Sense sense = at_most;
    std::optional<double> must;
    std::optional<double> aim;
    /// For what does not depend on the speed of the machine: at full size, to miss `must` fails the program.
    bool required = false;
};

inline bool missed_a_requirement = false;

inline std::string microseconds(double ns, double other_ns) {
    return fmt::format("{:.2f} µs against {:.2f} µs", ns / 1000, other_ns / 1000);
}

inline void print_heading() {
    fmt::print("| What | Measured | From | Must | Aim | Reached |\n|---|---|---|---|---|---|\n");
}

/// `from` gives the measurements that `figure` was worked out from.
inline void print_row(const std::string& what, double figure, const std::string& unit,
                      const std::string& from, const Target& target = {}) {
    const bool is_upper = target.sense == Target::at_most;
    const auto bound = [&](std::optional<double> limit) {
        return limit ? fmt::format("{} {:g}", is_upper ? "≤" : "≥", *limit) : "";
    };
    const auto meets = [&](double limit) { return is_upper ? figure <= limit : figure >= limit; };
    std::string reached;
    if (target.must) reached = meets(*target.must) ? "must" : "**no**";
    if (target.required && target.must && !meets(*target.must) && !is_quick()) missed_a_requirement = true;
    if (target.aim && meets(*target.aim)) reached = "aim";
    if (target.aim && reached.empty()) reached = "no";
    const int decimals = figure == 0 || figure >= 100 ? 0 : figure >= 10 ? 1 : 2;
    fmt::print("| {} | {:.{}f} {} | {} | {} | {} | {} |\n", what, figure, decimals, unit, from,
               bound(target.must), bound(target.aim), reached);
    std::fflush(stdout);
}

}  // namespace trapline::benchmarks
