// What the HTML page keeps of a run of any length.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "trapline/records.hpp"

namespace trapline::report {

/// The value, if a double holds it exactly; else NaN.
double exact_number(const Value& value);

/// Exact counts of hits, by slice of time and by series, which is a number that the page gives to a group of
/// hits. Slices grow wider as needed to bound the size.
class Timeline {
public:
    struct Cell {
        std::uint64_t slice = 0;
        std::uint64_t count = 0;
        double low =
            std::numeric_limits<double>::quiet_NaN();  ///< Of the new values; NaN if none is a number.
        double high = std::numeric_limits<double>::quiet_NaN();
        double net = 0;  ///< NaN if unknown.
    };

    /// Series are numbered from 0 without gaps.
    void add(std::size_t series, std::uint64_t time_ns, const Hit& hit);

    const std::vector<Cell>& cells(std::size_t series) const noexcept { return series_[series]; }
    std::uint64_t slice_ns() const noexcept { return std::uint64_t{1} << slice_bits_; }

private:
    void widen();

    std::vector<std::vector<Cell>> series_;
    std::size_t cell_count_ = 0;
    unsigned slice_bits_ = 0;
};

/// The names of the enumerators, and of the truth values, that one watch has held.
class ValueNames {
public:
    using Names = std::map<std::int64_t, std::string>;

    void add(const Hit& hit);

    /// None if a number may mean different things, as in the members of a struct.
    Names names() const;

private:
    Names names_;
    std::string path_;
    bool has_several_paths_ = false;
    bool has_plain_numbers_ = false;
    bool has_conflict_ = false;
};

/// Every hit of a short run. Of a long one: the first hits of each writer, the last of all, and evenly
/// spaced ones in between.
class HitSample {
public:
    struct Entry {
        std::uint64_t number = 0;  ///< From 1.
        std::size_t series = 0;
        bool is_pinned = false;
        Hit hit;  ///< It may lack its stack, which `series` tells.
    };

    /// `rank` counts from 0 among the hits with this watch and stack.
    void add(const Hit& hit, std::size_t series, std::uint64_t rank);

    /// In order.
    std::vector<Entry> finish();
    std::uint64_t seen() const noexcept { return seen_; }

private:
    std::vector<Entry> kept_;
    std::vector<Entry> latest_;  ///< A ring.
    std::size_t pinned_ = 0;
    std::uint64_t seen_ = 0;
    std::uint64_t stride_ = 1;
};

}  // namespace trapline::report
