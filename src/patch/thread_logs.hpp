// The table in which a trampoline finds the log of its thread, by the thread pointer.
#pragma once

#include <map>

#include "patch/shared_memory.hpp"
#include "trapline/memory.hpp"

namespace trapline::patch {

class ThreadLogs {
public:
    explicit ThreadLogs(arch::PatchControl& control) noexcept : control_(control) {}

    /// Call `review` after these two.
    void add_thread(Tid thread, Address thread_pointer) { pointers_[thread] = thread_pointer; }
    void remove_thread(Tid thread);
    /// Keeps all threads from their logs for as long as trampolines cannot tell the threads apart.
    /// `has_sharers` says that another process uses the memory.
    void review(bool has_sharers);

    /// Null unless `provide` has given it one.
    arch::ThreadLog* find(Tid thread) const;
    /// Null if the table is full, or if the thread pointer is not as the ABI has it.
    arch::ThreadLog* provide(Tid thread, Memory& memory);
    const std::map<Tid, arch::ThreadLog*>& all() const noexcept { return logs_; }

    /// Brings `recent_ticks` up to date.
    void stamp();

private:
    arch::PatchControl& control_;
    std::map<Tid, Address> pointers_;
    std::map<Tid, arch::ThreadLog*> logs_;
    std::map<std::size_t, Address> slots_;  ///< Of the table. None is ever freed.
};

}  // namespace trapline::patch
