#include "control/process.hpp"

#include <algorithm>

#include "os/proc.hpp"

namespace trapline::control {

Process::Process(debuginfo::ModuleStore& store, Pid id)
    : pid(id), space(store, id), decoder(space), memory(id) {}

Process::Process(const Process& parent, Pid id)
    : pid(id),
      space(parent.space, id),
      decoder(space),
      memory(id),
      modules_are_current_(parent.modules_are_current_),
      signal_hooks_(parent.signal_hooks_) {}

Process::~Process() {
    // Before the data goes: its changes must not be undone in a new program that has this id.
    if (changes_) changes_->remove_user(pid);
}

std::unique_ptr<Process> Process::fork(Tid creator, Pid child) const {
    auto copy = std::make_unique<Process>(*this, child);
    for (const auto& [type, each] : data_)
        if (auto inherited = each->forked(*copy, creator))
            copy->data_.emplace_back(type, std::move(inherited));
    return copy;
}

void Process::update_modules() {
    if (!std::exchange(modules_are_current_, true)) space.refresh();
}

void Process::list_threads(std::span<const Tid> chosen) {
    threads.clear();
    for (const Tid tid : os::threads_of(pid))
        if (os::is_alive(tid))
            threads[tid] = {os::comm_of(tid), chosen.empty() || std::ranges::count(chosen, tid) != 0};
}

bool Process::selects_any_thread() const {
    return std::ranges::any_of(threads, [](const auto& entry) { return entry.second.selected; });
}

bool Process::selects_every_thread() const {
    return std::ranges::all_of(threads, [](const auto& entry) { return entry.second.selected; });
}

Process* ProcessTable::find(Pid pid) const {
    const auto found = processes_.find(pid);
    return found == processes_.end() ? nullptr : found->second.get();
}

Process& ProcessTable::add(std::unique_ptr<Process> process) {
    const Pid pid = process->pid;
    return *(processes_[pid] = std::move(process));
}

Process* ProcessTable::on_birth(Pid pid, Tid tid, Pid parent_pid, Tid creator) {
    Process* parent = find(parent_pid);
    if (parent == nullptr) return nullptr;
    const auto elder = parent->threads.find(creator);
    const Thread thread = elder != parent->threads.end() ? elder->second : Thread{};
    Process* process = find(pid);
    // Both the tracer and a source may tell of one birth.
    if (process == nullptr) process = &add(parent->fork(creator, pid));
    process->threads.try_emplace(tid, thread);
    return process;
}

void ProcessTable::on_end(Process& process, Tid tid) {
    process.threads.erase(tid);
    if (process.followed ? process.threads.empty() : !process.selects_any_thread()) remove(process.pid);
}

bool ProcessTable::any_thread_is_selected() const {
    return std::ranges::any_of(processes_,
                               [](const auto& entry) { return entry.second->selects_any_thread(); });
}

std::vector<Process*> ProcessTable::all() const {
    std::vector<Process*> list;
    list.reserve(processes_.size());
    for (const auto& [pid, process] : processes_) list.push_back(process.get());
    return list;
}

}  // namespace trapline::control
