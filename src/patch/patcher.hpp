// `--patch`: which instructions are patched and when, and keeping the program from noticing.
#pragma once

#include <memory>
#include <optional>

#include "patch/patches.hpp"
#include "resolve/trap_memory.hpp"
#include "run/run_log.hpp"

namespace trapline::patch {

/// It learns from the traps, stops and faults of the followed processes. Whenever something happens that the
/// patches of a process were not made for, it undoes them all, and they are made again in the same way.
///
/// It must subscribe before whatever reads the memory of a forked child, owns a hook, or protects pages.
class Patcher final : control::Observer {
public:
    Patcher(Context context, run::RunLog& log);
    ~Patcher() override;

    // Writes to watched memory (hot_writers.cpp)

    /// Before any event of that time is handled: makes hits of the writes that have been logged until then.
    void deliver(std::uint64_t time_ns);
    /// Logs the writes of the threads that the scheduler has put aside between a write and its entry.
    void finish_writes();
    /// Counts a trap of a debug register. Returns it as it would have been without a trampoline, until the
    /// next call; null if it would not have been.
    const capture::Event* on_trap(control::Process& process, const capture::Event& event);

    // Faults on protected pages (hot_neighbours.cpp)

    /// Likewise for an access that page protection has captured.
    const capture::Event* on_touch(control::Process& process, const capture::Event& event);

    /// After each wait and its stop. Stops the program if any instruction is due to be patched.
    void patch_hot_code();
    /// When no stop is waiting: brings the patches up to date, or undoes them.
    void before_resuming();
    /// A few times a second.
    void survey();
    /// Undoes everything, for good.
    void end();
    /// After the last event.
    void report();

private:
    struct State;

    /// One reason to patch one instruction.
    struct Job {
        Address site = 0;
        arch::Trampoline::Kind kind = arch::Trampoline::Kind::write;
        Address operand = 0;  ///< Of a write.

        auto operator<=>(const Job&) const = default;
    };
    /// Does the job, while every thread is stopped. Throws `Obstacle`.
    using Candidate = std::function<void(const control::Paused&, Remote&, Patches&)>;

    void translate(trace::Stop& stop) override;
    void on_stop(const trace::Stop& stop) override;
    void after_stop(const trace::Stop& stop) override;
    void on_hold(Pid pid) override;
    void before_breakpoint(const control::Paused& paused, Address address,
                           const trace::BreakpointOptions& options) override;
    void before_protection(control::Process& process) override;

    bool may_patch(control::Process& process) const;
    std::uint64_t threshold(const State& state) const;
    /// Has it been neither proposed nor refused?
    static bool is_new(const State& state, const Job& job);
    void propose(control::Process& process, const Job& job, Candidate candidate);
    void refuse(control::Process& process, const Job& job, const Obstacle& obstacle);
    void patch(control::Process& process);
    /// Nothing, with a notice, if the process must not be patched.
    std::optional<Remote> remote_for(control::Process& process);
    void carry_out(const control::Paused& paused, Remote& remote, const Job& job, const Candidate& candidate);
    void begin_patches(const control::Paused& paused);
    void add_guards(const control::Paused& paused);

    void undo(control::Process& process);
    void undo_for_sharers(Pid pid);
    void note_damage(const Patches& patches);
    void tell_what_is_left(Pid pid, const std::optional<std::string>& left);
    void on_signal(control::Process& process, const trace::Stop& stop);
    void on_guard(control::Process& process, const trace::Stop& stop);
    void before_lending(Pid lender);
    void clean_child(const State& parent, Pid child);

    void examine_writer(control::Process& process, const capture::Event& event, bool is_from_trampoline);
    void examine_neighbour(control::Process& process, const capture::Event& event, Address site);
    std::vector<Range> current_neighbours(control::Process& process);

    // Breakpoints (hot_breakpoints.cpp)

    void examine_arrival(control::Process& process, Tid thread, const arch::Registers& registers);
    void examine_call(control::Process& process, const arch::Registers& registers);
    void propose_hooks(control::Process& process, Address site, std::vector<arch::Hook> hooks);
    void patch_return_address(const control::Paused& paused, Address site, const arch::Hook& hook);
    void propose_filtered_breakpoints(control::Process& process);
    void deliver_calls(control::Process& process);
    void settle_calls(control::Process& process);

    Context context_;
    run::RunLog& log_;
    std::vector<std::pair<Pid, std::shared_ptr<Patches>>> with_logs_;
    capture::Event translated_;
    resolve::TrapMemory trap_memory_;
    arch::Effect effect_;
    debuginfo::RawStack walk_;
    bool has_candidates_ = false;
    bool has_surveyed_ = false;
    bool has_ended_ = false;
    std::map<arch::Trampoline::Kind, std::set<Address>> patched_sites_;
    std::uint64_t logged_writes_ = 0;
    std::uint64_t logged_calls_ = 0;
    std::uint64_t traps_ = 0;
    control::Controller::Subscription subscription_ = context_.controller.subscribe(*this);
};

}  // namespace trapline::patch
