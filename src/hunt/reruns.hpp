// Running the command of a hunt again, with the same input and without its output.
#pragma once

#include <map>
#include <optional>

#include "control/controller.hpp"
#include "repeat/inputs.hpp"

namespace trapline::hunt {

class Reruns final : control::Observer {
public:
    /// `first` stands at its exec. Throws `Error`.
    Reruns(control::Controller& controller, const std::vector<std::string>& command, Pid first);

    /// The runs that have begun.
    std::uint64_t count() const noexcept { return count_; }

    /// Starts the command again, and leaves it at its exec. Throws `Error`.
    Pid start();
    /// Has the rerun taken so much longer than the first run that it is unlikely to end?
    bool is_overdue() const noexcept;
    /// Returns when nothing is traced. What the first run has left running is the user's, and runs on. What
    /// is left of a rerun is killed.
    void finish();

private:
    struct Member {
        repeat::ThreadKey key;
        std::uint32_t births = 0;
    };

    control::Needs needs(control::Process& process) override;
    void on_stop(const trace::Stop& stop) override;
    void begin(Pid pid, repeat::Inputs::Role role);

    control::Controller& controller_;
    repeat::Launcher launcher_;
    repeat::Recorded recorded_;
    std::optional<repeat::Inputs> inputs_;
    std::map<Tid, Member> members_;
    std::uint64_t count_ = 0;
    std::uint64_t began_ns_ = 0;
    std::uint64_t patience_ns_ = 0;
    control::Controller::Subscription subscription_ = controller_.subscribe(*this);
};

}  // namespace trapline::hunt
