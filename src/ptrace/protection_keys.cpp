#include "ptrace/protection_keys.hpp"

#include <utility>

#include "ptrace/thread_table.hpp"

namespace trapline::trace {

void ThreadRights::apply(const Tracee& tracee, bool keys_allocated) {
    using enum arch::KeyRights;
    const Tid tid = tracee.tid();
    // Rights that the kernel has reset show that a handler is starting. The handler may return only after we
    // have detached, so its frame must not keep our rights.
    if (std::exchange(saved_in_frame_, false) && arch::key_rights(tid) == initial)
        if (const auto state = tracee.state()) arch::reset_saved_rights(tid, state->registers().sp());
    const auto wanted = !keys_allocated ? initial : granted_ ? open : restricted;
    if (std::exchange(current_, wanted) != wanted) arch::set_key_rights(tid, wanted);
}

void ThreadRights::on_signal_delivery() noexcept {
    saved_in_frame_ = true;
    current_.reset();
}

bool ThreadRights::have_changed(Tid tid) const {
    return current_ && arch::key_rights(tid).value_or(*current_) != *current_;
}

bool claim_key_fault(Thread& thread) {
    siginfo_t& info = thread.last_signal;
    if (info.si_code != SEGV_PKUERR || !thread.space().has_keys ||
        (info.si_pkey != arch::key_against_writes && info.si_pkey != arch::key_against_reads))
        return false;
    // If the program's own protection refuses the access too, this is the signal that the program expects.
    info.si_code = SEGV_ACCERR;
    info.si_pkey = 0;
    thread.tracee.set_signal_info(info);
    return true;
}

void ProtectionKeys::set_allocated(Pid pid, bool allocated) {
    if (const auto process = table_.find(pid)) process->space->has_keys = allocated;
}

void ProtectionKeys::grant(Tid tid, bool granted) {
    if (Thread* thread = table_.find(tid)) thread->rights.grant(granted);
}

bool ProtectionKeys::has_changed_rights(Tid tid) const {
    const Thread* thread = table_.find(tid);
    return thread != nullptr && thread->space().has_keys && thread->rights.have_changed(tid);
}

void ProtectionKeys::set_rights_again(Tid tid) {
    if (Thread* thread = table_.find(tid)) thread->rights.forget();
}

void ProtectionKeys::keep_rights(Tid tid) {
    if (Thread* thread = table_.find(tid)) thread->rights.keep();
}

}  // namespace trapline::trace
