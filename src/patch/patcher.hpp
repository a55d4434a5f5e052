// `--patch`: which instructions are patched and when, and keeping the program from noticing.
#pragma once

#include <memory>
#include <optional>

#include "patch/patches.hpp"
#include "resolve/trap_memory.hpp"
#include "run/run_log.hpp"

namespace trapline::patch {

/// It learns from the traps of the followed processes. Whenever something happens that the patches of a
/// process were not made for, it undoes them all, and they are made again as the instructions trap again.
///
/// It must subscribe before whatever reads the memory of a forked child.
class Patcher final : control::Observer {
public:
    Patcher(Context context, run::RunLog& log);
    ~Patcher() override;

    /// Before any event of that time is handled: makes hits of the writes that have been logged until then.
    void deliver(std::uint64_t time_ns);

    /// Counts a trap of a debug register. Returns it as it would have been without a trampoline, until the
    /// next call; null if it would not have been.
    const capture::Event* on_trap(control::Process& process, const capture::Event& event);

    /// Stops the program, if any instruction has trapped often enough, and patches those.
    void patch_hot_writers();
    /// Before the threads are resumed, and when no stop is waiting.
    void undo_outdated();
    /// A few times a second.
    void survey();
    /// Undoes everything, for good.
    void end();
    /// After the last event.
    void report();

private:
    struct State;
    struct Candidate;

    void on_stop(const trace::Stop& stop) override;
    void after_stop(const trace::Stop& stop) override;
    void before_change(control::Process& process, Range bytes) override;

    void on_signal(control::Process& process, const trace::Stop& stop);
    void on_memory_call(control::Process& process, const trace::Stop& stop);
    void clean_child(const State& parent, Pid child);
    void examine(control::Process& process, const capture::Event& event, bool is_from_trampoline);
    void patch(control::Process& process);
    void begin_patches(const control::Paused& paused);
    void undo(control::Process& process);
    void refuse(control::Process& process, const Writer& writer, const Obstacle& obstacle);
    void tell_what_is_left(Pid pid, const std::optional<std::string>& left);
    std::uint64_t threshold(const State& state) const;

    Context context_;
    run::RunLog& log_;
    std::vector<std::pair<Pid, std::shared_ptr<Patches>>> with_logs_;
    capture::Event translated_;
    resolve::TrapMemory trap_memory_;
    arch::Effect effect_;
    debuginfo::RawStack walk_;
    bool has_candidates_ = false;
    bool has_ended_ = false;
    std::set<Address> patched_sites_;
    std::uint64_t logged_writes_ = 0;
    std::uint64_t traps_ = 0;
    control::Controller::Subscription subscription_ = context_.controller.subscribe(*this);
};

}  // namespace trapline::patch
