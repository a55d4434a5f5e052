#include "report/thinning.hpp"

#include <algorithm>

#include "report/wording.hpp"
#include "select/groups.hpp"

namespace trapline::report {
namespace {

/// The place that made the access, and the one that called it.
std::string writer_key(const Stack& stack) {
    if (stack.empty()) return "";
    const Frame* caller = telling_caller(stack);
    return select::place_key(FrameView(stack)[0]) + (caller != nullptr ? select::place_key(*caller) : "");
}

}  // namespace

bool RateLimit::admits(std::uint64_t time_ns) noexcept {
    if (time_ns > time_ns_)
        credit_ns_ = std::min(credit_ns_ + std::min(time_ns - time_ns_, burst_ns_), burst_ns_);
    time_ns_ = std::max(time_ns_, time_ns);
    closed_ = credit_ns_ < (closed_ ? batch_ns_ : period_ns_);
    if (!closed_) credit_ns_ -= period_ns_;
    return !closed_;
}

Thinning::Detail Thinning::judge(const Hit& hit, std::uint64_t number, bool keep) {
    const auto [entry, is_new_stack] = shown_with_.try_emplace(key_of(hit));
    if (entry->second != 0) return keep || lines_.admits(hit.time_ns) ? Detail::line : Detail::nothing;

    const bool is_new_writer =
        is_new_stack && writers_.insert(writer_key(hit.stack) + (hit.freed ? "freed" : "")).second;
    if (!keep && !(is_new_writer ? stacks_of_new_writers_ : stacks_of_known_writers_).admits(hit.time_ns))
        return is_new_writer ? Detail::line : Detail::nothing;
    entry->second = number;
    return Detail::stack;
}

std::uint64_t Thinning::show_origin(const Hit& hit, std::uint64_t number) {
    const auto [entry, is_new] = origins_shown_with_.try_emplace(origins_.index_of(hit.origin), number);
    return is_new ? 0 : entry->second;
}

std::uint64_t Thinning::key_of(const Hit& hit) {
    // A hit after a free is shown with the stack of that, in place of its origin.
    const Stack& second = hit.freed && hit.block ? hit.block->freed_at : hit.origin;
    const std::uint64_t origin = second.empty() ? 0 : origins_.index_of(second) + 1;
    return stacks_.index_of(hit.stack) << 32 | origin;
}

}  // namespace trapline::report
