#include "select/selector.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/codes.hpp"
#include "base/text.hpp"
#include "select/pattern.hpp"
#include "select/values.hpp"

namespace trapline::select {

Verdict judge(const std::optional<expr::Bound>& condition, const expr::Moment& moment) {
    const std::optional<bool> holds = condition ? condition->holds(moment) : true;
    return !holds ? Verdict::undecided : *holds ? Verdict::holds : Verdict::fails;
}

Selector::Selector(const Selection& selection)
    : needs_from_(!selection.from.empty()), changes_only_(selection.changes_only) {
    for (const std::string& pattern : selection.from) filters_.push_back({pattern, true});
    for (const std::string& pattern : selection.not_from) filters_.push_back({pattern, false});
    for (const StackFilter& filter : filters_) check_pattern(filter.pattern);
}

bool Selector::accepts(const Hit& hit, Verdict verdict) {
    const auto passes = [this](const Stack& stack) { return passes_filters(stack); };
    if (!filters_.empty() && !passed_.result_for(hit.stack, passes)) {
        truncated_ += needs_from_ && hit.stack_truncated && verdict != Verdict::fails ? 1 : 0;
        return false;
    }
    if (changes_only_ && (!writes(hit.access) || is_silent_write(hit))) return false;
    undecided_ += verdict == Verdict::undecided ? 1 : 0;
    if (verdict != Verdict::holds) return false;
    const bool knows_change = is_known(hit.old_value) && is_known(hit.new_value) && !hit.approximate;
    possible_changes_ += changes_only_ && !knows_change ? 1 : 0;
    return true;
}

Selector::Matches Selector::match(const Frame& frame) {
    functions_.insert(frame.function);
    Matches found;
    for (StackFilter& filter : filters_) {
        if (!matches(filter.pattern, frame)) continue;
        filter.matched = true;
        (filter.wanted ? found.from : found.not_from) = true;
    }
    return found;
}

bool Selector::passes_filters(const Stack& stack) {
    bool chosen = !needs_from_;
    bool barred = false;
    matches_.for_each(
        stack, [this](const Frame& frame) { return match(frame); },
        [&](Matches found) {
            chosen |= found.from;
            barred |= found.not_from;
        });
    return chosen && !barred;
}

std::optional<std::string> Selector::gap() const {
    if (undecided_ == 0 && possible_changes_ == 0) return {};
    if (undecided_ == 0)
        return fmt::format(
            "--changes kept {} write{} that may have changed nothing: a value was unknown or approximate",
            possible_changes_, possible_changes_ == 1 ? "" : "s");
    return fmt::format(
        "--if could not be worked out for {} hit{}, left out: something in it was unknown, "
        "approximate, optimised out, unreadable, not on the stack or too wide for a number",
        undecided_, undecided_ == 1 ? "" : "s");
}

std::optional<std::string> Selector::truncation_gap() const {
    if (truncated_ == 0) return {};
    return fmt::format("--from left out {} hit{} whose outer frames are missing", truncated_,
                       truncated_ == 1 ? "" : "s");
}

std::vector<Notice> Selector::warnings() const {
    std::vector<Notice> notices;
    for (const StackFilter& filter : filters_) {
        if (filter.matched) continue;
        NearestNames nearest(filter.pattern);
        for (const std::string& function : functions_) nearest.consider(function);
        const std::string suggestion = nearest.suggestion();
        notices.push_back(warning_of("filter-unmatched",
                                     fmt::format("{} '{}' matched no function on any hit's stack{}{}",
                                                 filter.wanted ? "--from" : "--not-from", filter.pattern,
                                                 suggestion.empty() ? "" : "; ", suggestion)));
    }
    return notices;
}

}  // namespace trapline::select
