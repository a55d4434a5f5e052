#include "engines/sideband.hpp"

#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstring>

#include "engines/engine.hpp"
#include "trapline/error.hpp"

namespace trapline::engines {
namespace {

/// How the records begin, as perf_event_open(2) gives them. A name follows the first two.
struct Mmap2Record {
    perf_event_header header;
    std::int32_t pid, tid;
    std::uint64_t address, size, offset;
    std::uint32_t major, minor;
    std::uint64_t inode, inode_generation;
    std::int32_t protection, flags;
};

struct CommRecord {
    perf_event_header header;
    std::int32_t pid, tid;
};

struct TaskRecord {
    perf_event_header header;
    std::int32_t pid, parent_pid, tid, parent_tid;
};

template <class Layout>
Layout start_of(const Record& record) noexcept {
    Layout layout{};
    std::memcpy(&layout, record.fields.data(), std::min(sizeof layout, record.fields.size() * 8));
    return layout;
}

template <class Layout>
std::string_view name_after(const Record& record) noexcept {
    std::string_view text(reinterpret_cast<const char*>(record.fields.data()), record.fields.size() * 8);
    text.remove_prefix(std::min(sizeof(Layout), text.size()));
    return text.substr(0, text.find('\0'));
}

os::Mapping mapping_from(const Mmap2Record& mmap, std::string_view path) {
    constexpr std::string_view deleted = " (deleted)";
    if (path.ends_with(deleted)) path.remove_suffix(deleted.size());
    if (path.starts_with("//")) path = {};  // "//anon", or "//toolong" for a name that does not fit.
    return {.range = {mmap.address, mmap.address + mmap.size},
            .protection = mmap.protection,
            .shared = (mmap.flags & MAP_SHARED) != 0,
            .offset = os::FileOffset{mmap.inode != 0 ? mmap.offset : 0},
            .device = makedev(mmap.major, mmap.minor),
            .inode = mmap.inode,
            .path = std::string(path)};
}

class SidebandFeed final : public PerfFeed {
public:
    using PerfFeed::PerfFeed;

private:
    bool copy(const os::PerfRing& ring, const perf_event_header& header, Record& record) override {
        if (header.type != PERF_RECORD_MMAP2 && header.type != PERF_RECORD_COMM &&
            header.type != PERF_RECORD_FORK && header.type != PERF_RECORD_EXIT) {
            return false;
        }
        const std::size_t last = header.size / 8 - 1;
        record.time_ns = ring.word(last);
        const bool has_own_time = header.type == PERF_RECORD_FORK || header.type == PERF_RECORD_EXIT;
        record.fields.resize(has_own_time ? sizeof(TaskRecord) / 8 : last);
        ring.copy(0, record.fields);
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

}  // namespace

Sideband::Sideband(std::size_t ring_size)
    : rings_(os::online_cpus(), ring_size, os::page_size()), attributes_(sideband_attributes()) {}

void Sideband::add_feeds(std::vector<Merger::Input>& inputs) {
    for (auto& [cpu, ring] : rings_.by_cpu()) {
        inputs.push_back({Merger::Kind::sideband, std::make_unique<SidebandFeed>(ring)});
    }
}

bool Sideband::follow(Tid thread) {
    if (followed_.contains(thread)) return true;
    attributes_.inherit = thread != every_thread;
    const std::optional<Tid> scope = thread != every_thread ? std::optional(thread) : std::nullopt;
    try {
        for (auto& [cpu, ring] : rings_.by_cpu()) {
            events_.emplace_back(attributes_, os::PerfEvent::Scope{scope, cpu}).redirect_to(ring.owner);
        }
    } catch (const Error& error) {
        if (error.error_number() == ESRCH) return false;
        throw;
    }
    followed_.insert(thread);
    return true;
}

void Sideband::decode(const Record& record, Event& event) {
    const auto header = start_of<perf_event_header>(record);
    if (header.type == PERF_RECORD_MMAP2) {
        const auto mmap = start_of<Mmap2Record>(record);
        event.pid = mmap.pid;
        event.tid = Tid(mmap.tid);
        event.what = Mapped{mapping_from(mmap, name_after<Mmap2Record>(record))};
    } else if (header.type == PERF_RECORD_COMM) {
        const auto comm = start_of<CommRecord>(record);
        event.pid = comm.pid;
        event.tid = Tid(comm.tid);
        std::string name(name_after<CommRecord>(record));
        if ((header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0) {
            event.what = Execed{std::move(name)};
        } else {
            event.what = Renamed{std::move(name)};
        }
    } else {
        const auto task = start_of<TaskRecord>(record);
        event.pid = task.pid;
        event.tid = Tid(task.tid);
        if (header.type == PERF_RECORD_FORK) {
            event.what = Born{task.parent_pid, Tid(task.parent_tid)};
        } else {
            event.what = Ended{};
            followed_.erase(event.tid);  // Its id may be used again.
        }
    }
}

std::uint64_t Sideband::lost() const {
    std::uint64_t total = 0;
    for (const os::PerfEvent& event : events_) {
        std::array<std::uint64_t, 2> count_and_lost{};
        if (read(event.fd(), count_and_lost.data(), sizeof count_and_lost) > 0) total += count_and_lost[1];
    }
    return total;
}

}  // namespace trapline::engines
