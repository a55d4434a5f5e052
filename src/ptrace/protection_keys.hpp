// Each thread's rights to our two protection keys (arch/keys.hpp). The kernel resets the rights for every
// signal handler, and restores them from the signal frame at sigreturn, so they must be set again at both.
#pragma once

#include <optional>

#include "arch/keys.hpp"
#include "ptrace/tracee.hpp"

namespace trapline::trace {

class ThreadTable;
struct Thread;

/// The rights of one thread.
class ThreadRights {
public:
    /// Writes the rights that the stopped thread should have, if it does not have them.
    void apply(const Tracee& tracee, bool keys_allocated);

    void grant(bool granted) noexcept { granted_ = granted; }
    void inherit(const ThreadRights& parent) noexcept { current_ = parent.current_; }
    /// The thread is being resumed with a signal to deliver.
    void on_signal_delivery() noexcept;
    /// They may have been changed, as by `rt_sigreturn`.
    void forget() noexcept { current_.reset(); }

    /// Do the thread's rights differ from those that we last gave it?
    bool have_changed(Tid tid) const;
    /// Once the keys are freed, `apply` is to leave the rights as they are.
    void keep() noexcept { current_ = arch::KeyRights::initial; }

private:
    std::optional<arch::KeyRights> current_ = arch::KeyRights::initial;  ///< Nothing if unknown.
    bool granted_ = false;
    /// A signal was delivered while the thread had our rights, so a signal frame may hold them.
    bool saved_in_frame_ = false;
};

/// At a SIGSEGV: did one of our keys refuse the access? If so, changes the signal to one for page protection.
bool claim_key_fault(Thread& thread);

/// Needs `Tracer::enable_syscall_stops`. Each change takes effect at the thread's next instruction.
class ProtectionKeys {
public:
    explicit ProtectionKeys(ThreadTable& table) noexcept : table_(table) {}

    /// Says whether we have allocated the two keys in the address space of `pid`. While we have, each thread
    /// has the `restricted` rights, and an access that a key refuses is reported as a `fault`.
    void set_allocated(Pid pid, bool allocated);

    /// Gives one thread the `open` rights, or takes them back.
    void grant(Tid tid, bool granted);

    /// Has this stopped thread itself changed its rights to our keys?
    bool has_changed_rights(Tid tid) const;

    /// For a stopped thread whose rights a trampoline may have changed.
    void set_rights_again(Tid tid);

    /// Just before we free the keys: this thread is to keep the rights that it has.
    void keep_rights(Tid tid);

private:
    ThreadTable& table_;
};

}  // namespace trapline::trace
