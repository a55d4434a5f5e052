#pragma once

#include <utility>
#include <vector>

#include "arch/slots.hpp"
#include "ptrace/stop_events.hpp"
#include "trapline/types.hpp"

namespace trapline::trace {

/// The slots of one thread. They cannot be written while it runs, so a change waits for `apply`.
class DebugRegisters {
public:
    /// Has `events` hold the slots, rather than ptrace, unless ptrace has already.
    void prefer_events() noexcept { uses_events_ |= !uses_ptrace_; }
    bool uses_events() const noexcept { return uses_events_; }
    StopEvents& events() noexcept { return events_; }

    /// Returns those that were wanted before.
    std::vector<arch::Slot> want(std::vector<arch::Slot> slots) noexcept {
        return std::exchange(wanted_, std::move(slots));
    }
    const std::vector<arch::Slot>& wanted() const noexcept { return wanted_; }
    /// What the registers hold now.
    const std::vector<arch::Slot>& applied() const noexcept { return applied_; }

    /// The slots of breakpoints, which come on top of those, and are always events.
    void want_code(CodeSlots slots) {
        has_new_code_ |= code_ != slots;
        code_ = std::move(slots);
    }
    /// Returns false if the kernel refuses.
    bool try_to_apply_code(Tid tid);

    /// Throws `Error` if the kernel refuses; the thread has no slots then.
    void apply(Tid tid);

    /// Those of ptrace's that the thread's latest SIGTRAP reports as having fired.
    std::vector<arch::Slot> fired(Tid tid) const;

private:
    int write(Tid tid, std::span<const arch::Slot> current, std::span<const arch::Slot> wanted);

    StopEvents events_;
    CodeSlots code_;
    bool has_new_code_ = false;
    bool uses_events_ = false;
    bool uses_ptrace_ = false;
    std::vector<arch::Slot> applied_;
    std::vector<arch::Slot> wanted_;
};

}  // namespace trapline::trace
