#include "hunt/candidates.hpp"

#include "hunt/exemptions.hpp"
#include "os/clock.hpp"

namespace trapline::hunt {
namespace {

constexpr std::size_t most_functions = 1 << 12;
constexpr std::size_t most_candidates = 1 << 14;

constexpr std::uint64_t shortest_hold_ns = 100'000;
constexpr std::uint64_t longest_hold_ns = 4 * os::millisecond;

}  // namespace

void CandidateBreakpoints::add_function_at(Address address) {
    debuginfo::AddressSpace& space = program_->space;
    if (functions_.size() == most_functions || space.is_volatile(address) || is_in_runtime(space, address))
        return;
    const auto function = space.function_at(address);
    if (function && functions_.insert(function->begin).second) unread_.push_back(*function);
}

void CandidateBreakpoints::learn(const debuginfo::RawStack& unwound) {
    const std::size_t before = unread_.size();
    for (const debuginfo::RawFrame& step : unwound.frames) add_function_at(step.lookup_pc());
    // Functions on a stack are known to run, so they come before those that are only called.
    std::rotate(unread_.begin(), unread_.begin() + static_cast<std::ptrdiff_t>(before), unread_.end());
}

void CandidateBreakpoints::suspect(Address instruction, std::uint64_t delay_ns) {
    if (is_in_runtime(program_->space, instruction) || program_->space.is_volatile(instruction)) return;
    if (candidates_.size() >= most_candidates && !candidates_.contains(instruction)) return;
    Candidate& candidate = candidates_[instruction];
    if (candidate.delay_ns == 0) candidate.waited_ns = 0;
    candidate.delay_ns =
        std::max<std::uint64_t>(candidate.delay_ns == 0 ? delay_ns : (candidate.delay_ns + delay_ns) / 2, 1);
}

std::vector<Address> CandidateBreakpoints::choose(bool suspects, CodeReader& reader) {
    const auto is_fresh = [](const auto& entry) { return entry.second.waited_ns == 0; };
    // Reading code takes time, so it is done only as the candidates are used up.
    for (std::size_t count = 0;
         !suspects && !unread_.empty() && count < arch::slot_count &&
         std::ranges::count_if(candidates_, is_fresh) < std::ptrdiff_t{arch::slot_count};
         ++count) {
        const FunctionOutline outline = reader.read(program_->space, unread_.front());
        unread_.pop_front();
        for (const HoldPoint& point : outline.points)
            if (candidates_.size() < most_candidates) candidates_[point.instruction].callee = point.callee;
        for (const Address callee : outline.callees) add_function_at(callee);
    }
    std::vector<std::pair<std::uint64_t, Address>> ranked;
    for (const auto& [instruction, candidate] : candidates_)
        if ((candidate.delay_ns != 0) == suspects) ranked.emplace_back(candidate.waited_ns, instruction);
    const auto last = ranked.begin() + static_cast<std::ptrdiff_t>(std::min(ranked.size(), arch::slot_count));
    std::partial_sort(ranked.begin(), last, ranked.end());
    std::vector<Address> chosen;
    // The first breakpoint to fire ends the wait for all, so leave out a candidate that has had far more
    // time.
    for (auto each = ranked.begin(); each != last && each->first <= ranked.front().first + longest_hold_ns;
         ++each)
        chosen.push_back(each->second);
    return chosen;
}

void CandidateBreakpoints::charge(Address instruction, std::uint64_t time_ns) {
    if (const auto found = candidates_.find(instruction); found != candidates_.end())
        found->second.waited_ns += time_ns;
}

const MemoryFunction* CandidateBreakpoints::callee_of(Address instruction) const {
    const auto found = candidates_.find(instruction);
    return found != candidates_.end() ? found->second.callee : nullptr;
}

std::uint64_t CandidateBreakpoints::hold_ns(Address instruction) const {
    const auto found = candidates_.find(instruction);
    return std::clamp(found != candidates_.end() ? 2 * found->second.delay_ns : 0, shortest_hold_ns,
                      longest_hold_ns);
}

}  // namespace trapline::hunt
