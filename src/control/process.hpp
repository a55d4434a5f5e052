// The processes of a run, in one table that every client shares.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "arch/decoder.hpp"
#include "control/change.hpp"
#include "control/signal_hooks.hpp"
#include "debuginfo/modules/address_space.hpp"
#include "os/live_memory.hpp"

namespace trapline::control {

class Process;

struct Thread {
    std::string comm;
    bool selected = true;        ///< False for the siblings of the threads that `-t` names.
    Address thread_pointer = 0;  ///< Known only while the process is followed.
};

/// What one client keeps about one process. The data ends with the process's program.
class ProcessData {
public:
    virtual ~ProcessData() = default;

    /// The data that `child` starts with when thread `creator` has forked it; null for none.
    virtual std::shared_ptr<ProcessData> forked(Process& /*child*/, Tid /*creator*/) const { return nullptr; }
};

/// One program in one process: an exec ends it.
class Process {
public:
    /// Knows no modules before `update_modules`, and no threads before `list_threads`.
    Process(debuginfo::ModuleStore& store, Pid id);
    /// Has the modules of `parent`, and no data.
    Process(const Process& parent, Pid id);
    Process(const Process&) = delete;
    ~Process();

    /// The child that thread `creator` has forked, with the modules and the data that it inherits.
    std::unique_ptr<Process> fork(Tid creator, Pid child) const;

    /// Null unless data of that type is attached.
    template <typename Data>
    Data* data() const noexcept {
        for (const auto& [type, each] : data_)
            if (type == &type_key<Data>) return static_cast<Data*>(each.get());
        return nullptr;
    }

    /// Replaces any data of that type. Null only removes.
    template <typename Data>
    Data* attach(std::shared_ptr<Data> given) {
        std::erase_if(data_, [](const auto& each) { return each.first == &type_key<Data>; });
        if (given) data_.emplace_back(&type_key<Data>, std::move(given));
        return data<Data>();
    }

    /// The data of that type, which is made if there is none.
    template <typename Data>
    Data& state() {
        Data* found = data<Data>();
        return found != nullptr ? *found : *attach(std::make_shared<Data>());
    }

    void clear_data() noexcept { data_.clear(); }

    /// The process may have mapped or unmapped code, which `update_modules` will look for.
    void invalidate_modules() noexcept { modules_are_current_ = false; }
    void update_modules();

    /// Makes `threads` those that /proc lists. With `chosen`, only the threads among those are selected.
    void list_threads(std::span<const Tid> chosen = {});
    bool selects_any_thread() const;
    bool selects_every_thread() const;

    /// For a followed process.
    const auto& breakpoints() const noexcept { return changes_->breakpoints; }

    const Pid pid;
    debuginfo::AddressSpace space;
    arch::Decoder decoder;
    os::LiveMemory memory;
    std::map<Tid, Thread> threads;

    /// Does the controller keep this entry up to date from ptrace stops? If not, the events of a source do.
    bool followed = false;
    /// Is it a child of vfork, whose memory is still its parent's?
    bool borrows_memory = false;

private:
    friend class Controller;
    friend class Paused;

    /// Its address stands for the type.
    template <typename Data>
    static constexpr char type_key = 0;

    bool modules_are_current_ = false;
    /// After an exec: for how many more system calls we wait for the dynamic linker to load the libraries.
    unsigned startup_syscalls_ = 0;
    SignalHooks signal_hooks_;
    std::shared_ptr<ChangeLog> changes_;  ///< Shared by the followed processes that share memory.
    std::vector<std::pair<const char*, std::shared_ptr<ProcessData>>> data_;
};

class ProcessTable {
public:
    Process* find(Pid pid) const;
    /// Replaces any process that had this id.
    Process& add(std::unique_ptr<Process> process);
    void remove(Pid pid) { processes_.erase(pid); }

    /// Adds the new thread, and its process after a fork. Returns null if `parent` is not in the table.
    Process* on_birth(Pid pid, Tid tid, Pid parent, Tid creator);
    /// Removes the thread, and the process with the last thread whose end will be told.
    void on_end(Process& process, Tid tid);

    bool any_thread_is_selected() const;
    /// A list that stays valid while processes are added.
    std::vector<Process*> all() const;

private:
    std::map<Pid, std::unique_ptr<Process>> processes_;
};

}  // namespace trapline::control
