#include "os/ring.hpp"

#include <linux/bpf.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>

#include "os/proc.hpp"
#include "trapline/error.hpp"

namespace trapline::os {
namespace {

/// Another CPU wrote the next record. Its start is fetched while the reader works on the current one.
constexpr std::size_t prefetched_bytes = 1280;
constexpr std::size_t cache_line = 64;

}  // namespace

MappedMemory::MappedMemory(int fd, std::size_t size, int protection, int flags, std::size_t offset) {
    void* address = mmap(nullptr, size, protection, flags, fd, static_cast<off_t>(offset));
    if (address == MAP_FAILED) throw Error::from_errno(errno, "mapping memory shared with the kernel");
    bytes_ = {static_cast<std::byte*>(address), size};
}

MappedMemory::~MappedMemory() {
    if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

PerfRing::PerfRing(const PerfEvent& owner, std::size_t size)
    : PerfRing(MappedMemory(owner.fd(), page_size() + size, PROT_READ | PROT_WRITE, MAP_SHARED)) {}

PerfRing::PerfRing(MappedMemory memory)
    : memory_(std::move(memory)),
      control_(memory_.as<perf_event_mmap_page>()),
      words_(memory_.as<std::uint64_t>(page_size()), (memory_.bytes().size() - page_size()) / 8) {}

double PerfRing::fill() const noexcept {
    const std::uint64_t used = __atomic_load_n(&control_->data_head, __ATOMIC_RELAXED) - tail_;
    return static_cast<double>(used) / static_cast<double>(words_.size_bytes());
}

std::optional<perf_event_header> PerfRing::front() noexcept {
    if (head_ == tail_) head_ = __atomic_load_n(&control_->data_head, __ATOMIC_ACQUIRE);
    if (head_ == tail_) return {};
    const auto header = std::bit_cast<perf_event_header>(word(0));
    if (header.size != 0 && header.size % 8 == 0 && header.size <= head_ - tail_) return header;
    release_to(head_);
    return {};
}

void PerfRing::release_to(std::uint64_t position) noexcept {
    tail_ = position;
    __atomic_store_n(&control_->data_tail, tail_, __ATOMIC_RELEASE);
}

void PerfRing::copy(std::size_t index, std::span<std::uint64_t> to) const noexcept {
    const auto from = words_.subspan(wrap(index));
    const std::size_t before_end = std::min(to.size(), from.size());
    std::copy_n(from.data(), before_end, to.data());
    std::copy_n(words_.data(), to.size() - before_end, to.data() + before_end);
}

void PerfRing::pop(const perf_event_header& header) noexcept {
    release_to(tail_ + header.size);
    if (head_ - tail_ < std::max<std::size_t>(header.size, prefetched_bytes)) return;
    for (std::size_t at = 0; at < prefetched_bytes; at += cache_line)
        __builtin_prefetch(&words_[wrap(at / 8)]);
    __builtin_prefetch(&words_[wrap(header.size / 8 - 1)]);  // A sample ends with how much stack it holds.
}

BpfRing::BpfRing(int map_fd, std::size_t size, std::size_t longest_record)
    : size_(size),
      consumer_(map_fd, page_size(), PROT_READ | PROT_WRITE, MAP_SHARED),
      producer_(map_fd, page_size() + size + std::min(size, BPF_RINGBUF_HDR_SZ + longest_record), PROT_READ,
                MAP_SHARED, page_size()),
      data_(producer_.as<std::byte>(page_size())) {}

double BpfRing::fill() const noexcept {
    const std::uint64_t used = __atomic_load_n(producer_.as<std::uint64_t>(), __ATOMIC_RELAXED) - tail_;
    return static_cast<double>(used) / static_cast<double>(size_);
}

std::span<const std::uint64_t> BpfRing::front() noexcept {
    for (;;) {
        if (head_ == tail_) head_ = __atomic_load_n(producer_.as<std::uint64_t>(), __ATOMIC_ACQUIRE);
        if (head_ == tail_) return {};
        const std::byte* at = data_ + (tail_ & (size_ - 1));
        const auto header = __atomic_load_n(reinterpret_cast<const std::uint32_t*>(at), __ATOMIC_ACQUIRE);
        if ((header & BPF_RINGBUF_BUSY_BIT) != 0) {
            // Finished records may stand behind this one, so stopping here would put them out of order
            // with other rings. Its writer cannot be preempted.
            sched_yield();
            continue;
        }
        const std::span record(reinterpret_cast<const std::uint64_t*>(at + BPF_RINGBUF_HDR_SZ),
                               (header & ~BPF_RINGBUF_DISCARD_BIT) / 8);
        if ((header & BPF_RINGBUF_DISCARD_BIT) == 0) return record;
        pop(record);
    }
}

void BpfRing::pop(std::span<const std::uint64_t> record) noexcept {
    tail_ += BPF_RINGBUF_HDR_SZ + record.size_bytes();
    __atomic_store_n(consumer_.as<std::uint64_t>(), tail_, __ATOMIC_RELEASE);
    if (head_ - tail_ < prefetched_bytes) return;
    const std::byte* next = data_ + (tail_ & (size_ - 1));
    for (std::size_t at = 0; at < prefetched_bytes; at += cache_line) __builtin_prefetch(next + at);
}

}  // namespace trapline::os
