// The watches of a run, from arming to disarming.
#pragma once

#include <optional>

#include "run/controls.hpp"
#include "watch/budget.hpp"
#include "watch/budget_hint.hpp"
#include "watch/crashes.hpp"
#include "watch/triggers/triggers.hpp"

namespace trapline::watch {

/// The controller's client. Between stops it reads the engine's events, and does what is due at intervals.
class EngineRun final : control::Client {
public:
    /// Throws `Error` if the engine cannot work here.
    EngineRun(Engine kind, control::Controller& controller, Reporter& reporter, run::RunLog& log,
              run::Controls& controls);

    /// Arms every process of the table, and delivers `Start`. If it throws `Error`, destroying this leaves
    /// the processes fit for another engine.
    void arm();
    /// Watches until the end, and leaves every process.
    void run();
    /// After `run`, also if that has thrown: resolves the remaining events. Returns `Summary::watched_share`.
    std::optional<double> finish();

private:
    /// Says when something that is done at intervals is due.
    struct Interval {
        std::uint64_t period_ns = 0;
        std::uint64_t done_ns = 0;

        bool is_due(std::uint64_t now_ns) noexcept;
    };

    bool is_done() override;
    Wait before_wait() override;
    void sleep(std::chrono::nanoseconds limit) override;
    void after_wait(const trace::Stop* stop) override;
    void on_stop(const trace::Stop& stop) override;
    void after_stop(const trace::Stop& stop) override;

    capture::Engine& engine() noexcept { return reader_.engine(); }
    void announce(Start start);
    void survey();
    bool compares_values() const;
    void compare_values_at_end();
    void remove_ended_processes();
    void hint_at_cost();
    bool change_engine(std::span<const Engine> kinds);
    void warn_of_sigkill();

    Engine kind_;
    const Request& request_;
    control::Controller& controller_;
    Reporter& reporter_;
    run::RunLog& log_;
    run::Controls& controls_;

    // Observers subscribe as they are constructed, and are told of a stop in that order: the ptrace engine,
    // `EventReader`, `PageProtection`, `Sources`, `Crashes`, `Triggers`, and this class.
    stacks::StackService stacks_;
    EventReader reader_;
    Sources sources_;
    Crashes crashes_;
    Triggers triggers_;
    std::optional<Budget> budget_;

    std::optional<std::uint64_t> deadline_ns_;
    Interval drain_;
    Interval survey_;
    std::uint64_t confirm_unseen_ns_ = 0;
    BudgetHint budget_hint_;
    bool may_change_engine_ = true;
    bool has_warned_of_sigkill_ = false;
    bool has_finished_ = false;
    control::Controller::Subscription subscription_ = controller_.subscribe(*this);
};

}  // namespace trapline::watch
