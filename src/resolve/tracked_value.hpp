#pragma once

#include <memory>
#include <optional>

#include "resolve/known_bytes.hpp"
#include "trapline/types.hpp"

namespace trapline::resolve {

/// A place in memory that processes can share, whatever its address in each.
struct SharedPlace {
    std::uint64_t device = 0;
    std::uint64_t inode = 0;
    bool is_system_v = false;  ///< Then `inode` is the segment's id, which a file's inode may equal.
    std::uint64_t offset = 0;

    auto operator<=>(const SharedPlace&) const = default;
};

/// The last value seen in a range that the debug registers cover, and how it was written. The ranges of
/// processes that share the memory have one history. Anyone can read the value, but only `ValueTracker` can
/// change it.
class TrackedValue {
public:
    TrackedValue() = default;
    TrackedValue(const TrackedValue&) = default;

    KnownBytes bytes() const noexcept { return {range_, history_->bytes.known, history_->bytes.bytes}; }
    /// All of the watched range, or the part that is being sampled. Empty for a watch on execution.
    Range range() const noexcept { return range_; }
    /// How many writes have been seen.
    std::uint64_t writes() const noexcept { return history_->writes; }

    /// The bytes that were computed from a value that an unseen write may have replaced. Memory may never
    /// have held them.
    KnownBytes::Mask unconfirmed() const noexcept { return history_->unconfirmed; }

    /// Has `ValueTracker` been told of the mapping that holds the range?
    bool knows_mapping() const noexcept { return knows_mapping_; }
    bool is_in_shared_mapping() const noexcept { return place_.has_value(); }
    bool shares_history_with(const TrackedValue& other) const noexcept { return history_ == other.history_; }

private:
    friend class ValueTracker;

    /// Bytes that one thread's trap found changed, though that thread had not written them. The trap of the
    /// rival that did may still come.
    struct Ahead {
        KnownBytes before;  ///< Knows only those bytes.
        Tid finder;
        std::uint64_t time_ns = 0;
    };

    /// A rival is another thread that writes the same memory.
    struct History {
        KnownBytes bytes;
        bool is_stale = false;     ///< The memory may have been replaced since `bytes` were seen.
        bool is_borrowed = false;  ///< A child of vfork has had the memory too.
        KnownBytes::Mask unconfirmed = 0;
        std::uint64_t writes = 0;
        Tid writer;                          ///< Of the latest write.
        std::uint64_t write_ns = 0;          ///< Of the latest write.
        KnownBytes::Mask written = 0;        ///< By the latest write.
        KnownBytes::Mask rival_written = 0;  ///< By the write before it, if that was a rival's.
        std::uint64_t rival_write_ns = 0;    ///< Of the latest write by a rival of `writer`.
        /// Until then, rivals may write in another order than that of their traps. They were caught at it.
        std::uint64_t racing_until_ns = 0;
        /// Until then, a rival may write between a write and the reading of memory at its trap.
        std::uint64_t overwriting_until_ns = 0;
        KnownBytes::Mask read_late = 0;  ///< The bytes that were read while the program was running.
        std::uint64_t read_late_ns = 0;
        Ahead ahead;
    };

    TrackedValue& operator=(const TrackedValue&) = default;

    Range range_;
    std::shared_ptr<History> history_ = std::make_shared<History>();
    /// The parent's, in a child that has a copy of it and may yet turn out to share its memory.
    std::weak_ptr<History> inherited_from_;
    std::optional<SharedPlace> place_;
    bool knows_mapping_ = false;
    bool is_from_file_ = false;
};

}  // namespace trapline::resolve
