#include "ptrace/short_write.hpp"

#include <cerrno>
#include <utility>

#include "ptrace/wait_timeout.hpp"

namespace trapline::trace {
namespace {

bool ignores_signal(Tid tid, int signal) {
    constexpr SignalMask ignored_by_default =
        mask_of(SIGCHLD) | mask_of(SIGCONT) | mask_of(SIGURG) | mask_of(SIGWINCH);
    const SignalMask ignored =
        status_mask(tid, "SigIgn") | (ignored_by_default & ~status_mask(tid, "SigCgt"));
    return (ignored & mask_of(signal)) != 0;
}

}  // namespace

bool stop_would_cut_write(const Tracee& tracee, const SystemCall& entered) {
    const auto syscall = disturbable_syscall(tracee, entered.number, entered.arguments);
    return syscall && may_be_cut_short(tracee.tid(), *syscall);
}

bool stop_would_cut_write(Tid tid) {
    const auto blocked = arch::read_blocked_syscall(tid);
    return blocked && stop_would_cut_write(Tracee(tid), {blocked->number, blocked->arguments});
}

void ShortWriteResumer::on_interruption(const Tracee& tracee,
                                        const std::optional<arch::InterruptedSyscall>& blocked) {
    if (write_) return;
    if (const auto returning = arch::returning_syscall(tracee.tid(), blocked))
        begin(tracee, {returning->number, returning->arguments, returning->result}, true);
}

void ShortWriteResumer::begin(const Tracee& tracee, const SystemCall& syscall, bool interrupted) {
    if (syscall.result <= 0) return;
    const auto portable = disturbable_syscall(tracee, syscall.number, syscall.arguments);
    auto rest = portable ? Transfer::rest_of(tracee, *portable, syscall.result, interrupted) : std::nullopt;
    const auto state = rest ? tracee.state() : std::nullopt;
    if (!state) return;
    write_ = Write{syscall, state->registers().ip(), state->registers().flags, std::move(*rest)};
    send_back(tracee);
}

void ShortWriteResumer::on_syscall_exit(const Tracee& tracee, const SystemCall& syscall, bool interrupted) {
    if (!write_) {
        begin(tracee, syscall, interrupted);
        return;
    }
    // A handler can run after all, if another thread has set it since `before_delivery` looked.
    const arch::PortableSyscall& next = write_->rest.next();
    if (syscall.number != arch::own_number_of(next) || syscall.arguments[1] != next.arguments[1]) return;
    const bool goes_on = syscall.result > 0 ? write_->rest.advance(tracee, syscall.result, interrupted)
                                            : asks_for_restart(syscall.result) || syscall.result == -EINTR;
    if (goes_on)
        send_back(tracee);
    else
        finish(tracee);
}

void ShortWriteResumer::before_delivery(const Tracee& tracee, int signal) {
    if (write_ && signal != 0 && !ignores_signal(tracee.tid(), signal)) finish(tracee);
}

void ShortWriteResumer::send_back(const Tracee& tracee) const {
    auto state = tracee.state();
    if (!state) return;
    const arch::PortableSyscall& next = write_->rest.next();
    state->aim_at_syscall(write_->return_address - arch::syscall_instruction.size(),
                          arch::own_number_of(next));
    state->set_syscall_arguments(next.arguments);
    state->store(tracee.tid());
}

void ShortWriteResumer::finish(const Tracee& tracee) {
    const std::optional<Write> write = std::exchange(write_, {});
    auto state = write ? tracee.state() : std::nullopt;
    if (!state) return;
    state->aim_at_syscall(write->return_address, write->original.number);
    arch::Registers registers = state->registers();
    registers.flags = write->processor_flags;
    state->assign(registers);
    state->set_syscall_arguments(write->original.arguments);
    state->set_syscall_result(static_cast<std::int64_t>(write->rest.total()));
    state->store(tracee.tid());
}

}  // namespace trapline::trace
