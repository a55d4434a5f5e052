#include "arch/slots.hpp"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>
// Only after the C library's header, whose names it would take for macros.
#include <asm/ptrace.h>

#include <algorithm>
#include <csignal>

#include "arch/in_handler.hpp"

namespace trapline::arch {
namespace {

/// Where they cannot be asked for, as most processors have them. The kernel refuses any that are too many.
struct DebugRegisterCounts {
    std::size_t watchpoints = 4;
    std::size_t breakpoints = 6;
};

/// Only ptrace tells how many there are, whatever is in use; so we ask about a child.
DebugRegisterCounts probe_debug_registers() noexcept {
    DebugRegisterCounts counts;
    // It sends no SIGCHLD, and runs no handlers of `fork`.
    const auto child = static_cast<pid_t>(syscall(SYS_clone, 0, 0, 0, 0, 0));
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0) kill(getpid(), SIGSTOP);
        _exit(0);
    }
    int status = 0;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, __WALL)) != child || !WIFSTOPPED(status))
        return counts;
    const auto ask = [&](int set, std::size_t& count) {
        user_hwdebug_state state{};
        iovec area{&state, offsetof(user_hwdebug_state, dbg_regs)};
        if (ptrace(PTRACE_GETREGSET, child, set, &area) == 0) count = state.dbg_info & 0xff;
    };
    ask(NT_ARM_HW_WATCH, counts.watchpoints);
    ask(NT_ARM_HW_BREAK, counts.breakpoints);
    kill(child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, nullptr, __WALL));
    return counts;
}

const DebugRegisterCounts& debug_register_counts() noexcept {
    static const DebugRegisterCounts counts = probe_debug_registers();
    return counts;
}

}  // namespace

std::size_t usable_slots() noexcept {
    return std::min(debug_register_counts().watchpoints, slot_count);
}

std::size_t slots_taken(std::span<const Slot> slots) noexcept {
    // Getting a thread past a trap takes breakpoints too.
    constexpr std::size_t reserved = 2;
    const std::size_t on_code = std::ranges::count(slots, Access::execute, &Slot::access);
    const bool fit = on_code <= 1 || on_code + reserved <= debug_register_counts().breakpoints;
    return fit ? slots.size() - on_code : slot_count + 1;
}

Slot first_slot(Range range, Access access) noexcept {
    // A slot is any run of bytes within an aligned word.
    const std::uint64_t room = access == Access::execute ? 1 : slot_width - range.begin % slot_width;
    return {{range.begin, range.begin + std::min(range.size(), room)}, access};
}

}  // namespace trapline::arch
