#include "ptrace/debug_registers.hpp"

#include <fmt/format.h>

#include <cerrno>

#include "arch/thread_state.hpp"
#include "trapline/error.hpp"

namespace trapline::trace {

int DebugRegisters::write(Tid tid, std::span<const arch::Slot> current, std::span<const arch::Slot> wanted) {
    uses_ptrace_ = !uses_events_;
    return uses_events_ ? events_.assign(tid, wanted, code_) : arch::write_slots(tid, current, wanted);
}

bool DebugRegisters::try_to_apply_code(Tid tid) {
    if (!has_new_code_) return true;
    const int error_number =
        events_.assign(tid, uses_events_ ? std::span(applied_) : std::span<arch::Slot>(), code_);
    has_new_code_ = error_number != 0 && error_number != ESRCH;
    return !has_new_code_;
}

void DebugRegisters::apply(Tid tid) {
    try_to_apply_code(tid);
    if (applied_ == wanted_) return;
    const int error_number = write(tid, applied_, wanted_);
    applied_ = wanted_;
    if (error_number == 0 || error_number == ESRCH || applied_.empty()) return;
    write(tid, {}, {});
    events_.close_spare();
    applied_.clear();
    wanted_.clear();
    if (error_number == ENOSPC)
        throw Error(
            Error::Kind::exhausted,
            fmt::format("too few debug registers are free in thread {}: others are in use", tid.value),
            "end the debugger or the other watch that holds them, or watch fewer bytes", ENOSPC);
    throw Error::from_errno(error_number,
                            fmt::format("cannot set the debug registers of thread {}", tid.value),
                            error_number == EMFILE ? "raise the limit with 'ulimit -n'" : "");
}

std::vector<arch::Slot> DebugRegisters::fired(Tid tid) const {
    const unsigned bits = applied_.empty() || uses_events_ ? 0 : arch::fired_slots(tid);
    std::vector<arch::Slot> slots;
    for (std::size_t i = 0; i < applied_.size(); ++i)
        if ((bits >> i & 1) != 0) slots.push_back(applied_[i]);
    return slots;
}

}  // namespace trapline::trace
