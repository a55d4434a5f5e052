// Reading the perf records that tell of mappings, names, births and ends.
#pragma once

#include <linux/perf_event.h>

#include "capture/events.hpp"
#include "capture/rings/feed.hpp"
#include "os/ring.hpp"

namespace trapline::capture {

/// What a sample of a page fault holds. The other records end with their time, whatever comes before it.
constexpr std::uint64_t page_fault_sample_type =
    PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_PAGE_SIZE;

/// Copies the oldest record of `ring`, which ends with its time. False if it is not a side-band record, or is
/// too short for its type.
bool copy_sideband(const os::PerfRing& ring, const perf_event_header& header, Record& record);

/// Fills in `event`, except for its time, from what `copy_sideband` has copied.
void decode_sideband(const Record& record, Event& event);

}  // namespace trapline::capture
