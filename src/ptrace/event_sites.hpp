// The tracer's record of the breakpoints that perf events make in one address space.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "arch/hook.hpp"
#include "ptrace/breakpoints.hpp"
#include "ptrace/probe.hpp"

namespace trapline::trace {

/// What one owner asks of a breakpoint. All of it is for speed: the owner may get other stops there too.
struct BreakpointOptions {
    Tid thread;                       ///< The only one that need stop; `Tid()` for all.
    bool recurs = false;              ///< It will be wanted again, as a return address is.
    arch::Precondition precondition;  ///< Arrivals that fail it need not stop.
    std::optional<arch::Hook> hook;   ///< For `--patch`. With it, an arrival may be told of twice.

    bool operator==(const BreakpointOptions&) const = default;
};

struct EventSite {
    /// How many owners there are, by `BreakpointOptions::thread`. Only a uprobe that `recurs` can have none.
    std::map<Tid, unsigned> owners;
    bool recurs = false;
    arch::Precondition precondition;  ///< That of the first owner.
    unsigned other_owners = 0;        ///< Those that have another.
    std::shared_ptr<Probe> probe;     ///< For a uprobe, or for the precondition.
    Tid anchor;  ///< See `Probe::place_uprobe`. `Tid()` if the site is in debug registers.

    bool has_uprobe() const noexcept { return anchor != Tid(); }
    bool stops(Tid thread) const { return owners.contains(Tid()) || owners.contains(thread); }

    void update_probe() const {
        if (probe)
            owners.empty() ? probe->turn_off()
                           : probe->turn_on(other_owners == 0 ? precondition : arch::Precondition());
    }
};

struct EventSites {
    std::map<Address, EventSite> sites;
    std::size_t reserved_slots = 0;        ///< So many debug registers of each thread are for others.
    std::map<Address, unsigned> arrivals;  ///< How many there have been at each site in the registers.
    std::set<Address> refused;             ///< The kernel would put no uprobe there.
    /// What each uprobe has replaced. The kernel takes a while to put that back, and a fork copies uprobes.
    std::map<Address, Breakpoints::Instruction> replaced;

    EventSites forked() const { return {.reserved_slots = reserved_slots, .replaced = replaced}; }

    bool has_uprobe_at(Address address) const {
        const auto site = sites.find(address);
        return site != sites.end() && site->second.has_uprobe();
    }
    bool uprobe_stops(Tid thread, Address address) const {
        return has_uprobe_at(address) && sites.at(address).stops(thread);
    }
};

}  // namespace trapline::trace
