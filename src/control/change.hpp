// Changes to a traced program's memory, which undo themselves.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "ptrace/event_sites.hpp"
#include "trapline/types.hpp"

namespace trapline::control {

class Controller;
class Process;

/// Takes the id of a traced process that uses the changed memory.
using Undo = std::function<void(Pid)>;

/// The changes that stand in one address space. Nothing is undone once no process uses that memory.
class ChangeLog {
public:
    using Id = std::uint64_t;

    void add_user(Pid pid) { users_.insert(pid); }
    void remove_user(Pid pid) noexcept { users_.erase(pid); }

    Id add(Undo undo);
    /// Does nothing if that change has been undone.
    void undo(Id id) noexcept;
    /// The latest first.
    void undo_all() noexcept;

    /// Our breakpoints, with what each of their owners has asked for.
    std::map<Address, std::vector<trace::BreakpointOptions>> breakpoints;
    /// Those among them that are breakpoint instructions, since `trace::EventBreakpoints` had no way.
    std::set<Address> instructions;
    /// The places where a trampoline with these hooks stands in for any breakpoint.
    std::map<Address, std::vector<arch::Hook>> lifted;

private:
    std::set<Pid> users_;
    std::map<Id, Undo> standing_;
    Id latest_ = 0;
};

/// Owns a breakpoint, a protection or a mapping in the target. The change is undone when this is destroyed
/// or when the controller leaves the process, whichever comes first.
class Change {
public:
    Change() = default;
    Change(Change&&) noexcept = default;
    Change& operator=(Change&& other) noexcept;
    ~Change();

private:
    friend class Paused;
    Change(std::shared_ptr<ChangeLog> log, ChangeLog::Id id) noexcept : log_(std::move(log)), id_(id) {}

    std::shared_ptr<ChangeLog> log_;
    ChangeLog::Id id_ = 0;
};

/// Proof that no thread of a followed process is running, and that its accesses so far have been resolved.
/// It is valid until the controller next resumes threads, so it cannot be copied or kept.
class Paused {
public:
    Paused(const Paused&) = delete;

    Process& process() const noexcept { return process_; }
    /// Did a thread have to be stopped for this?
    bool was_running() const noexcept { return was_running_; }

    /// For a change that the caller is about to make.
    [[nodiscard]] Change record(Undo undo) const;

    /// Calls `Observer::before_protection`.
    void announce_protection() const;
    /// One that is lifted does not count.
    bool has_breakpoint_in(Range code) const;

    /// Threads stop at `address` for as long as any such `Change` lives. Sets `failed` if no code is there.
    ///
    /// The stop has the registers from before the instruction, but the thread may be past it: see
    /// `arch::UprobeFit`.
    [[nodiscard]] Change add_breakpoint(Address address, bool* failed = nullptr,
                                        const trace::BreakpointOptions& options = {}) const;

    /// Takes the breakpoint out of the process, though it keeps its owners, until `restore_breakpoint`.
    /// Meanwhile it can get more owners with one of those hooks, and the caller must bring about their stops.
    void lift_breakpoint(Address address, std::vector<arch::Hook> hooks) const;
    void restore_breakpoint(Address address) const;

    /// Leaves `count` debug registers of each thread free of breakpoints. Returns false if that has cost a
    /// breakpoint.
    bool reserve_slots(std::size_t count) const;

private:
    friend class Controller;
    friend class LooseBreakpoints;
    Paused(Controller& controller, Process& process, bool was_running) noexcept
        : controller_(controller), process_(process), was_running_(was_running) {}

    ChangeLog& log() const noexcept;
    bool set_breakpoint(Address address, const trace::BreakpointOptions& options, bool is_first) const;
    bool insert_instructions(const std::vector<Address>& addresses) const;

    Controller& controller_;
    Process& process_;
    bool was_running_;
};

}  // namespace trapline::control
