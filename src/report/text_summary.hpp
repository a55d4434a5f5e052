// The parts of the text format that stand before and after the hits.
#pragma once

#include <functional>
#include <string>

#include "report/wording.hpp"
#include "trapline/report.hpp"

namespace trapline::report {

/// What is watched, and how.
std::string describe_start(const Start& start, Painter paint);

/// "write", "read" or "hit": what the hits of this run are called.
std::string_view noun_for_hits(const Start& start);

using Print = std::function<void(const std::string& lines)>;

/// The count of hits, the ranked groups, and the members touched most. Unless `options` ask for more, a long
/// ranking of sites keeps only its top and its bottom. By stack the text can be huge, so it comes in parts.
void print_groups(const Start& start, const Summary& summary, Painter paint, const SinkOptions& options,
                  const Print& print);

/// Why the counts may be short, and how the command ended.
std::string describe_ending(const Summary& summary, Painter paint);

/// The table that is redrawn in place; `earlier` gives the rates. No line is longer than `width`.
std::string describe_progress(const Start& start, const Progress& now, const Progress& earlier, Painter paint,
                              std::size_t width);

}  // namespace trapline::report
