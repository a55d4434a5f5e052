// The watched processes, as the events so far describe them.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "arch/decoder.hpp"
#include "debuginfo/address_space.hpp"
#include "engines/live_memory.hpp"
#include "watch/names.hpp"
#include "watch/plan.hpp"

namespace trapline::watch {

struct Thread {
    std::string comm;
    bool watched = true;         ///< False for the siblings of those that `-t` names.
    Address thread_pointer = 0;  ///< Known only under supervision.
};

/// One program in one process: an exec ends it.
struct Process {
    Process(debuginfo::ModuleStore& store, Pid id);
    /// The child that `creator` has forked, with its parent's modules, cells and values.
    Process(const Process& parent, Tid creator, Pid id);

    /// Reads the cells in the registers whose values are not known; the process should not be running.
    void read_unknown_values();
    /// For when writes may have gone by unseen.
    void forget_values();
    bool watches_any_thread() const;
    bool watches_every_thread() const;

    Pid pid;
    debuginfo::AddressSpace space;
    arch::Decoder decoder;
    engines::LiveMemory memory;
    std::map<Tid, Thread> threads;
    Names names;
    Plan plan;
    /// Does the supervisor cover each of its threads and hear of their ends? If not, the kernel passes the
    /// slots on, and the engine tells.
    bool supervised = false;
};

class Processes {
public:
    Process* find(Pid pid) const;
    /// In place of any that had this id.
    Process& add(std::unique_ptr<Process> process);
    void remove(Pid pid) { processes_.erase(pid); }

    /// Returns the new thread's process; null if its creator's is not watched.
    Process* on_birth(Pid pid, Tid tid, Pid parent, Tid creator);
    /// Removes the process with its last watched thread.
    void on_end(Process& process, Tid tid);

    bool empty() const noexcept { return processes_.empty(); }
    /// A list that stays valid while processes are added.
    std::vector<Process*> all() const;

private:
    std::map<Pid, std::unique_ptr<Process>> processes_;
};

}  // namespace trapline::watch
