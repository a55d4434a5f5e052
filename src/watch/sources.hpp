// Making a process agree with its plan: each range goes to the engine or to page protection.
#pragma once

#include "capture/pages/protection.hpp"
#include "control/controller.hpp"
#include "watch/event_reader.hpp"

namespace trapline::watch {

class Sources final : control::Observer {
public:
    Sources(const Request& request, control::Controller& controller, capture::Engine& engine,
            EventReader& reader, run::RunLog& log);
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

    /// Does the program wait at its hits?
    bool stops_at_hits() const noexcept { return engine_stops_ || uses_pages_; }

private:
    void on_stop(const trace::Stop& stop) override;
    void on_unfollow(control::Process& process) override;
    void on_leave(control::Process& process, std::string_view hazard) override;

    void protect(control::Process& process, const std::vector<Plan::Changes::Protection>& protections);
    void pass_critical_section(const trace::Stop& trap);
    void forget_threads(const control::Process& process);

    const Request& request_;
    control::Controller& controller_;
    capture::Engine& engine_;
    EventReader& reader_;
    run::RunLog& log_;
    capture::PageProtection pages_;
    bool engine_stops_;
    bool uses_pages_ = false;
    control::Controller::Subscription subscription_ = controller_.subscribe(*this);
};

}  // namespace trapline::watch
