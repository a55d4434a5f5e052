#include "arch/tracing.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>

#include "base/text.hpp"
#include "os/descriptor.hpp"

namespace trapline::arch {
namespace {

std::optional<std::uint64_t> completed_writes(Tid thread) {
    constexpr std::string_view key = "syscw: ";
    const std::string text = os::read_file(fmt::format("/proc/{0}/task/{0}/io", thread.value)).value_or("");
    for (const std::string_view line : split(text, '\n'))
        if (line.starts_with(key)) return parse_unsigned(line.substr(key.size()));
    return {};
}

bool is_counted_write(const std::optional<InterruptedSyscall>& blocked) {
    return blocked && (blocked->number == SYS_write || blocked->number == SYS_writev);
}

}  // namespace

SyscallArguments exited_syscall_arguments(const ThreadState& state) noexcept {
    const auto in = state.registers().general;
    return {in[0], in[1], in[2], in[3], in[4], in[5]};
}

std::optional<InterruptedSyscall> save_blocked_syscall(Tid thread) {
    auto blocked = read_blocked_syscall(thread);
    if (!is_counted_write(blocked)) return blocked;
    // The count must be no newer than the arguments, so those are read again.
    const auto count = completed_writes(thread);
    blocked = read_blocked_syscall(thread);
    if (is_counted_write(blocked)) blocked->earlier_writes = count;
    return blocked;
}

std::optional<InterruptedSyscall> save_exited_syscall(Tid thread,
                                                      const SyscallArguments& arguments) noexcept {
    const auto state = ThreadState::load(thread);
    if (!state) return {};
    return InterruptedSyscall{state->syscall_number(), arguments, state->registers().ip(),
                              state->syscall_result()};
}

std::optional<InterruptedSyscall> returning_syscall(Tid thread,
                                                    const std::optional<InterruptedSyscall>& blocked) {
    const auto state = blocked && blocked->earlier_writes ? ThreadState::load(thread) : std::nullopt;
    if (!state || !state->is_native() || state->registers().ip() != blocked->return_address ||
        state->next_syscall_number() != blocked->number)
        return {};
    // Before our interrupt came, the thread may have gone on to a write that differs only in its descriptor,
    // which the result has replaced. Only the kernel's count of writes rules that out.
    if (completed_writes(thread) != *blocked->earlier_writes + 1) return {};
    InterruptedSyscall returning = *blocked;
    returning.result = state->syscall_result();
    return returning;
}

unsigned fired_slots(Tid /*thread*/) noexcept {
    return 0;
}

std::optional<Address> trap_to_step_over(const siginfo_t& trap) noexcept {
    if (is_breakpoint_code(trap.si_code)) return {};
    // A pending signal of the program's that has absorbed our trap does not tell its address.
    return trap.si_code == TRAP_HWBKPT ? reinterpret_cast<Address>(trap.si_addr) : 0;
}

std::optional<PlannedStep> plan_step_over(Tid thread, Memory& code) {
    const auto state = ThreadState::load(thread);
    if (!state) return {};
    return PlannedStep{state->registers(), plan_step(state->registers(), code)};
}

}  // namespace trapline::arch
