#include "watch/triggers/trigger.hpp"

#include <fmt/format.h>

namespace trapline::watch {

control::Change add_breakpoint(const control::Paused& paused, Address address, run::RunLog& log,
                               const trace::BreakpointOptions& options) {
    bool failed = false;
    control::Change breakpoint = paused.add_breakpoint(address, &failed, options);
    if (failed) log.gap("breakpoint-refused", fmt::format("no breakpoint could be set at {:#x}", address));
    return breakpoint;
}

void BreakpointSet::keep_at(const control::Paused& paused, const std::set<Address>& addresses,
                            run::RunLog& log,
                            const std::function<trace::BreakpointOptions(Address)>& options_at) {
    // First, since that frees debug registers.
    std::erase_if(breakpoints_, [&](const auto& entry) { return !addresses.contains(entry.first); });
    for (const Address address : addresses)
        if (!contains(address))
            breakpoints_.emplace(
                address, add_breakpoint(paused, address, log,
                                        options_at ? options_at(address) : trace::BreakpointOptions()));
}

void warn_if_inlined(const expr::CodePoint& point, run::RunLog& log) {
    if (point.also_inlined) log.warn_of_gap("inlined-calls", expr::why_calls_may_be_missed(point.function));
}

}  // namespace trapline::watch
