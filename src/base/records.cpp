// The names of the enumerations that records and reports use.
#include "trapline/records.hpp"

#include <array>

#include "trapline/report.hpp"

namespace trapline {

std::string_view to_string(GroupBy by) noexcept {
    constexpr std::array<std::string_view, 5> names{"site", "caller", "stack", "thread", "function"};
    return names[static_cast<std::size_t>(by)];
}

std::string_view to_string(WatchInfo::Cover cover) noexcept {
    constexpr std::array<std::string_view, 4> names{"registers", "pages", "sampled", "pending"};
    return names[static_cast<std::size_t>(cover)];
}

std::string_view to_string(BlockChange::Event event) noexcept {
    constexpr std::array<std::string_view, 3> names{"allocated", "freed", "moved"};
    return names[static_cast<std::size_t>(event)];
}

std::string_view to_string(Finding::Kind kind) noexcept {
    constexpr std::array<std::string_view, 6> names{"race",       "false-sharing", "true-sharing",
                                                    "dead-store", "silent-store",  "redundant-load"};
    return names[static_cast<std::size_t>(kind)];
}

std::string_view to_string(Cause::Kind kind) noexcept {
    constexpr std::array<std::string_view, 8> names{
        "copy",           "origin",      "overflow", "stray-write", "write-after-free",
        "use-after-free", "double-free", "input"};
    return names[static_cast<std::size_t>(kind)];
}

std::string_view to_string(Explanation::Verdict verdict) noexcept {
    constexpr std::array<std::string_view, 4> names{"found", "no-symptom", "not-repeatable", "gave-up"};
    return names[static_cast<std::size_t>(verdict)];
}

std::string_view to_string(Format format) noexcept {
    constexpr std::array<std::string_view, 6> names{"text", "json", "folded", "html", "pprof", "trace"};
    return names[static_cast<std::size_t>(format)];
}

}  // namespace trapline
