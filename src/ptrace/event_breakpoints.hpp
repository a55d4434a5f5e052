// Breakpoints that the kernel removes when we die, and that force no signal.
//
// Such a breakpoint is an `execute` slot among each thread's `StopEvents`, while registers are free.
// Otherwise it is a uprobe, if BPF is allowed and the instruction fits (`arch::uprobe_fit`). Neither needs a
// single step. What can be neither is displaced: the caller then puts a breakpoint instruction there.
#pragma once

#include <memory>
#include <vector>

#include "arch/uprobes.hpp"
#include "ptrace/stop_queue.hpp"
#include "ptrace/thread_table.hpp"

namespace trapline::trace {

class EventBreakpoints {
public:
    /// The addresses that have lost their breakpoints, with all their owners.
    using Displaced = std::vector<Address>;

    EventBreakpoints(ThreadTable& table, StopQueue& stops) noexcept : table_(table), stops_(stops) {}

    /// Allows uprobes and preconditions. `loads_trap` says that a load could be a hit.
    void use_probes(std::shared_ptr<Probes> probes, bool loads_trap) noexcept;

    /// For a held process. This may displace another breakpoint, or the new one.
    Displaced add(Pid pid, Address address, const BreakpointOptions& options);
    /// Removes one owner, who gave those `options`.
    void remove(Pid pid, Address address, const BreakpointOptions& options);
    /// For a stopped process: removes it with all its owners, and leaves the code as it was at once.
    void withdraw(Pid pid, Address address);
    /// Closes the uprobes that were kept for later, and frees the debug registers that are not in use.
    void release_unused(Pid pid);

    /// Counts an arrival. Returns true, once, when a uprobe would repay what it costs to place and to close.
    bool has_become_hot(Pid pid, Address address);
    /// For a held process. A stop at a uprobe takes a third to two thirds of the time of one at a debug
    /// register.
    void prefer_uprobe(Pid pid, Address address);

    std::size_t reserved_slots(Pid pid) const;
    /// Leaves `count` debug registers of each thread to others. If it has breakpoints, the process must be
    /// held.
    Displaced reserve_slots(Pid pid, std::size_t count);

    // For the tracer's other parts

    void on_birth(Thread& thread);
    /// At PTRACE_EVENT_EXIT, before the thread goes on.
    void on_exit(Thread& thread);

    /// At a signal-delivery-stop or PTRACE_EVENT_STOP: reports the thread's arrival at a uprobe, if it has
    /// made one.
    void report_uprobe(Thread& thread);
    /// Takes the slots that only breakpoints want out of `fired`. Returns whether the thread has just trapped
    /// at its ip.
    static bool take_code_slots(Thread& thread, const arch::Registers& registers,
                                std::vector<arch::Slot>& fired);
    /// Reports an arrival, unless its breakpoint has been removed meanwhile.
    void report(Thread& thread, const arch::Registers& registers);

private:
    Space* space_of(Pid pid) const;
    void report_lost(Thread& thread, std::uint64_t count);

    Displaced fit_into_registers(Pid pid, Space& space, Tid only, Address newest);
    arch::UprobeFit uprobe_fit(const Space& space, Address address) const;
    bool try_uprobe(Pid pid, Space& space, Address address);

    ThreadTable& table_;
    StopQueue& stops_;
    std::shared_ptr<Probes> probes_;
    bool loads_trap_ = false;
};

}  // namespace trapline::trace
