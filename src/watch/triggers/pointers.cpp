#include "watch/triggers/pointers.hpp"

namespace trapline::watch {
namespace {

using ReadTraps = WatchSet::ReadTraps;

/// Each trap that finds no change costs the program a stop. After so many, a pointer that one thread uses
/// traps on writes alone; and after the second number, one that threads share.
constexpr std::uint64_t most_idle_traps = 1'000;
constexpr std::uint64_t most_idle_traps_if_shared = 20'000;

struct PointersState final : control::ProcessData {
    std::uint64_t idle_traps = 0;
    /// The instances to check though no write to their pointers has trapped.
    std::set<Instance::Id> suspected;

    std::shared_ptr<ProcessData> forked(control::Process& /*child*/, Tid /*creator*/) const override {
        return std::make_shared<PointersState>(*this);
    }
};

/// Is it certain that the instruction which made this slot of `stop` trap has not changed the memory?
bool has_only_read(control::Process& process, const trace::Stop& stop, std::size_t slot) {
    if (!reads(stop.fired[slot].access)) return false;
    if (slot < stop.words.size()) return stop.words[slot].front() == stop.words[slot].back();
    arch::Effect effect;
    return process.decoder.explain(stop.registers, stop.fired[slot], process.memory, {}, effect) &&
           !writes(effect.access);
}

}  // namespace

control::Needs Pointers::needs(control::Process& process) {
    WatchSet& watches = WatchSet::of(process);
    const auto moves = [](const auto& spec) { return spec && !is_fixed(*spec); };
    control::Needs needs{.lifecycle = std::ranges::any_of(watches.names().specs, moves)};
    for (const auto& [id, instance] : watches.instances()) {
        const auto thread = process.threads.find(instance.thread);
        needs.slots |= !instance.pointers.empty() || instance.spec.needs().pointers;
        // A system call tells when a program's first thread has got its thread pointer.
        needs.syscalls |= instance.spec.needs().thread_pointer && thread != process.threads.end() &&
                          thread->second.thread_pointer == 0;
    }
    return needs;
}

void Pointers::on_start(const control::Paused& paused) {
    for (auto& [tid, thread] : paused.process().threads)
        thread.thread_pointer =
            controller_.tracer().registers(tid).value_or(arch::Registers{}).thread_pointer;
}

void Pointers::on_names(const control::Paused& paused) {
    choose_what_traps(paused.process());
}

void Pointers::after_stop(control::Process& process, const trace::Stop& stop) {
    if (stop.kind == trace::Stop::Kind::born) choose_what_traps(process);
    if (stop.kind == trace::Stop::Kind::syscall_exit) on_syscall_exit(process, stop);
    if (stop.kind == trace::Stop::Kind::exiting || stop.kind == trace::Stop::Kind::crash) sweep(process);
}

void Pointers::sweep(control::Process& process) {
    const WatchSet& watches = WatchSet::of(process);
    for (const auto& [id, instance] : watches.instances())
        if (!instance.pointers.empty() && watches.has_moved(id))
            process.state<PointersState>().suspected.insert(id);
}

void Pointers::on_trap(control::Process& process, const trace::Stop& stop) {
    WatchSet& watches = WatchSet::of(process);
    if (stop.lost != 0) {
        log_.gap("stop-lost", "a thread did not stop at a debug register's trap");
        watches.mark_all_pointers();
    }
    for (std::size_t slot = 0; slot < stop.fired.size(); ++slot) {
        std::set<Instance::Id> reached = watches.reached_through(stop.fired[slot].range, stop.tid);
        if (!reached.empty() && has_only_read(process, stop, slot))
            process.state<PointersState>().suspected.merge(reached);
        else
            for (const Instance::Id id : reached) watches.mark(id);
    }
}

/// While the process stops at every system call for other reasons, what one of them changes is followed at
/// once.
void Pointers::on_syscall_exit(control::Process& process, const trace::Stop& stop) {
    if (!controller_.tracer().stops_at_syscalls(process.pid)) return;
    WatchSet& watches = WatchSet::of(process);
    const bool sets_thread_pointer =
        arch::tells_of_thread_pointer(stop.syscall.number, stop.syscall.arguments);
    if (!sets_thread_pointer && !watches.watches_pointers()) return;
    for (const auto& [id, instance] : watches.instances())
        if ((instance.thread == Tid() || instance.thread == stop.tid) && watches.has_moved(id))
            watches.mark(id);
}

/// A write traps once it is done, so another thread could use the new pointer before the watch has moved. A
/// pointer that also traps on reads stops that thread, as it does one that uses what a system call has
/// written.
void Pointers::choose_what_traps(control::Process& process) {
    WatchSet& watches = WatchSet::of(process);
    const std::uint64_t idle_traps = process.state<PointersState>().idle_traps;
    ReadTraps wanted = ReadTraps::all;
    if (idle_traps >= most_idle_traps)
        wanted = process.threads.size() > 1 && idle_traps < most_idle_traps_if_shared ? ReadTraps::shared
                                                                                      : ReadTraps::none;
    if (wanted == watches.read_traps()) return;
    if (watches.watches_pointers()) controller_.pause(process);
    watches.set_read_traps(wanted);
}

void Pointers::relocate_moved(control::Process& process) {
    WatchSet& watches = WatchSet::of(process);
    auto& state = process.state<PointersState>();
    std::set<Instance::Id> marked = watches.take_marked();
    std::set<Instance::Id> suspected = std::exchange(state.suspected, {});
    if (marked.empty() && suspected.empty()) return;
    const auto has_moved = [&](Instance::Id id) { return watches.has_moved(id); };
    if (std::ranges::none_of(marked, has_moved) && std::ranges::none_of(suspected, has_moved)) {
        for (const Instance::Id id : marked) watches.note_pointers(id);
        ++state.idle_traps;
        if (!process.borrows_memory) choose_what_traps(process);
        return;
    }
    if (process.borrows_memory) {
        log_.gap("pointer-followed-late",
                 "a child of vfork changed a pointer, which was followed only after its exec");
        return;
    }
    if (controller_.pause(process).was_running() && state.idle_traps >= most_idle_traps_if_shared)
        log_.gap("pointer-followed-late",
                 "a pointer that is read very often changed while other threads ran on");
    // The pause has brought in the trap of any write that was on its way.
    marked.merge(watches.take_marked());
    suspected.merge(std::exchange(state.suspected, {}));
    std::erase_if(suspected, [&](Instance::Id id) { return marked.contains(id) || !has_moved(id); });
    // An element of a map also moves while its links change, and the words that are followed change last.
    if (std::ranges::any_of(suspected, [&](Instance::Id id) { return watches.has_unnoted_write(id); }))
        log_.gap("pointer-followed-late",
                 "a system call or another process changed a pointer, and the watch moved only later");
    marked.merge(suspected);
    for (const Instance::Id id : marked) watches.relocate(id);
}

}  // namespace trapline::watch
