#pragma once

#include "ptrace/short_write.hpp"
#include "ptrace/tracee.hpp"
#include "ptrace/wait_status.hpp"

namespace trapline::trace {

/// A thread that would have been detached, had that not cut its write short. It runs nothing but the write,
/// and is detached when the write ends.
class DeferredDetach {
public:
    /// How long a tracer that cannot stay behind waits for such a write.
    static constexpr std::chrono::milliseconds longest_wait{800};
    /// And then for the thread to stop, after `give_up`.
    static constexpr std::chrono::milliseconds longest_stop{200};

    /// Resumes the stopped thread, with `signal`. Either `write` is active, or the thread is at the entry of
    /// the write `entered`.
    DeferredDetach(Tracee tracee, ShortWriteResumer write, const SystemCall& entered, int signal);

    /// Takes each wait status of the thread. Returns true once the thread is detached, or has ended.
    bool on_status(WaitStatus status);

    /// Interrupts the thread. At the wait status that follows, the write returns what it has written.
    void give_up() noexcept;

private:
    Tracee tracee_;
    ShortWriteResumer write_;
    SystemCall syscall_;
    bool giving_up_ = false;
};

}  // namespace trapline::trace
