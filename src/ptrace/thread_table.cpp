#include "ptrace/thread_table.hpp"

#include <algorithm>
#include <utility>

namespace trapline::trace {

Thread* ThreadTable::find(Tid tid) const {
    const auto found = threads_.find(tid);
    return found == threads_.end() ? nullptr : found->second.get();
}

std::shared_ptr<Process> ThreadTable::find(Pid pid) const {
    const auto found = processes_.find(pid);
    return found == processes_.end() ? nullptr : found->second;
}

std::vector<Pid> ThreadTable::processes() const {
    std::vector<Pid> pids;
    pids.reserve(processes_.size());
    for (const auto& [pid, process] : processes_) pids.push_back(pid);
    return pids;
}

std::vector<Tid> ThreadTable::threads(Pid pid) const {
    std::vector<Tid> tids;
    if (const auto process = find(pid))
        for (const Thread* thread : process->space->threads)
            if (thread->process == process) tids.push_back(thread->tid());
    return tids;
}

std::vector<Pid> ThreadTable::sharers(Pid pid) const {
    std::vector<Pid> pids;
    if (const auto process = find(pid))
        for (const Thread* thread : process->space->threads)
            if (std::ranges::find(pids, thread->process->pid) == pids.end())
                pids.push_back(thread->process->pid);
    return pids;
}

Thread& ThreadTable::add(Tid tid, const std::shared_ptr<Process>& process) {
    auto& thread = threads_[tid] = std::make_unique<Thread>(Thread{Tracee(tid), process});
    processes_[process->pid] = process;
    process->space->threads.push_back(thread.get());
    return *thread;
}

void ThreadTable::remove(Thread& thread) {
    thread.state = Thread::State::gone;
    auto& siblings = thread.space().threads;
    std::erase(siblings, &thread);
    thread.slots = {};
    if (siblings.empty()) thread.space().events.sites.clear();
    if (std::ranges::find(siblings, thread.process, &Thread::process) == siblings.end()) {
        thread.process->death_guard.reset();
        processes_.erase(thread.process->pid);
    }
    removed_.push_back(std::move(threads_.extract(thread.tid()).mapped()));
}

void ThreadTable::free_removed() {
    if (removed_.empty()) return;
    std::erase_if(stopped_, [](const Thread* thread) { return thread->state == Thread::State::gone; });
    removed_.clear();
}

void ThreadTable::mark_stopped(Thread& thread, Thread::Place place) {
    if (!thread.is_stopped()) stopped_.push_back(&thread);
    thread.state = Thread::State::stopped;
    thread.place = place;
    thread.unstoppable = false;
}

std::vector<Thread*> ThreadTable::take_stopped() {
    std::vector<Thread*> taken = std::exchange(stopped_, {});
    for (Thread* thread : taken)
        if (thread->is_stopped() && thread->parked) stopped_.push_back(thread);
    return taken;
}

}  // namespace trapline::trace
