#pragma once

#include <vector>

#include "ptrace/tracee.hpp"

namespace trapline::trace {

/// A place from which a thread can make a system call for us, and then puts itself back as it was. So the
/// program runs on if we die during the injection. While we live, the thread never gets past the system call.
///
/// The code lies in the unused end of the vDSO's last page, for as long as this object lives.
class RestoringCode {
public:
    /// For a thread that is stopped in `state`, with `mask`, and not at the entry of a system call.
    RestoringCode(const Tracee& tracee, arch::ThreadState state, SignalMask mask);
    RestoringCode(const RestoringCode&) = delete;
    ~RestoringCode();

    /// That of the system call's instruction; 0 if there is no room, or no such code for this processor.
    Address address() const noexcept { return address_; }

private:
    Tracee tracee_;
    Address address_ = 0;
    std::vector<std::byte> replaced_;
};

}  // namespace trapline::trace
