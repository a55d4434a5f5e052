#include "watch/trap_cost.hpp"

#include "os/clock.hpp"
#include "os/perf_event.hpp"
#include "trapline/error.hpp"

namespace trapline::watch {
namespace {

/// In a virtual machine, where traps cost most.
constexpr std::uint64_t usual_bare_trap_ns = 12'000;

std::uint64_t bare_trap_ns() {
    constexpr int batches = 8;
    constexpr int traps_in_batch = 8;
    volatile std::uint64_t bait = 0;
    const auto address = reinterpret_cast<Address>(&bait);
    perf_event_attr attributes = os::breakpoint_attributes({address, address + sizeof bait}, Access::write);
    attributes.exclude_kernel = attributes.exclude_hv = 1;
    try {
        const os::PerfEvent event(attributes, {Tid(0), {}});
        std::uint64_t fastest = UINT64_MAX;
        for (int batch = 0; batch < batches; ++batch) {
            const std::uint64_t began = os::now_ns();
            for (int i = 0; i < traps_in_batch; ++i) bait = 1;
            fastest = std::min(fastest, (os::now_ns() - began) / traps_in_batch);
        }
        return event.count() != 0 ? fastest : usual_bare_trap_ns;
    } catch (const Error&) {
        return usual_bare_trap_ns;
    }
}

}  // namespace

std::uint64_t trap_cost_ns(Engine engine) {
    const std::uint64_t bare = bare_trap_ns();
    // What each engine adds does not grow with the cost of the trap itself.
    const std::uint64_t added = engine == Engine::bpf ? 2'000 : engine == Engine::perf ? 4'000 : 60'000;
    return bare + bare / 8 + added;
}

}  // namespace trapline::watch
