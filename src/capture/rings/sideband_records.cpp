#include "capture/rings/sideband_records.hpp"

#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <cstring>
#include <utility>

namespace trapline::capture {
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

struct PageFaultRecord {
    perf_event_header header;
    std::uint64_t ip;
    std::int32_t pid, tid;
    std::uint64_t time_ns, address;
    std::uint64_t page_size;  ///< 0 if no page is mapped at the address.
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

/// 0 for a kind that is not read.
std::size_t layout_size(std::uint32_t type) noexcept {
    if (type == PERF_RECORD_MMAP2) return sizeof(Mmap2Record);
    if (type == PERF_RECORD_COMM) return sizeof(CommRecord);
    return type == PERF_RECORD_FORK || type == PERF_RECORD_EXIT ? sizeof(TaskRecord) : 0;
}

}  // namespace

bool copy_sideband(const os::PerfRing& ring, const perf_event_header& header, Record& record) {
    if (header.type == PERF_RECORD_SAMPLE && header.size == sizeof(PageFaultRecord)) {
        record.fields.resize(header.size / 8);
        ring.copy(0, record.fields);
        record.time_ns = std::exchange(record.fields[offsetof(PageFaultRecord, time_ns) / 8], 0);
        return true;
    }
    const std::size_t least = layout_size(header.type);
    if (least == 0 || header.size < least + sizeof record.time_ns) return false;
    const std::size_t last = header.size / 8 - 1;
    record.time_ns = ring.word(last);
    const bool has_own_time = header.type == PERF_RECORD_FORK || header.type == PERF_RECORD_EXIT;
    record.fields.resize(has_own_time ? least / 8 : last);
    ring.copy(0, record.fields);
    return true;
}

void decode_sideband(const Record& record, Event& event) {
    const auto header = start_of<perf_event_header>(record);
    if (header.type == PERF_RECORD_SAMPLE) {
        const auto fault = start_of<PageFaultRecord>(record);
        event.pid = fault.pid;
        event.tid = Tid(fault.tid);
        event.what = PageFault{.where = {fault.address}, .ip = fault.ip, .was_present = fault.page_size != 0};
    } else if (header.type == PERF_RECORD_MMAP2) {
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
        }
    }
}

}  // namespace trapline::capture
