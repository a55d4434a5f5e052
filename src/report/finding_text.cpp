#include "report/finding_text.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "report/findings.hpp"

namespace trapline::report {

std::string title_of(const Finding& finding) {
    std::string title = (finding.doubtful ? "doubtful " : "") + std::string(to_string(finding.kind));
    std::ranges::replace(title, '-', ' ');
    return title;
}

std::string subject_of(const Finding& finding) {
    const bool differ = finding.kind == Finding::Kind::false_sharing;
    return printable(finding.first.path + (differ ? " and " + finding.second.path : ""));
}

std::string describe_extent(const Finding& finding) {
    std::string seen =
        "seen " + counted(finding.count, "time") + (finding.weak() ? ", which is weak evidence" : "");
    // The search for races favours rare accesses, so their shares say little.
    if (finding.kind == Finding::Kind::race) return seen;
    const char* sort = finding.kind == Finding::Kind::redundant_load ? "loads"
                       : is_waste(finding.kind)                      ? "stores"
                                                                     : "accesses";
    const std::string share = finding.share < 0.01 ? "<1" : fmt::format("{:.0f}", finding.share * 100);
    return fmt::format("{}% of the {}, {}", share, sort, seen);
}

std::string describe_side(const Finding& finding, const Hit& side) {
    const char* verb = !writes(side.access) ? "read" : reads(side.access) ? "updated" : "written";
    const bool is_second = &side == &finding.second;
    const char* link = !is_second ? "" : finding.kind == Finding::Kind::race ? "and at once " : "then ";
    const std::string what = finding.kind == Finding::Kind::false_sharing ? printable(side.path) + ' ' : "";
    const std::string value =
        is_known(side.new_value) ? " as " + describe_value(side.new_value, side.new_text) : "";
    return fmt::format("{}{}{}{} by {}", link, what, verb, value,
                       describe_thread(side.comm, side.pid, side.tid));
}

std::string describe_users(const Finding::Member& member) {
    std::vector<std::string> parts;
    const auto add = [&](std::string_view verb, const std::vector<Tid>& threads) {
        std::vector<std::string> ids;
        ids.reserve(threads.size());
        for (const Tid thread : threads) ids.push_back(std::to_string(thread.value));
        if (!ids.empty()) parts.push_back(fmt::format("{} by {}", verb, join(ids, ", ")));
    };
    add("written", member.writers);
    add("read", member.readers);
    return join(parts, "; ");
}

std::string describe_other_places(const Finding& finding) {
    std::vector<std::string> places;
    places.reserve(finding.other_places.size());
    for (const Frame& frame : finding.other_places) places.push_back(describe_frame(frame, {}));
    return places.empty() ? "" : "also at " + join(places, "; ");
}

std::string describe_result(std::uint64_t findings, std::uint64_t doubtful, const Summary& summary) {
    const std::uint64_t samples = summary.samples.value_or(0);
    if (samples == 0 && findings == 0) return "the hunt could not look: it got no sample";
    const std::uint64_t runs = summary.coverage ? summary.coverage->runs : 1;
    return fmt::format("{}{} in {}{}",
                       findings == doubtful ? "no findings" : counted(findings - doubtful, "finding"),
                       doubtful != 0 ? fmt::format(", and {} doubtful,", doubtful) : "",
                       counted(samples, "sample"), runs > 1 ? " from " + counted(runs, "run") : "");
}

std::vector<std::string> caveats_of(const Start& start, const Summary& summary) {
    std::vector<std::string> caveats;
    const Coverage coverage = summary.coverage.value_or(Coverage{});
    if (coverage.shared != 0)
        caveats.push_back(fmt::format("tried {} of the {} seen to touch shared memory",
                                      grouped(coverage.tried), counted(coverage.shared, "instruction")));
    else if (summary.coverage && start.hunt == "races" && summary.samples != 0U)
        caveats.emplace_back("no instruction was seen to touch shared memory");
    if (coverage.left_out != 0)
        caveats.push_back(fmt::format("left out {} within the language's runtime or the C library",
                                      counted(coverage.left_out, "race")));
    if (start.hunt != "races" && summary.weighted_by == "time" && summary.samples != 0U)
        caveats.emplace_back("shares are weighted by time: an access in slow code counts for more");
    caveats.emplace_back("a hunt sees only its samples: finding nothing proves nothing");
    return caveats;
}

}  // namespace trapline::report
