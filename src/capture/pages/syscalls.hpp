// Keeping the program's system calls from failing with EFAULT on protected pages, and reporting their
// accesses.
#pragma once

#include "capture/pages/buffers.hpp"
#include "capture/pages/threads.hpp"

namespace trapline::capture {

constexpr const char* works_asynchronously =
    "the program uses io_uring or asynchronous I/O, which would fail on protected pages, so they are "
    "protected no longer";
/// Such a thread may be held while the instruction that we step waits for it.
constexpr const char* serves_own_faults =
    "the program serves page faults itself, by userfaultfd, so its pages are not protected";

/// The kernel writes a thread's last words after its tracer has let it go.
void await_death(Tid tid);

class SyscallInterposer {
public:
    /// The state at a fork, of which the child has got a copy.
    struct ForkSnapshot {
        PagePlan::Layout layout;
        ScratchMappings scratch;
    };

    SyscallInterposer(ProtectedSpace& space, ThreadAreas& areas) : space_(space), areas_(areas) {}

    /// The same entry may be reported again, once more is covered.
    void on_entry(const trace::Stop& stop);
    void on_exit(const trace::Stop& stop);
    /// After one of those has thrown, and the protection has been given up: the syscall gets its own buffers
    /// back, and the program gets its output.
    void recover(const trace::Stop& stop);
    /// The thread has ended, or called exec.
    void on_end(Tid tid);
    /// The same for every thread of a process.
    void on_end(Pid pid);

    /// Call it for every access, so that none is blamed on a syscall that sleeps with those pages open.
    void discount(const TouchedRanges& touched);

    /// Does without keys from now on if this stopped thread has set its own rights to them.
    void check_rights(Tid tid);

    /// The kernel writes a core dump with the thread's rights, and would leave out what our keys keep from
    /// it.
    void drop_keys_for_core_dump(Tid tid, int signal);

    /// Does a syscall in progress have access to some of `range`?
    bool has_opened(Range range) const;

    /// Before `range` is protected: restarts each syscall that is using it, so that `on_entry` sees that
    /// syscall.
    void restart_syscalls_on(Range range);

    /// For a child that `creator` has just forked.
    ForkSnapshot take_fork_snapshot(Tid creator);

    /// Points every syscall in progress back to the program's own buffers. All threads must be stopped.
    void release();

private:
    struct Interposed {
        Pid pid;
        Tid tid;
        arch::Registers registers;  ///< At its entry.
        long number = -1;
        arch::Footprint::Kind kind = arch::Footprint::Kind::ordinary;
        std::optional<CopiedBuffers> copied;
        std::optional<OpenedBuffers> opened;
        bool followed = false;  ///< Its result has been taken into account.
        /// It has returned, but the kernel remembers the copies for `restart_syscall`.
        bool resumable = false;
    };

    bool forbids_protection(Tid tid, const trace::SystemCall& syscall, arch::Footprint::Kind kind);
    void give_up_for_foreign_syscall(Tid tid);
    void do_without_keys(Tid tid);
    bool try_copies(Interposed& syscall, const trace::SystemCall& made, const arch::Footprint& footprint);
    void run_with_pages_open(Interposed& syscall, trace::SystemCall made, const arch::Footprint& footprint);
    void track_syscall(Tid tid, const trace::SystemCall& syscall);
    void report_efault_as_gap(const trace::SystemCall& syscall);
    void fail_with_efault(const Interposed& syscall);
    void conclude(Interposed& syscall, std::optional<std::int64_t> result);
    void drop(Tid tid);

    ProtectedSpace& space_;
    ThreadAreas& areas_;
    std::map<Tid, Interposed> syscalls_;
    std::map<Tid, ForkSnapshot> fork_snapshots_;
};

}  // namespace trapline::capture
