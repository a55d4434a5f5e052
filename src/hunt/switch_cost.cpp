#include "hunt/switch_cost.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/proc.hpp"

namespace trapline::hunt {

void SwitchCost::measure(Tid tid, std::size_t threads) {
    // In a virtual machine, where each write of a debug register leaves the guest.
    constexpr double switch_cost_ns = 2000;
    // Our own stops make for so many switches in each nanosecond.
    constexpr double own_rate = 2e-6;
    constexpr double smoothing = 0.5;
    constexpr std::size_t most_remembered = 1 << 12;
    static const double processors = std::max(std::thread::hardware_concurrency(), 1U);

    const auto switches = parse_unsigned(os::status_field(tid, "voluntary_ctxt_switches").value_or(""));
    if (!switches) return;
    if (looks_.size() == most_remembered) looks_.clear();
    const Look now{*switches, os::now_ns()};
    const Look before = std::exchange(looks_[tid], now);
    if (before.time_ns == 0 || before.switches > now.switches) return;
    const double rate = static_cast<double>(now.switches - before.switches) /
                        static_cast<double>(now.time_ns - before.time_ns + 1);
    // Threads that wait for each other add their costs up, as do those that share a processor.
    const double in_a_row = std::max(static_cast<double>(threads) / processors, 3.0);
    share_ += smoothing * (std::clamp((rate - own_rate) * switch_cost_ns * in_a_row, 0.0, 1.0) - share_);
}

}  // namespace trapline::hunt
