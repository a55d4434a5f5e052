// Finding races, false sharing and wasted stores by sampling: all that `trapline hunt` does.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trapline/error.hpp"
#include "trapline/records.hpp"
#include "trapline/run.hpp"
#include "trapline/types.hpp"

namespace trapline {

/// What a hunt looks for. docs/hunt.md describes each.
enum class HuntKind { races, sharing, waste };
/// Its earlier name.
using Quarry = HuntKind;

/// "races", "sharing" or "waste".
std::string_view to_string(HuntKind kind) noexcept;

/// docs/hunt.md describes each under the option of `trapline hunt` with the same name.
struct HuntOptions {
    double budget = 0.05;  ///< The slowdown allowed, as a share above 0.
    std::optional<std::chrono::nanoseconds> duration;
    std::vector<std::string> from;      ///< Keep only findings with one of these functions on either stack.
    std::vector<std::string> not_from;  ///< Drop findings with one of these functions on either stack.
    /// As in `WatchOptions`.
    std::function<void(std::string_view)> on_slow_work;
    /// By how much each run of a command may be slowed in all, beyond the budget.
    std::chrono::nanoseconds allowance = std::chrono::seconds(1);
    std::uint64_t runs = 1;  ///< Run the command up to so many times.
};

/// One hunt, as a stream of records: `Start`, then at the end each `Finding` in order of rank, and `Summary`.
///
///     Hunter hunter({.command = {"./server"}}, HuntKind::races);
///     while (const Record* record = hunter.next())
///         if (const auto* finding = std::get_if<Finding>(record)) std::cout << finding->first.path;
class Hunter : public Run {
public:
    /// `target` is a command or whole processes. Throws `Error`; then no command has run any code of its own.
    Hunter(Target target, HuntKind kind, HuntOptions options = {});
};

}  // namespace trapline
