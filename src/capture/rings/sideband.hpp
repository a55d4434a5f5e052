// perf's side-band records, which tell of the target's mappings, forks, execs, names and exits.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "capture/events.hpp"
#include "capture/rings/cpu_rings.hpp"
#include "capture/rings/merger.hpp"

namespace trapline::capture {

class Sideband {
public:
    /// A quarter of what an ordinary user may lock for each CPU, whatever the limit.
    static constexpr std::size_t usual_ring_size = 128 << 10;

    /// Takes smaller rings if the limit on locked memory requires it. With `page_faults`, it also tells of
    /// each page fault of a thread.
    Sideband(std::size_t ring_size, bool page_faults);

    /// The feeds refer to this object.
    void add_feeds(std::vector<Merger::Input>& inputs);

    /// As `Engine::follow`.
    bool report_events_of(Tid thread);

    /// Fills in `event`, except for its time.
    void decode(const Record& record, Event& event);

    /// The kernel's count of the records that did not fit; 0 before Linux 6.0.
    std::uint64_t lost() const;

private:
    CpuRings rings_;
    perf_event_attr attributes_;
    std::optional<perf_event_attr> with_page_faults_;
    std::set<Tid> followed_;
    std::vector<os::PerfEvent> events_;  ///< They outlive their threads, for the sake of descendants.
};

}  // namespace trapline::capture
