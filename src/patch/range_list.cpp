#include "patch/range_list.hpp"

#include <algorithm>

namespace trapline::patch {

bool RangeList::prepare(std::vector<Range> ranges) {
    if (ranges.size() > arch::RangeList::capacity) ranges = {{0, ~Address{0}}};
    std::ranges::sort(ranges);
    std::vector<Range> joined;
    for (const Range range : ranges) {
        if (!joined.empty() && range.begin <= joined.back().end)
            joined.back().end = std::max(joined.back().end, range.end);
        else if (!range.empty())
            joined.push_back(range);
    }
    return std::exchange(ranges_, joined) != joined;
}

void RangeList::commit() {
    shared_ = {};
    for (std::size_t i = 0; i < ranges_.size(); ++i)
        shared_.ranges[i] = {ranges_[i].begin, ranges_[i].end - 1};
}

}  // namespace trapline::patch
