// The data that trampolines share with trapline. Every `Address` in it is one of the patched process.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "arch/hook.hpp"
#include "trapline/types.hpp"

namespace trapline::arch {

/// One write that a trampoline has made.
struct LogEntry {
    std::uint64_t ticks = 0;   ///< As `read_ticks` gives them.
    std::uint64_t before = 0;  ///< The aligned word that holds the operand.
    std::uint64_t after = 0;
    std::uint32_t label = 0;  ///< Of the `StackNode` or the `PatchTarget`.
    std::int32_t cpu = -1;
};

struct CallTag {
    enum class Event : std::uint16_t {
        released,  ///< These two are logged at the entry, with the block that is given.
        reallocating,
        reallocated,  ///< These are logged at the return, with the result.
        allocated,
        allocated_by_realloc,  ///< It was given no block.
        measured,              ///< With the block that was given, and the size that was returned.
    };

    std::uint32_t label = 0;  ///< Of the `StackNode`.
    std::uint16_t layer = 0;
    Event event = Event::released;
};

/// One call of an allocator that has not stopped.
struct CallEntry {
    std::uint64_t ticks = 0;
    Address pointer = 0;
    std::uint64_t size = 0;  ///< Of a new block. For one that is given, the word before it.
    CallTag tag;
};

constexpr std::size_t ring_entry_size = 32;
static_assert(sizeof(LogEntry) == ring_entry_size && sizeof(CallEntry) == ring_entry_size);

/// A ring of entries, which one thread fills.
struct Ring {
    std::uint64_t head = 0;   ///< How many entries are complete. Only the thread changes it.
    std::uint64_t limit = 0;  ///< Once `head` has come to this, the thread goes the usual way.
    std::uint64_t index_mask = 0;
    Address entries = 0;
};

/// A call that has begun without a stop, and has yet to return.
struct OpenCall {
    /// As `frame`: the owner of the hook knows of a call itself. Each of its hooks then stops the thread.
    static constexpr Address known_to_owner = 1;

    Address frame = known_to_owner;  ///< The stack pointer after the return; 0 if no call is open.
    std::uint64_t size = 0;          ///< What `Hook::Allocator::size` held.
    CallTag tag;
};

struct alignas(256) ThreadLog {
    Address thread_pointer = 0;  ///< 0 for a free slot of the table.
    Ring writes;
    Ring calls;
    /// What a call is stamped with, since the counter takes as long to read as `malloc` to run. It is 0 while
    /// several threads have logs, whose calls must be put in order.
    std::uint64_t recent_ticks = 0;
    std::array<OpenCall, Hook::call_owners.size()> open;
};

struct PatchControl {
    static constexpr int log_bits = 10;
    static constexpr std::uint32_t hash_factor = 0x61c88647;

    /// Where the search for a thread's log begins. It goes on to the next slots, up to a free one.
    static constexpr std::size_t first_slot(Address thread_pointer) noexcept {
        return static_cast<std::uint32_t>(thread_pointer * hash_factor) >> (32 - log_bits);
    }

    std::uint8_t is_off = 0;       ///< No thread may use its log.
    std::uint8_t has_threads = 0;  ///< Every write must be atomic.
    std::array<ThreadLog, 1 << log_bits> logs;
};

struct ListedRange {
    Address first = ~Address{0};
    Address last = ~Address{0};
};

/// In order, and apart. The rest have only the highest address.
struct RangeList {
    static constexpr std::size_t capacity = 64;

    std::array<ListedRange, capacity + 1> ranges;
};

/// One frame in a tree of stacks that have been unwound before. The callers of a frame form a binary search
/// tree, by their return addresses.
struct StackNode {
    Address return_address = 0;
    Address less = 0;
    Address greater = 0;
    Address callers = 0;
    std::int64_t cfa_offset = 0;
    std::int64_t saved_frame_pointer = 0;  ///< Relative to the CFA; 0 if it is still in its register.
    std::uint32_t label = 0;               ///< If it is not 0, the stack is recognised at this frame.
    std::uint8_t from_frame_pointer = 0;   ///< What `cfa_offset` is added to; else the stack pointer.
};

/// A page of the program that has been replaced by shared memory, which is mapped a second time.
struct PageAlias {
    Address page = 0;
    Address alias = 0;
    Address spare = 0;  ///< A private mapping of it, which replaces `page` if trapline dies. Then 0.
};

/// One address that one patched instruction writes without a trap.
struct PatchTarget {
    static constexpr std::size_t interval_count = 4;

    Address next = 0;  ///< The instruction's next target.
    Address operand = 0;
    Address word = 0;        ///< The aligned one that holds the operand.
    Address alias = 0;       ///< Of `word`.
    Address probe = 0;       ///< A byte on the same page that no debug register watches.
    Address page = 0;        ///< A `PageAlias`.
    std::int64_t start = 0;  ///< `word` minus `operand`.

    // A write is rejected if it changes none of the bits of `changes`, or if for each i the bits of `tested`
    // minus low[i] exceed span[i]. It is then logged with `rejected_label`, whatever its stack.
    std::uint64_t changes = 0;
    std::uint64_t tested = 0;
    std::array<std::uint64_t, interval_count> low{};
    std::array<std::uint64_t, interval_count> span{};
    std::uint32_t rejected_label = 0;

    Address stacks = 0;  ///< The `StackNode` of the instruction's own frame. Without one, other writes trap.
};

}  // namespace trapline::arch
