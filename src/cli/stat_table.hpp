// What `stat` prints.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/printer.hpp"
#include "trapline/counters.hpp"

namespace trapline::cli {

/// The counts of one run, or of one interval.
struct StatSample {
    std::vector<Count> counts;
    std::uint64_t elapsed_ns = 0;
};

/// The mean of one or more samples of the same events.
class StatTable {
public:
    /// `time_ns` is when an interval ended, since the start.
    StatTable(const std::vector<Event>& events, const std::vector<StatSample>& samples,
              std::optional<std::uint64_t> time_ns = {});

    std::string text() const;
    void write(JsonLines& lines) const;

private:
    struct Row {
        Count mean;
        bool is_clock = false;
        std::size_t runs = 0;  ///< Those in which it had a value.
        double deviation = 0;
    };

    struct Ratio {
        double value = 0;
        std::string unit;
    };

    std::optional<double> value_named(std::string_view base, std::string_view sides) const;
    std::optional<Ratio> ratio_for(const Row& row) const;
    std::string line_for(const Row& row, std::size_t name_width) const;

    std::vector<Row> rows_;
    Row elapsed_;
    std::optional<std::uint64_t> time_ns_;
};

}  // namespace trapline::cli
