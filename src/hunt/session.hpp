// One hunt from start to summary, on one thread.
#pragma once

#include <optional>

#include "control/controller.hpp"
#include "hunt/analysis.hpp"
#include "hunt/findings.hpp"
#include "hunt/meter.hpp"
#include "hunt/reruns.hpp"
#include "hunt/switch_cost.hpp"
#include "run/controls.hpp"
#include "run/run_log.hpp"
#include "trapline/hunter.hpp"

namespace trapline::hunt {

struct Request {
    Target target;
    HuntKind kind = HuntKind::races;
    HuntOptions options;

    bool launches() const noexcept { return !target.command.empty(); }
};

/// Decides when to take a sample, and of which thread. In some programs single steps are safe only while the
/// program stops at each system call, and a hunt for waste needs those stops in all. They go on all the time
/// if the budget allows, and otherwise for a moment after each sample.
class Session final : control::Client {
public:
    /// Attaches, and delivers `Start`. Throws `Error`; then `child` has been reaped.
    Session(const Request& request, run::RunLog& log, run::Controls& controls,
            std::optional<SuspendedChild> child);

    /// Delivers the rest. Throws `Error`, after the summary, if the hunt has failed.
    void run();

private:
    struct RunningThread {
        control::Process* process = nullptr;
        Tid tid;
        std::size_t candidates = 1;  ///< The threads that could have been chosen, itself included.
    };

    bool is_done() override;
    Wait before_wait() override;
    void after_wait(const trace::Stop* stop) override;
    control::Needs needs(control::Process& process) override;
    void on_stop(const trace::Stop& stop) override;
    void after_stop(const trace::Stop& stop) override;
    void on_leave(control::Process& process, std::string_view hazard) override;

    void begin(std::optional<SuspendedChild> child);
    void begin_run(std::uint64_t run);
    void run_again();
    bool is_time_up() const;
    void charge_for_stop(const trace::Stop& stop, const Stopwatch& stopwatch);
    void put_off_sample();
    void meet_deadlines();

    bool has_company(Pid pid);
    std::optional<RunningThread> choose_thread();
    void sample_idle_process();
    void take_sample(const RunningThread& thread);
    std::uint64_t disarm_due_ns() const noexcept;
    double share_of_slots() const noexcept;
    void charge_for_slots();
    void disarm(Pid pid);

    control::Needs needs_of_traps() const;
    void allow_traps(control::Process& process);
    void end_traps(control::Process& process);
    void tell_of_leaving(Pid pid, std::string_view reason);
    Verdicts verdicts();
    void summarize();

    const Request& request_;
    run::RunLog& log_;
    run::Controls& controls_;
    control::Controller controller_;
    Sampler sampler_{controller_};
    Pace pace_;
    Tally tally_;
    std::unique_ptr<Analysis> analysis_;
    Meter meter_;
    SwitchCost switch_cost_;
    std::optional<Reruns> reruns_;  ///< Only if more than one run is asked for.
    std::optional<ExitStatus> first_exit_;

    std::optional<std::uint64_t> end_ns_;
    std::optional<std::uint64_t> sample_due_ns_;  ///< During a wait; nothing while the analysis is busy.
    std::optional<Stopwatch> since_stop_;
    Tid sampled_thread_;                     ///< Cleared if the thread reports a stop of its own.
    std::uint64_t not_before_ns_ = 0;        ///< For the next sample.
    std::uint64_t sampled_ns_ = 0;           ///< When the latest was due.
    std::optional<std::uint64_t> armed_ns_;  ///< Since when slots may have been on without being charged for.
    double usual_interval_ns_ = 0;
    std::uint64_t modules_read_ns_ = 0;
    std::set<Tid> seen_asleep_;
    bool saw_threads_ = false;
    control::Controller::Subscription subscription_ = controller_.subscribe(*this);
};

}  // namespace trapline::hunt
