// Making a process agree with its plan: each range goes to the engine or to page protection.
#pragma once

#include "capture/pages/protection.hpp"
#include "control/controller.hpp"
#include "watch/event_reader.hpp"

namespace trapline::watch {

class Sources final : control::Observer {
public:
    Sources(const Request& request, control::Controller& controller, EventReader& reader, run::RunLog& log);
    /// Leaves the processes that are still traced fit for another engine.
    ~Sources() override;

    Plan::Rules plan_rules() const noexcept;
    control::Needs needs(control::Process& process) override;

    /// Carries out the changes to the plan of a paused process, and reads the values of its new ranges.
    void commit(control::Process& process);
    /// The same without the values, for a process that may be running.
    void apply(control::Process& process);

    /// Gives one thread of a followed process its debug registers.
    void cover(control::Process& process, Tid thread);
    /// Gives the selected threads debug registers that the kernel passes on to their descendants, so that the
    /// process need not be followed.
    void cover_inherited(control::Process& process);
    void uncover_inherited(control::Process& process);

    /// Reports the changes to protected pages that no hit explains.
    void look_for_unseen() { pages_.look_for_unseen(); }

    /// Moves every watch from the engine that stops to `next`, which does not. No traced thread may be
    /// running, or have a stop waiting. Returns false if `next` cannot cover them all, and then nothing has
    /// changed.
    bool hand_over(std::unique_ptr<capture::Engine> next);

    /// Does the program wait at its hits?
    bool stops_at_hits() const noexcept { return engine_stops() || uses_pages_; }
    bool has_announced_syscall_stops() const noexcept { return has_announced_stops_; }

private:
    void on_stop(const trace::Stop& stop) override;
    void on_unfollow(control::Process& process) override;
    void on_leave(control::Process& process, std::string_view hazard) override;

    capture::Engine& engine() const noexcept { return reader_.engine(); }
    bool engine_stops() const noexcept { return engine().abilities().stops; }
    void take_over(control::Process& process, capture::Engine& previous);
    void protect(control::Process& process, const std::vector<Plan::Changes::Protection>& protections);
    void announce_syscall_stops(const std::string& cause, const std::string& remedy);
    void reserve_slots(control::Process& process);
    void pass_critical_section(const trace::Stop& trap);
    void forget_threads(const control::Process& process);

    const Request& request_;
    control::Controller& controller_;
    EventReader& reader_;
    run::RunLog& log_;
    capture::PageProtection pages_;
    bool uses_pages_ = false;
    bool has_announced_stops_ = false;
    control::Controller::Subscription subscription_ = controller_.subscribe(*this);
};

}  // namespace trapline::watch
