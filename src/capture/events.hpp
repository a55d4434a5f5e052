// What a source captures: bytes and ids, and no interpretation of them. Debug registers and page protection
// yield the same events.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "arch/registers.hpp"
#include "arch/trap_timing.hpp"
#include "debuginfo/unwind/unwinder.hpp"
#include "os/proc.hpp"
#include "stacks/saved_memory.hpp"
#include "trapline/types.hpp"

namespace trapline::capture {

/// One debug register fired once.
struct FiredSlot {
    Address address = 0;  ///< The first byte of the slot, which identifies it.
    /// The aligned word that holds the slot, after the access, if the engine could read it then.
    std::optional<std::uint64_t> word;
    /// What that word held before: as read at a trap that comes before its access or else, under a `Filter`,
    /// at the process's previous trap on it, delivered or not.
    std::optional<std::uint64_t> previous_word;
};

/// Memory that was read or written. It may reach beyond what is watched.
struct TouchedRange {
    Range range;
    Access access = Access::write;
    std::span<const std::byte> before;  ///< For a write, what all of `range` held; empty if that is unknown.
};

/// All that one instruction, a whole `rep` included, or one system call has touched. The thread is stopped,
/// and no other thread has written those bytes since.
struct TouchedRanges {
    std::span<const TouchedRange> ranges;
    bool by_syscall = false;  ///< The instruction is a system call, and the kernel made the accesses.
    /// It was emulated, or made on a copy of the memory, so no debug register has seen it.
    bool bypassed_slots = false;
};

using arch::Timing;

/// Where the kernel stood, when a debug register fired in its code.
struct KernelState {
    std::optional<arch::Registers> registers;  ///< Lockdown can withhold them.
    std::span<const Address> chain;            ///< The address of the trap, then return addresses.
    stacks::SavedBytes code;                   ///< Around the trap, if the engine can read it.
    /// Without `registers`: what a string instruction, if this is one, has left to do.
    std::optional<std::uint64_t> countdown;
};

/// The event's thread has touched watched memory. The spans last while the sink handles it.
struct MemoryAccess {
    std::variant<FiredSlot, TouchedRanges> where;
    Timing timing = Timing::after;
    /// The thread waits until the record has been handled, so whatever the record lacks can be read from the
    /// process. Such a record is never dropped.
    bool stopped = false;
    bool reads_memory = false;       ///< Does the source read the slot's word and the `extras` at each trap?
    bool in_parents_memory = false;  ///< Is the process known to share all its memory with its parent?
    /// So many later traps of this thread, at this instruction and slot, had no room for a record. `Dropped`
    /// events that follow include them.
    std::uint32_t repeats = 0;

    int cpu = -1;
    std::string_view comm;      ///< Empty if the source does not see it; then `Renamed` tells.
    arch::Registers registers;  ///< The thread's own, also for a trap in the kernel; zero if it has none.
    /// From at most `arch::red_zone_size` below the stack pointer, upwards. `TouchedRanges` come without it,
    /// since most of them miss the watched bytes.
    debuginfo::StackCopy stack;
    std::span<const stacks::SavedBytes>
        extras;  ///< What `Engine::set_extra_ranges` asked for, if it was readable.
    arch::VectorState vectors;
    std::optional<KernelState> kernel;

    /// For a record from a debug register.
    FiredSlot& slot() { return std::get<FiredSlot>(where); }
    const FiredSlot& slot() const { return std::get<FiredSlot>(where); }

    /// Those of the code that made the access: the kernel's, if it did and they are known.
    const arch::Registers& accessing_registers() const noexcept {
        return kernel && kernel->registers ? *kernel->registers : registers;
    }
};

/// The event's thread has had a page fault. A page is faulted in again after its contents have been replaced,
/// as by a new mapping, by madvise, or by a fork under MADV_WIPEONFORK.
struct PageFault {
    /// If the engine reads memory: a watched word in the page, as the fault has left it. Otherwise only the
    /// address of the fault, and then the next two are given.
    FiredSlot where;
    Address ip = 0;
    bool was_present = false;        ///< The page was there, and only protected.
    bool in_parents_memory = false;  ///< As in `MemoryAccess`.
};

/// Memory was mapped, or its protection was changed. The range may include neighbours that were there before.
struct Mapped {
    os::Mapping mapping;
};

/// The event's thread is new; it starts a process if its id is the process's.
struct Born {
    Pid parent;
    Tid creator;
};

/// The event's process has replaced its program. Its slots are gone.
struct Execed {
    std::string comm;
};

struct Renamed {
    std::string comm;
};

/// The event's thread has ended.
struct Ended {};

/// Something happened that could not be kept.
struct Dropped {
    std::uint64_t traps = 0;
    std::uint64_t others = 0;  ///< Events of the other kinds: the modules and threads may be out of date.
};

/// Every event up to this time has been delivered.
struct Tick {};

struct Event {
    std::uint64_t time_ns = 0;  ///< On CLOCK_MONOTONIC.
    Pid pid;                    ///< As our pid namespace sees it; 0 for `Dropped` and `Tick`.
    Tid tid;
    std::variant<Tick, MemoryAccess, Mapped, Born, Execed, Renamed, Ended, Dropped, PageFault> what;
};

}  // namespace trapline::capture
