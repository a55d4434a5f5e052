#pragma once

#include "stacks/stack_service.hpp"
#include "watch/triggers/open_calls.hpp"

namespace trapline::watch {

/// `--at` evaluates the SPECs where the program arrives at a place, and watches that memory. `--until`
/// releases it again.
class AtUntil final : public Trigger {
public:
    AtUntil(control::Controller& controller, stacks::StackService& stacks, Reporter& reporter,
            run::RunLog& log) noexcept
        : request_(reporter.request()),
          controller_(controller),
          stacks_(stacks),
          reporter_(reporter),
          log_(log) {}

    control::Needs needs(control::Process& process) override;
    void on_names(const control::Paused& paused) override;
    void after_stop(control::Process& process, const trace::Stop& stop) override;

private:
    struct State;

    bool awaits_arrival(const State& state) const noexcept;
    std::set<Address> wanted_breakpoints(control::Process& process) const;
    arch::Precondition precondition_at(control::Process& process, Address address) const;
    void on_breakpoint(control::Process& process, const trace::Stop& stop);
    void on_entry(control::Process& process, const trace::Stop& stop);
    void arrive(control::Process& process, const Names::Arrival& arrival, const debuginfo::RawStack& stack,
                const Stack& origin);
    void make_watch(control::Process& process, std::size_t watch, const expr::Located& found,
                    const Stack& origin);
    /// Ends the watches that were made through `pointer`.
    void release(control::Process& process, Address pointer);

    const Request& request_;
    control::Controller& controller_;
    stacks::StackService& stacks_;
    Reporter& reporter_;
    run::RunLog& log_;
};

}  // namespace trapline::watch
