// How a hunt and its findings read, in the text format and on the page.
#pragma once

#include <string>
#include <vector>

#include "report/wording.hpp"

namespace trapline::report {

/// "false sharing", or "doubtful race".
std::string title_of(const Finding& finding);

/// What was touched: "total", or "counts[1] and counts[2]".
std::string subject_of(const Finding& finding);

/// "48% of the stores, seen 61 times".
std::string describe_extent(const Finding& finding);

/// "written by worker[4242/4250]", for `first` or `second`.
std::string describe_side(const Finding& finding, const Hit& side);

/// "written by 4250; read by 4251 and 4252".
std::string describe_users(const Finding::Member& member);

/// "also at bank.c:31, audit.c:7", for `other_places`; empty if there are none.
std::string describe_other_places(const Finding& finding);

/// "2 findings and 1 doubtful in 52 samples". `findings` counts the doubtful ones too.
std::string describe_result(std::uint64_t findings, std::uint64_t doubtful, const Summary& summary);

/// What the samples of a hunt do and do not show, in a sentence or two.
std::vector<std::string> caveats_of(const Start& start, const Summary& summary);

}  // namespace trapline::report
