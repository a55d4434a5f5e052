#include "ptrace/syscall_restart.hpp"

#include <sys/syscall.h>

#include <cerrno>

#include "os/clock.hpp"
#include "ptrace/wait_timeout.hpp"

namespace trapline::trace {

bool hide_eintr(const Tracee& tracee, const std::optional<arch::InterruptedSyscall>& blocked) noexcept {
    auto now = tracee.state();
    if (!now || now->syscall_result() != -EINTR) return false;
    const auto is_repeatable = [&](long number, const arch::SyscallArguments& arguments) {
        const auto syscall = disturbable_syscall(tracee, number, arguments);
        return syscall && arch::is_repeatable_wait(*syscall);
    };
    if (is_repeatable(now->syscall_number(), arch::exited_syscall_arguments(*now))) {
        now->set_syscall_result(restart_unless_handled);
    } else if (blocked && now->is_native() && is_repeatable(blocked->number, blocked->arguments) &&
               now->registers().ip() == blocked->return_address &&
               now->next_syscall_number() == blocked->number) {
        // The kernel has already decided against a restart, so we send the thread back ourselves.
        now->aim_at_syscall(blocked->return_address - arch::syscall_instruction.size(), blocked->number);
        now->set_syscall_arguments(blocked->arguments);
    } else {
        return false;
    }
    return now->store(tracee.tid());
}

void SyscallRestarter::on_syscall_entry(const Tracee& tracee, const SystemCall& syscall) {
    entered_ns_ = os::now_ns();
    if (!wait_) return;
    const auto wait = disturbable_syscall(tracee, syscall.number, syscall.arguments);
    const auto timeout = wait ? timeout_of_wait(tracee, *wait) : std::nullopt;
    wait_->due_ns = timeout ? wait_->since_ns + timeout->length_ns : never;
    wait_->timeout_result = timeout ? timeout->result : 0;
}

std::int64_t SyscallRestarter::on_syscall_exit(const Tracee& tracee, const SystemCall* syscall,
                                               std::int64_t result) {
    if (result == -EINTR && wait_ && os::now_ns() >= wait_->due_ns) {
        result = wait_->timeout_result;
        if (auto state = tracee.state()) {
            state->set_syscall_result(result);
            state->store(tracee.tid());
        }
    }
    if (result == -EINTR && hide_eintr(tracee)) {
        if (!wait_) wait_ = RepeatedWait{.since_ns = syscall != nullptr ? entered_ns_ : os::now_ns()};
        needs_signal_check_ = true;
    } else {
        wait_.reset();
    }
    return result;
}

void SyscallRestarter::repeat_wait(const Tracee& tracee,
                                   const std::optional<arch::InterruptedSyscall>& blocked) {
    if (hide_eintr(tracee, blocked) && !wait_) wait_ = RepeatedWait{.since_ns = os::now_ns()};
}

void SyscallRestarter::on_signal(const Tracee& tracee, int signal) {
    if (wait_ && (status_mask(tracee.tid(), "SigCgt") & mask_of(signal)) != 0) wait_.reset();
}

void SyscallRestarter::note_resumable(const Tracee& tracee) {
    const auto state = tracee.state();
    if (state && state->syscall_result() == resume_unless_handled && state->syscall_number() >= 0 &&
        state->syscall_number() != SYS_restart_syscall)
        resumable_ = state->syscall_number();
}

void SyscallRestarter::note_restart(const Tracee& tracee, const arch::SyscallArguments& arguments) {
    const auto exited = arch::save_exited_syscall(tracee.tid(), arguments);
    if (exited && asks_for_restart(exited->result)) to_restart_ = exited;
}

void SyscallRestarter::note_progress(const Tracee& tracee) {
    if (to_restart_ &&
        to_restart_->return_address - tracee.registers().ip() > arch::syscall_instruction.size())
        to_restart_.reset();
}

std::optional<SyscallRestarter::PendingRestart> SyscallRestarter::pending_restart(
    arch::ThreadState now, bool at_syscall_exit) const {
    if (!to_restart_) return {};
    if (at_syscall_exit) {
        if (!asks_for_restart(now.syscall_result())) return {};
        return PendingRestart{now, to_restart_->arguments};
    }
    // The kernel's check for signals has already moved the ip back to the instruction, and would undo that if
    // a handler ran. An injected system call leaves that check, so the next check must find the state as it
    // was at the syscall-exit-stop.
    if (now.registers().ip() + arch::syscall_instruction.size() != to_restart_->return_address) return {};
    now.aim_at_syscall(to_restart_->return_address, to_restart_->number);
    now.set_syscall_number(to_restart_->number);
    now.set_syscall_result(to_restart_->result);
    return PendingRestart{now, to_restart_->arguments};
}

}  // namespace trapline::trace
