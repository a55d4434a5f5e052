// Where the events of the sources go: accesses to the hit builder, and the rest to the process table.
#pragma once

#include <memory>

#include "capture/engine.hpp"
#include "control/controller.hpp"
#include "patch/patcher.hpp"
#include "resolve/hit_builder.hpp"
#include "resolve/unseen.hpp"
#include "watch/watch_set.hpp"
#include "watch/whole_machine.hpp"

namespace trapline::watch {

/// The data of a process that is not followed: the kernel passes its debug registers on to new threads and
/// children, and the engine tells of those.
struct InheritedSlots final : control::ProcessData {
    std::vector<Tid> roots;      ///< The threads that were given the registers, here or in an ancestor.
    std::uint64_t since_ns = 0;  ///< When the last of those had them.

    std::shared_ptr<ProcessData> forked(control::Process& /*child*/, Tid /*creator*/) const override {
        return std::make_shared<InheritedSlots>(*this);
    }
};

class EventReader final : public capture::EventSink, control::Observer {
public:
    /// Opens that engine, with itself as the sink. Throws `Error` if the engine cannot work here.
    EventReader(Engine kind, control::Controller& controller, stacks::StackService& stacks,
                Reporter& reporter, run::RunLog& log);

    capture::Engine& engine() noexcept { return *engine_; }
    /// Returns the engine that it had, which must have delivered all its events.
    std::unique_ptr<capture::Engine> exchange_engine(std::unique_ptr<capture::Engine> next) noexcept {
        return std::exchange(engine_, std::move(next));
    }
    resolve::HitBuilder& hits() noexcept { return hits_; }
    /// Null without `--patch`.
    patch::Patcher* patcher() noexcept { return patcher_.get(); }
    /// Reads the values of the ranges that a stopped process has been given.
    void read_new_values(control::Process& process);
    /// Finds out which of the process's ranges lie in memory that other processes can have too.
    void find_shared_memory(control::Process& process);
    /// For when writes may have gone by unseen, in a process that may be running.
    void read_values_again(control::Process& process);
    void read_all_values_again();

    /// A process that turns up unannounced gets the watches that `process` has now.
    void set_template(const control::Process& process) { template_ = process.fork(Tid(), process.pid); }
    control::Process* template_process() const noexcept { return template_.get(); }
    /// Keeps track of every process from now on.
    void track_all_processes();

    /// Takes the engine's events that are ready, for as long as the host keeps up.
    void drain();
    /// Takes all that has happened so far.
    void catch_up();
    /// The same, but gives up rather than drop a hit that the host has no room for.
    bool try_to_catch_up();
    /// The same, and passes on the hits that were waiting for later traps. Then a plan may change.
    void flush();
    /// For debug registers that were taken back before the run began: drops the events of that process and of
    /// its children, and takes the others.
    void skip_events_of(Pid pid);
    /// Disarms, and takes the rest.
    void finish();

    /// Compares memory with the last values seen. `confirm_unseen` must wait for traps that are on their way.
    void look_for_unseen() { unseen_.look(views()); }
    bool suspects_unseen() const noexcept { return unseen_.suspects_any(); }
    void confirm_unseen() { unseen_.confirm(views()); }

    /// Must a process stop after each system call, for its writes to be noticed before the next hit?
    bool compares_after_syscalls() const {
        return settings_.judges_old && engine_->abilities().stops && !request_.options.budget;
    }

    /// How many traps have been taken or lost.
    std::uint64_t traps() const noexcept { return traps_; }

private:
    void on_event(const capture::Event& event) override;
    void on_gap(Code code, const std::string& reason) override { log_.gap(code, reason); }
    void on_unseen(Pid pid, Address address, std::span<const std::byte> before,
                   std::span<const std::byte> after) override;
    bool needs_threads_held(Pid pid) override;
    bool holds_only_pointers(Pid pid, Tid thread, Range slot) override;
    void after_stop(const trace::Stop& stop) override;
    void on_hold(Pid /*pid*/) override { flush(); }

    bool take_while_there_is_room();
    bool is_skipped(const capture::Event& event) const;
    void on_touch(const capture::Event& event, const capture::TouchedRanges& touched);
    void on_trap(const capture::Event& event);
    void on_birth(const capture::Event& event, const capture::Born& born);
    void on_process_event(control::Process& process, const capture::Event& event);
    void on_page_fault(control::Process& process, const capture::Event& event,
                       const capture::PageFault& fault);
    void compare_after_syscall(control::Process& process, Tid thread);
    void note_mappings(control::Process& process, std::span<const os::Mapping> mappings, bool are_new);
    void on_drop(const capture::Dropped& dropped);
    void end_stall();
    control::Process& add_unannounced(const capture::Event& event);
    control::Process* find_watched(Pid pid) const;
    std::vector<control::Process*> watched() const { return watched_in(processes_); }
    resolve::ProcessView view_of(control::Process& process, Tid thread = {}) const;
    std::vector<resolve::ProcessView> views() const;

    const Request& request_;
    control::Controller& controller_;
    control::ProcessTable& processes_;
    std::unique_ptr<capture::Engine> engine_;
    Reporter& reporter_;
    run::RunLog& log_;
    resolve::Settings settings_;
    resolve::ValueTracker values_;
    resolve::HitBuilder hits_;
    resolve::UnseenFinder unseen_;
    std::unique_ptr<patch::Patcher> patcher_;
    std::unique_ptr<control::Process> template_;
    std::optional<WholeMachine> machine_;
    std::optional<Pid> skipped_;  ///< During `skip_events_of`.
    std::uint64_t traps_ = 0;
    std::uint64_t counted_drops_ = 0;  ///< Traps that are counted as hits, and whose `Dropped` is to come.
    std::uint64_t own_traps_ = 0;      ///< On the kernel's memory, by trapline itself.
    std::uint64_t idle_faults_ = 0;    ///< On protected pages, outside the watched bytes.
    control::Controller::Subscription subscription_;
};

}  // namespace trapline::watch
