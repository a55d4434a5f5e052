// The fixed word that each gap and each notice has beside its text, for programs to act on.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "trapline/records.hpp"

namespace trapline {

/// docs/records.md explains each. A code that has been released keeps its meaning.
inline constexpr auto all_codes = std::to_array<std::string_view>({
    // Of gaps.
    "at-condition-unknown",
    "at-late",
    "at-left-out",
    "block-unknown",
    "breakpoint-refused",
    "budget-bytes",
    "budget-time",
    "children-outlived",
    "concurrent-writes",
    "condition-unknown",
    "direction-unknown",
    "ended-early",
    "exclusive-access",
    "hits-counted-only",
    "hits-not-recorded",
    "inlined-calls",
    "lookup-failed",
    "nesting-too-deep",
    "never-watched",
    "no-allocator",
    "other-process",
    "pages-given-up",
    "pages-instruction",
    "pages-left-out",
    "pages-syscall",
    "patch-log-damaged",
    "pointer-followed-late",
    "process-left",
    "recording-cut-short",
    "registers-exhausted",
    "restartable-sequence",
    "return-missed",
    "shared-slot",
    "stack-moves",
    "stack-truncated",
    "stop-lost",
    "unknown",
    // Only of notices.
    "ambiguous-name",
    "at-no-memory",
    "budget-may-miss",
    "crash-not-seen",
    "debug-info",
    "engine-changed",
    "detach-delayed",
    "exec-ends-watch",
    "filter-unmatched",
    "findings-undecided",
    "kernel-symbols",
    "kill-unsafe",
    "members-capped",
    "more-runs",
    "no-helper",
    "not-patched",
    "own-accesses",
    "pages-protected",
    "patch-left",
    "patched",
    "privileges-dropped",
    "random-addresses",
    "records-dropped",
    "reruns",
    "single-thread",
    "slow",
    "stopped-at-hit",
    "until-unused",
});

/// One of `all_codes`. Any other literal fails to compile.
class Code {
public:
    consteval Code(const char* name) : name_(name) {
        if (std::find(all_codes.begin(), all_codes.end(), name_) == all_codes.end()) add_it_to_all_codes();
    }

    std::string name() const { return std::string(name_); }
    bool operator==(const Code&) const = default;

private:
    static void add_it_to_all_codes();

    std::string_view name_;
};

inline Notice notice_of(Code code, std::string text) {
    return {false, std::move(text), code.name()};
}

inline Notice warning_of(Code code, std::string text) {
    return {true, std::move(text), code.name()};
}

/// Adds a gap and its code, unless the summary has that text already.
void add_gap(Summary& summary, const std::string& code, const std::string& text);

/// The code of each gap. It is "unknown" where the summary has none, as in an old recording.
std::vector<std::string> gap_codes_of(const Summary& summary);

}  // namespace trapline
