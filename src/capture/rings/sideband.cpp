#include "capture/rings/sideband.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>

#include "capture/engine.hpp"
#include "capture/rings/sideband_records.hpp"
#include "trapline/error.hpp"

namespace trapline::capture {
namespace {

class SidebandFeed final : public PerfFeed {
public:
    using PerfFeed::PerfFeed;

private:
    bool copy(const os::PerfRing& ring, const perf_event_header& header, Record& record) override {
        if (!copy_sideband(ring, header, record)) return false;
        // A thread that is followed, and has also inherited its creator's events, reports all twice.
        if (record.fields == previous_ && record.time_ns - previous_time_ns_ < twin_within_ns) return false;
        previous_ = record.fields;
        previous_time_ns_ = record.time_ns;
        return true;
    }

    static constexpr std::uint64_t twin_within_ns = 50'000;
    std::vector<std::uint64_t> previous_;
    std::uint64_t previous_time_ns_ = 0;
};

perf_event_attr sideband_attributes() {
    perf_event_attr attributes = dummy_attributes();
    attributes.read_format = PERF_FORMAT_LOST;
    try {
        const os::PerfEvent trial(attributes, {Tid(0), {}});
    } catch (const Error& error) {
        if (error.error_number() != EINVAL) throw;
        attributes.read_format = 0;
    }
    attributes.mmap = attributes.mmap2 = attributes.comm = attributes.comm_exec = attributes.task = 1;
    attributes.sample_id_all = 1;
    attributes.sample_type = PERF_SAMPLE_TIME;
    return attributes;
}

/// The same event, sampling each page fault: the kernel's too, if that is permitted.
perf_event_attr sampling_page_faults(perf_event_attr attributes) {
    attributes.config = PERF_COUNT_SW_PAGE_FAULTS;
    attributes.sample_period = 1;
    attributes.sample_type = page_fault_sample_type;
    attributes.exclude_kernel = 0;
    try {
        const os::PerfEvent trial(attributes, {Tid(0), {}});
    } catch (const Error& error) {
        if (error.kind() != Error::Kind::permission) throw;
        attributes.exclude_kernel = 1;
    }
    return attributes;
}

}  // namespace

Sideband::Sideband(std::size_t ring_size, bool page_faults)
    : rings_(os::online_cpus(), ring_size, os::page_size()), attributes_(sideband_attributes()) {
    if (page_faults) with_page_faults_ = sampling_page_faults(attributes_);
}

void Sideband::add_feeds(std::vector<Merger::Input>& inputs) {
    for (auto& [cpu, ring] : rings_.by_cpu()) {
        inputs.push_back({Merger::Kind::sideband, std::make_unique<SidebandFeed>(ring)});
    }
}

bool Sideband::report_events_of(Tid thread) {
    if (followed_.contains(thread)) return true;
    perf_event_attr attributes =
        thread != every_thread ? with_page_faults_.value_or(attributes_) : attributes_;
    attributes.inherit = attributes.mmap_data = thread != every_thread;
    const std::optional<Tid> scope = thread != every_thread ? std::optional(thread) : std::nullopt;
    try {
        for (auto& [cpu, ring] : rings_.by_cpu()) {
            events_.emplace_back(attributes, os::PerfEvent::Scope{scope, cpu}).redirect_to(ring.owner);
        }
    } catch (const Error& error) {
        if (error.error_number() == ESRCH) return false;
        throw;
    }
    followed_.insert(thread);
    return true;
}

void Sideband::decode(const Record& record, Event& event) {
    decode_sideband(record, event);
    if (std::holds_alternative<Ended>(event.what)) followed_.erase(event.tid);  // Its id may be used again.
}

std::uint64_t Sideband::lost() const {
    std::uint64_t total = 0;
    for (const os::PerfEvent& event : events_) {
        std::array<std::uint64_t, 2> count_and_lost{};
        if (read(event.fd(), count_and_lost.data(), sizeof count_and_lost) > 0) total += count_and_lost[1];
    }
    return total;
}

}  // namespace trapline::capture
