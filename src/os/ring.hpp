// The rings through which the kernel hands over records. Each has one reader at a time.
#pragma once

#include <linux/perf_event.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "os/perf_event.hpp"

namespace trapline::os {

/// The one owner of a mapping of a descriptor.
class MappedMemory {
public:
    /// Takes the arguments of mmap. Throws `Error` with the errno.
    MappedMemory(int fd, std::size_t size, int protection, int flags, std::size_t offset = 0);
    MappedMemory(MappedMemory&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    ~MappedMemory();

    std::span<std::byte> bytes() const noexcept { return bytes_; }

    template <class T>
    T* as(std::size_t offset = 0) const noexcept {
        return reinterpret_cast<T*>(bytes_.data() + offset);
    }

private:
    std::span<std::byte> bytes_;
};

/// The ring of a perf event. Records are whole 64-bit words, and may wrap around its end.
class PerfRing {
public:
    /// `size` is a power of two, in bytes. Past the limit on locked memory, throws `Error` with EPERM.
    PerfRing(const PerfEvent& owner, std::size_t size);
    /// `memory` is laid out as the kernel does it: the control page, then the records.
    explicit PerfRing(MappedMemory memory);

    /// How full it is, from 0 to 1.
    double fill() const noexcept;

    /// The header of the oldest record, which is its word 0. All of the record is in the ring: a size that
    /// cannot be right hides where the next record starts, so all that has been written is dropped with it.
    std::optional<perf_event_header> front() noexcept;

    /// Read the oldest record, counting in words.
    std::uint64_t word(std::size_t index) const noexcept { return words_[wrap(index)]; }
    void copy(std::size_t index, std::span<std::uint64_t> to) const noexcept;

    void pop(const perf_event_header& header) noexcept;

private:
    void release_to(std::uint64_t position) noexcept;
    std::size_t wrap(std::size_t index) const noexcept { return (tail_ / 8 + index) & (words_.size() - 1); }

    MappedMemory memory_;
    perf_event_mmap_page* control_;
    std::span<const std::uint64_t> words_;
    std::uint64_t head_ = 0;  ///< As last seen: each look takes the cache line from the writer.
    std::uint64_t tail_ = 0;
};

/// A BPF ring buffer whose records are whole 64-bit words.
class BpfRing {
public:
    /// Both sizes are in bytes.
    BpfRing(int map_fd, std::size_t size, std::size_t longest_record);

    double fill() const noexcept;

    /// The oldest record; empty if there is none.
    std::span<const std::uint64_t> front() noexcept;

    void pop(std::span<const std::uint64_t> record) noexcept;

private:
    std::size_t size_;
    MappedMemory consumer_;
    MappedMemory producer_;  ///< Its position, the data, and their start again, so that no record wraps.
    const std::byte* data_;
    std::uint64_t head_ = 0;
    std::uint64_t tail_ = 0;
};

}  // namespace trapline::os
