// Turning the messages of a userfaultfd into stops.
//
// A thread that writes a protected page only sleeps, and no signal is forced on it. If it has faulted in its
// own code, we interrupt it. If it has faulted in a system call, an interrupt could cut the call short, so a
// debug register stops it where the call returns. Nothing here changes a thread's registers or code, so the
// program runs on unharmed if we die.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "os/userfaultfd.hpp"
#include "ptrace/resumer.hpp"

namespace trapline::trace {

class Doorbell;

/// The userfaultfd of one address space. It is closed with its last owner, and the tracer is none.
struct UserfaultChannel {
    os::Userfaultfd file;
    std::weak_ptr<Space> space;
    /// Those of the children whose births have yet to be reported. Null where one has been closed.
    std::deque<std::shared_ptr<UserfaultChannel>> forked;
};

/// Needs `Tracer::has_stop_events`, and one spare debug register.
class Userfaults {
public:
    Userfaults(ThreadTable& table, StopQueue& stops, Waiter& waiter, Stepper& stepper, Resumer& resumer);
    Userfaults(const Userfaults&) = delete;
    ~Userfaults();

    /// Reports what happens on `file` from now on. Null if the process has gone.
    std::shared_ptr<UserfaultChannel> attach(Pid pid, os::Userfaultfd file);
    /// The same for the one that a newborn has got from `parent`. Null if it is not certain which that is;
    /// the child's pages are unprotected then.
    std::shared_ptr<UserfaultChannel> attach_forked(UserfaultChannel& parent, Pid child);

    /// `os::Userfaultfd::set_protected`, once no event is in the way.
    int set_protected(const UserfaultChannel& channel, Range range, bool is_protected);

    /// The thread's id in its own pid namespace.
    std::uint64_t inner_id(Tid tid);

    /// Runs a stopped thread until `end` traps, or it stops otherwise. Returns false, having run nothing, if
    /// no debug register is free.
    bool run_until(Tid tid, const arch::Slot& end);

    /// After `kernel_waits`, once the page is open and the thread has been woken.
    void note_woken(Tid tid);
    /// Waits until such a thread has stopped or faulted again, for a few milliseconds at most.
    void await_kernel(Tid tid);

    /// After `thread_exit`: lets the thread end.
    void finish_exit(Tid tid);

    /// The oldest waiting `userfault` stop of one of those kinds, in the address space of `pid`.
    std::optional<Stop> take(Pid pid, std::initializer_list<Userfault::Kind> kinds,
                             std::optional<Tid> tid = {});

    /// For the tracer: reports how a fault has ended, before the registers change.
    void before_decoding(WaitStatus status);

private:
    void listen_to(const std::shared_ptr<UserfaultChannel>& channel);
    std::shared_ptr<UserfaultChannel> bind(Pid pid, std::shared_ptr<UserfaultChannel> channel);
    bool serve(const Thread* awaited);
    bool read_message(UserfaultChannel& channel, const Thread* awaited);
    void on_fault(const UserfaultChannel& channel, const uffd_msg& message, const Thread* awaited);
    bool is_kernel_fault(Thread& thread);
    void on_event(UserfaultChannel& channel, const uffd_msg& message);
    void report(const UserfaultChannel& channel, const Userfault& userfault);
    Stop& report(const Thread& thread, Userfault::Kind kind);

    ThreadTable& table_;
    StopQueue& stops_;
    Waiter& waiter_;
    Stepper& stepper_;
    Resumer& resumer_;
    std::map<int, std::weak_ptr<UserfaultChannel>> channels_;  ///< By descriptor.
    std::unique_ptr<Doorbell> doorbell_;
};

}  // namespace trapline::trace
