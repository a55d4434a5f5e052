// Seeing the program's system calls past the protection.
#pragma once

#include "engines/pages/buffers.hpp"
#include "engines/pages/threads.hpp"

namespace trapline::engines {

class CallEscort {
public:
    /// What a forked child has got a copy of.
    struct Legacy {
        PagePlan::Layout layout;
        Annex annex;
    };

    CallEscort(GuardedSpace& space, ThreadAreas& areas) : space_(space), areas_(areas) {}

    /// The same entry may be reported again, once more is covered.
    void on_entry(const trace::Stop& stop);
    void on_exit(const trace::Stop& stop);
    /// The thread has ended, or left for another program.
    void on_end(Tid tid);
    /// The same for every thread of a process.
    void on_end(Pid pid);

    /// Takes every execution, for the sake of the calls that sleep with access to guarded pages.
    void discount(const Execution& execution);

    /// Does without keys from now on if this stopped thread has set its own rights to them.
    void check_rights(Tid tid);

    /// Before `range` is protected: has each call that is using it start over, to be escorted.
    void clear_way(Range range);

    /// For a child that `creator` has just forked.
    Legacy take_legacy(Tid creator);

    /// Leaves no thread depending on us. They must all be stopped.
    void release();

private:
    struct Escorted {
        Execution execution;
        long number = -1;
        arch::Footprint::Kind kind = arch::Footprint::Kind::ordinary;
        std::optional<CopiedBuffers> copied;
        std::optional<OpenedBuffers> opened;
        bool followed = false;  ///< Its result has been taken into account.
        /// It has returned, but the kernel remembers the copies for `restart_syscall`.
        bool resumable = false;
    };

    bool forbids_guard(Tid tid, const trace::SystemCall& call, arch::Footprint::Kind kind);
    void do_without_keys(Tid tid);
    bool try_copies(Escorted& call, const trace::SystemCall& made, const arch::Footprint& footprint);
    void run_with_pages_open(Escorted& call, trace::SystemCall made, const arch::Footprint& footprint);
    void follow(Tid tid, const trace::SystemCall& call);
    void own_up_to_fault(const trace::SystemCall& call);
    void conclude(Escorted& call, std::optional<std::int64_t> result);
    void drop(Tid tid);

    GuardedSpace& space_;
    ThreadAreas& areas_;
    std::map<Tid, Escorted> calls_;
    std::map<Tid, Legacy> legacies_;
};

}  // namespace trapline::engines
