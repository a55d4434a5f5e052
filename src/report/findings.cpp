#include "report/findings.hpp"

#include <fmt/format.h>

#include <map>
#include <numeric>
#include <set>

#include "report/wording.hpp"
#include "select/groups.hpp"
#include "select/pattern.hpp"

namespace trapline::report {
namespace {

/// An access inside `memset`, or a library's template, belongs to the line that called it.
const Frame& place_of_access(const Stack& stack) {
    const Frame* own = std::ranges::find_if(stack, [](const Frame& frame) {
        return frame.address && !is_in_the_system(frame) && !frame.file.starts_with("/usr/");
    });
    return own == stack.end() ? stack.front() : *own;
}

std::string key_of_place(const Stack& stack) {
    return function_of(stack.front()) + '\n' + select::place_key(place_of_access(stack));
}

/// The variable that a path starts with; empty for an address.
std::string root_of_path(const std::string& path) {
    return path.starts_with("0x") ? "" : path.substr(0, path.find_first_of("[.-"));
}

/// Two findings that have one of these in common have one cause.
std::vector<std::string> causes_of(const Finding& finding) {
    // Address randomisation moves whole pages.
    constexpr Address smallest_page = 4096;
    const auto both = [&](const auto& describe) {
        std::string first = describe(finding.first);
        std::string second = describe(finding.second);
        if (!is_waste(finding.kind) && second < first) std::swap(first, second);
        return fmt::format("{}\n{}\n{}", to_string(finding.kind), first, second);
    };
    std::vector causes{"lines " + both([](const Hit& hit) { return key_of_place(hit.stack); })};
    if (is_waste(finding.kind)) return causes;
    causes.push_back("memory " + both([](const Hit& hit) {
                         return fmt::format("{} {}", hit.path, hit.address % smallest_page);
                     }));
    // A local has another address in each run.
    if (finding.kind != Finding::Kind::false_sharing && !root_of_path(finding.first.path).empty())
        causes.push_back("variable " + both([](const Hit& hit) {
                             return hit.path + ' ' + function_of(place_of_access(hit.stack));
                         }));
    // One array that wants padding shows at each of its members, in each line of the loop.
    if (finding.kind == Finding::Kind::false_sharing && !root_of_path(finding.first.path).empty())
        causes.push_back("object " + both([](const Hit& hit) {
                             return root_of_path(hit.path) + ' ' + function_of(place_of_access(hit.stack));
                         }));
    return causes;
}

Finding merged_finding(const std::vector<const Finding*>& group) {
    constexpr std::size_t most_other_places = 8;
    Finding merged = *group.front();
    std::set<std::string> places;
    for (const Hit* side : {&merged.first, &merged.second})
        places.insert(select::place_key(place_of_access(side->stack)));
    merged.other_places.clear();
    const auto add_place = [&](const Frame& frame) {
        if (merged.other_places.size() < most_other_places && places.insert(select::place_key(frame)).second)
            merged.other_places.push_back(frame);
    };
    for (const Finding* each : group) {
        for (const Hit* side : {&each->first, &each->second}) add_place(place_of_access(side->stack));
        std::ranges::for_each(each->other_places, add_place);
        if (each == group.front()) continue;
        merged.count += each->count;
        merged.share = std::min(merged.share + each->share, 1.0);
    }
    return merged;
}

bool names_any_frame(const std::vector<std::string>& patterns, const Finding& finding) {
    for (const std::string& pattern : patterns)
        for (const Stack& stack : {finding.first.stack, finding.second.stack})
            for (const Frame& frame : stack)
                if (select::matches(pattern, frame)) return true;
    return false;
}

}  // namespace

void Findings::add(Finding finding) {
    if (!names_any_frame(selection_.not_from, finding) &&
        (selection_.from.empty() || names_any_frame(selection_.from, finding)))
        findings_.push_back(std::move(finding));
}

std::vector<Finding> Findings::ranked() const {
    // A disjoint-set forest, over the places in `findings_`.
    std::vector<std::size_t> parents(findings_.size());
    std::iota(parents.begin(), parents.end(), 0);
    const auto root_of = [&](std::size_t index) {
        while (parents[index] != index) index = parents[index] = parents[parents[index]];
        return index;
    };
    std::map<std::string, std::size_t> first_with_cause;
    for (std::size_t index = 0; index < findings_.size(); ++index) {
        for (std::string& cause : causes_of(findings_[index])) {
            const std::size_t root =
                root_of(first_with_cause.try_emplace(std::move(cause), index).first->second);
            parents[root_of(index)] = root;
        }
    }
    std::map<std::size_t, std::vector<const Finding*>> groups;
    for (std::size_t index = 0; index < findings_.size(); ++index)
        groups[root_of(index)].push_back(&findings_[index]);

    const auto rank_of = [](const Finding* finding) {
        return std::tuple(finding->doubtful, finding->kind, finding->weak(), -finding->share);
    };
    std::vector<Finding> merged;
    merged.reserve(groups.size());
    for (auto& [root, group] : groups) {
        std::ranges::stable_sort(group, {}, rank_of);
        merged.push_back(merged_finding(group));
    }
    std::ranges::stable_sort(merged, {}, [&](const Finding& finding) { return rank_of(&finding); });
    return merged;
}

}  // namespace trapline::report
