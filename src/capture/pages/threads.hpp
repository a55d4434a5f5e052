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
    void add(Tid tid, Address thread_pointer);
    void forget(Tid tid) { threads_.erase(tid); }

    /// The kernel kills a thread whose area for restartable sequences it cannot write. So this unregisters
    /// each area that is about to be protected, until `restore`.
    void withdraw_sequences();
    void restore();

    /// For when system calls are not seen: has a thread got such an area on a covered page, or will it?
    bool covers_a_sequence_area() const;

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
        Range expected_sequence;  ///< Where a new thread's C library will put it.
        bool withdrawn = false;
        Address selector = 0;  ///< For syscall user dispatch.
    };

    Range signal_stack(Tid tid);

    ProtectedSpace& space_;
    std::map<Tid, Areas> threads_;
    Address sequence_offset_ = 0;  ///< From the thread pointer.
};

}  // namespace trapline::capture
