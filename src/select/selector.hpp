// Which hits the user wants: --if, --changes, --from and --not-from. A live run and a replay both ask here.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/frame_pool.hpp"
#include "expr/evaluate.hpp"
#include "select/stack_cache.hpp"
#include "trapline/records.hpp"

namespace trapline::select {

/// What `--if` comes to for one hit.
enum class Verdict {
    holds,  ///< Also when there is no condition.
    fails,
    undecided,  ///< It depends on a value that is unknown or approximate.
};

/// The first of the two steps of selection. It must be taken while the thread's registers and memory are at
/// hand, which may be a while before the hit is complete.
Verdict judge(const std::optional<expr::Bound>& condition, const expr::Moment& moment);

class Selector {
public:
    /// Throws `Error` of kind `usage` for a malformed pattern.
    explicit Selector(const Selection& selection);

    /// The second step: is the hit to be reported? One that is undecided never is. A write whose value is
    /// unknown passes `--changes`.
    bool accepts(const Hit& hit, Verdict verdict);

    /// Does it accept every hit that has no condition against it?
    bool accepts_all() const noexcept { return filters_.empty() && !changes_only_; }

    /// If hits were left out because they were undecided, or passed `--changes` for want of a value: the gap
    /// that this makes in the run.
    std::optional<std::string> gap() const;

    /// The same for the hits that `--from` left out, though the function may be among their missing frames.
    std::optional<std::string> truncation_gap() const;

    /// A warning for each pattern that never matched.
    std::vector<Notice> warnings() const;

private:
    struct StackFilter {
        std::string pattern;
        bool wanted = false;  ///< `--from`, as opposed to `--not-from`.
        bool matched = false;
    };

    /// Which kinds of filter match a frame.
    struct Matches {
        bool from = false;
        bool not_from = false;
    };

    Matches match(const Frame& frame);
    bool passes_filters(const Stack& stack);

    std::vector<StackFilter> filters_;
    bool needs_from_;
    bool changes_only_;
    StackCache<bool> passed_;
    FrameCache<Matches> matches_;
    std::set<std::string> functions_;  ///< A pattern that never matches is compared with these.
    std::uint64_t undecided_ = 0;
    std::uint64_t possible_changes_ = 0;
    std::uint64_t truncated_ = 0;
};

}  // namespace trapline::select
