// What a BPF program can do for a breakpoint. capture/bpf/probes.cpp implements it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "arch/precondition.hpp"
#include "arch/registers.hpp"
#include "os/perf_event.hpp"

namespace trapline::trace {

/// The program's record of one address in one process. It starts turned off.
class Probe {
public:
    virtual ~Probe() = default;

    /// From now on, an arrival stops its thread unless `precondition` fails.
    virtual void turn_on(const arch::Precondition& precondition) noexcept = 0;
    virtual void turn_off() noexcept = 0;

    /// Puts a uprobe at the address, in place of any earlier one. It serves the whole process for as long as
    /// `anchor` lives, and sends a thread SIGSTOP with SI_KERNEL. Returns false if the kernel refuses, or the
    /// code there is not that of a file.
    virtual bool place_uprobe(Tid anchor) = 0;

    /// Has the event of a debug register signal only the arrivals that pass, for as long as the result is
    /// open. The result is false if the kernel refuses.
    virtual os::Descriptor filter(const os::PerfEvent& event) noexcept = 0;
};

class Probes {
public:
    virtual ~Probes() = default;

    /// Null if the program cannot be loaded, or has no room.
    virtual std::unique_ptr<Probe> open(Pid pid, Address address) = 0;

    /// The registers with which the thread has last come to a uprobe, unless they have been taken. They lack
    /// the thread pointer.
    virtual std::optional<arch::Registers> take_arrival(Tid thread) = 0;

    /// How many arrivals at uprobes have failed to stop their thread since the last call.
    virtual std::uint64_t take_lost() noexcept = 0;
};

}  // namespace trapline::trace
