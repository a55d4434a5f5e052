// What is left to do of a system call that has returned a short count. arch/interruptions.hpp lists them.
#pragma once

#include <deque>
#include <optional>

#include "arch/interruptions.hpp"
#include "ptrace/tracee.hpp"

namespace trapline::trace {

/// Could a stop make this system call of the thread's return a short count? The thread need not be traced.
bool may_be_cut_short(Tid tid, const arch::PortableSyscall& syscall);

/// The system calls that do the rest of a transfer. The program's arguments in memory are not changed, so the
/// rest of a `writev`, `sendmsg` or `recvmsg` is done one buffer at a time.
class Transfer {
public:
    /// For a stopped thread whose system call has returned `count`. Nothing if that is all, if it was not a
    /// stop or a signal that ended it, or if the rest cannot be done safely. `interrupted` says that the
    /// thread has certainly had a stop or a signal meanwhile.
    static std::optional<Transfer> rest_of(const Tracee& tracee, const arch::PortableSyscall& syscall,
                                           std::uint64_t count, bool interrupted);

    const arch::PortableSyscall& next() const noexcept { return parts_.front().syscall; }

    /// Takes the count that `next` has returned. Returns whether to go on.
    bool advance(const Tracee& tracee, std::uint64_t count, bool interrupted);

    /// What the program's system call is to return, if it ends now.
    std::uint64_t total() const noexcept { return total_; }

private:
    struct Part {
        arch::PortableSyscall syscall;
        std::size_t count_argument = 2;
        /// The bytes by which each unit of the count moves the address.
        std::uint64_t stride = 1;
        std::size_t address_argument = 1;
        /// For the rest of one message of a `sendmmsg`: its `msg_len`, which counts in place of the total.
        Address message_length = 0;

        std::uint64_t left() const noexcept { return syscall.arguments[count_argument]; }
        void drop(std::uint64_t count) noexcept;
    };

    Transfer(const arch::PortableSyscall& original, std::uint64_t count)
        : original_(original), total_(count) {}

    void add_parts(const Tracee& tracee);
    void add_buffers(const Tracee& tracee, const arch::PortableSyscall& whole, Address message_length = 0);
    void add_rest_of_message(const Tracee& tracee, Address message);
    void drop(std::uint64_t count);

    arch::PortableSyscall original_;
    std::uint64_t total_;
    std::deque<Part> parts_;
};

}  // namespace trapline::trace
