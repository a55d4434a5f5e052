// From a crash or a wrong value back to the write behind it: all that `trapline why` does.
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

namespace trapline {

/// docs/why.md describes each under the option of `trapline why` that is named here. Empty text means "not
/// given".
struct ExplainOptions {
    std::string expression;   ///< EXPR: the value that is wrong. Without it the symptom is a fatal signal.
    std::string at;           ///< `--at`: `FUNC`, `FUNC:return` or `FILE:LINE`, where the value is wrong.
    std::string at_if;        ///< `--at-if`: a condition on the arrivals there.
    std::string before_each;  ///< `--before-each`: a shell command to run before every rerun.
    std::vector<std::string> allocators;  ///< `--allocator`: each is `NEW,FREE`.
    bool stop_at_cause = false;           ///< `--stop`: leave one more run stopped at the blamed write.
    std::optional<std::chrono::nanoseconds> duration;  ///< `-d`: the longest search, after the first run.
    /// As in `WatchOptions`. It is also told how the search is getting on.
    std::function<void(std::string_view)> on_slow_work;
};

/// Runs a command, and then again as often as it must, which repeats the command's side effects. The records
/// are `Start`, the `Crash` if there is one, and a `Summary` with its `explanation`. `stop` ends the search.
///
///     Explainer why({"./server", "test.conf"});
///     while (const Record* record = why.next())
///         if (const auto* summary = std::get_if<Summary>(record))
///             for (const Cause& cause : summary->explanation->causes)
///                 if (cause.blamed) std::cout << cause.reason << to_text(cause.hit.stack);
class Explainer : public Run {
public:
    /// Throws `Error`; then the command has run no code of its own.
    explicit Explainer(std::vector<std::string> command, ExplainOptions options = {});
};

}  // namespace trapline
