// The memory that the kernel writes for a thread outside any system call: signal frames, the rseq area and,
// at its exit, `clear_child_tid` and robust futexes. And the one byte that it reads, for syscall user
// dispatch.
#pragma once

#include <map>

#include "capture/pages/space.hpp"

namespace trapline::capture {

class ThreadAreas {
public:
    explicit ThreadAreas(ProtectedSpace& space) : space_(space) {}

    /// Finds the rseq areas of the threads that exist already, which must be stopped.
    void learn();
    /// Learns from a syscall that has returned.
    void track_syscall(Tid tid, const trace::SystemCall& syscall);
    /// For the first thread of a process that `creator` of `parent` has forked.
    void inherit(const ThreadAreas& parent, Tid creator, Tid tid);
    void add(Tid tid) { threads_[tid].signal_stack.emplace(); }
    void forget(Tid tid) { threads_.erase(tid); }

    /// The kernel kills a thread whose area for restartable sequences it cannot write. So this unregisters
    /// each area that is about to be protected, until `restore`.
    void withdraw_sequences();
    void restore();

    /// A process that is killed cannot be made to open any page, and the kernel must then mark its robust
    /// locks for the other processes. So this leaves out the pages of a thread's locks, if it holds or is
    /// taking one in shared memory.
    void leave_out_shared_locks(Tid tid);
    /// The kernel kills a thread whose selector for syscall user dispatch it cannot read.
    void leave_out_selectors();

    /// For a thread that stands at `signal`: runs it into its handler, if the frame needs pages opened.
    void deliver(const trace::Stop& stop, int signal);

    /// What the kernel will write as the thread ends.
    Range written_at_exit(Tid tid, Address thread_pointer);

private:
    struct Areas {
        std::optional<Range> signal_stack;  ///< Nothing until it is known.
        trace::SequenceArea sequence;
        bool withdrawn = false;
        Address selector = 0;  ///< For syscall user dispatch.
    };

    Range signal_stack(Tid tid);

    ProtectedSpace& space_;
    std::map<Tid, Areas> threads_;
};

}  // namespace trapline::capture
