#include "patch/thread_logs.hpp"

#include <algorithm>
#include <set>

#include "arch/trampoline.hpp"

namespace trapline::patch {

void ThreadLogs::remove_thread(Tid thread) {
    // A later thread may have the same pointer.
    if (arch::ThreadLog* log = find(thread)) log->open = {};
    pointers_.erase(thread);
    logs_.erase(thread);
}

/// A child of vfork has its parent's thread pointer. So has, for a moment, a new thread that has been given
/// the stack of one whose end we have yet to hear of.
void ThreadLogs::review(bool has_sharers) {
    std::set<Address> distinct;
    for (const auto& [thread, pointer] : pointers_) distinct.insert(pointer);
    publish(control_.has_threads, pointers_.size() > 1 || has_sharers);
    publish(control_.is_off, has_sharers || distinct.size() != pointers_.size() || distinct.contains(0));
}

arch::ThreadLog* ThreadLogs::find(Tid thread) const {
    const auto found = logs_.find(thread);
    return found != logs_.end() ? found->second : nullptr;
}

arch::ThreadLog* ThreadLogs::provide(Tid thread, Memory& memory) {
    if (arch::ThreadLog* log = find(thread)) return log;
    const auto known = pointers_.find(thread);
    if (known == pointers_.end() || memory.try_read<Address>(known->second) != known->second) return nullptr;
    const Address pointer = known->second;
    auto& table = control_.logs;
    std::size_t slot = arch::PatchControl::first_slot(pointer);
    while (slots_.contains(slot) && slots_.at(slot) != pointer) slot = (slot + 1) % table.size();
    const bool is_full = !slots_.contains(slot) && 4 * slots_.size() >= 3 * table.size();
    if (is_full || std::ranges::any_of(logs_, [&](const auto& each) { return each.second == &table[slot]; }))
        return nullptr;
    slots_[slot] = pointer;
    logs_[thread] = &table[slot];
    stamp();
    publish(table[slot].thread_pointer, pointer);
    return &table[slot];
}

void ThreadLogs::stamp() {
    const std::uint64_t ticks = logs_.size() == 1 ? arch::read_ticks() : 0;
    for (const auto& [thread, log] : logs_)
        if (log->recent_ticks != ticks) publish(log->recent_ticks, ticks);
}

}  // namespace trapline::patch
