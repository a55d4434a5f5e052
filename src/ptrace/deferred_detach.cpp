#include "ptrace/deferred_detach.hpp"

#include <algorithm>
#include <utility>

namespace trapline::trace {

DeferredDetach::DeferredDetach(Tracee tracee, ShortWriteResumer write, const SystemCall& entered, int signal)
    : tracee_(tracee), write_(std::move(write)), syscall_(entered) {
    tracee_.set_options(PTRACE_O_TRACESYSGOOD);
    tracee_.resume_until_syscall(signal);
}

bool DeferredDetach::on_status(WaitStatus status) {
    if (!status.is_stop()) return true;
    if (status.is_syscall_stop()) {
        const auto info = tracee_.syscall_info();
        if (info.op == PTRACE_SYSCALL_INFO_ENTRY) {
            syscall_.number = arch::entered_syscall_number(tracee_.tid(), info.arch, info.entry.nr);
            std::ranges::copy(info.entry.args, syscall_.arguments.begin());
            // Any stop cancels a pending PTRACE_INTERRUPT.
            if (giving_up_) tracee_.interrupt();
            tracee_.resume_until_syscall();
            return false;
        }
        syscall_.result = info.exit.rval;
        write_.on_syscall_exit(tracee_, syscall_, std::exchange(syscall_.disturbed, false));
    }
    const int signal = status.signal_to_deliver();
    write_.before_delivery(tracee_, signal);
    if (giving_up_ || status.is_group_stop()) write_.finish(tracee_);
    if (!write_.is_active()) return tracee_.detach(signal);
    tracee_.resume_until_syscall(signal);
    return false;
}

void DeferredDetach::give_up() noexcept {
    giving_up_ = true;
    tracee_.interrupt();
}

}  // namespace trapline::trace
