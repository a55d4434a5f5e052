#pragma once

#include "control/hook_owner.hpp"
#include "debuginfo/variables/local_scope.hpp"
#include "stacks/stack_service.hpp"
#include "watch/triggers/open_calls.hpp"

namespace trapline::watch {

/// `--at` evaluates the SPECs where the program arrives at a place, and watches that memory. `--until`
/// releases it again. The watch of a local ends with its call.
class AtUntil final : public Trigger, control::HookOwner {
public:
    AtUntil(control::Controller& controller, stacks::StackService& stacks, Reporter& reporter,
            run::RunLog& log) noexcept
        : HookOwner(controller, arch::Hook::Owner::at_until),
          request_(reporter.request()),
          controller_(controller),
          stacks_(stacks),
          reporter_(reporter),
          log_(log) {}

    control::Needs needs(control::Process& process) override;
    void on_names(const control::Paused& paused) override;
    void after_stop(control::Process& process, const trace::Stop& stop) override;
    /// Ends the watches of locals whose call is over without a return.
    void sweep(control::Process& process) override;

private:
    /// A watch, and the bytes that an arrival found for it.
    using Made = std::pair<std::size_t, Range>;
    struct State;
    struct Visit;

    bool awaits_arrival(const State& state) const noexcept;
    /// The one whose breakpoint is there; null if there is none.
    const Names::Arrival* arrival_at(const Names& names, Address address) const;
    /// Where to stop ahead of a line, if it has accesses there that a SPEC could match.
    std::optional<Address> early_stop_for(const expr::CodePoint& point) const;
    std::set<Address> wanted_breakpoints(control::Process& process) const;
    std::optional<arch::Hook> hook_at(control::Process& process, Address address) const;
    void set_breakpoints(const control::Paused& paused);
    void suspend_preconditions(control::Process& process);
    void on_breakpoint(control::Process& process, const trace::Stop& stop);
    void on_entry(control::Process& process, const trace::Stop& stop);
    /// For a call that has just begun, if its return matters.
    void await_return(const control::Paused& paused, Tid thread, const debuginfo::RawStack& stack);
    void arrive(const Visit& visit);
    void make_watch(const Visit& visit, std::size_t watch, const expr::Located& found);
    void warn_of_misses(const Visit& visit, std::size_t watch, Range bytes);
    /// The call whose frame has the variable at `address`, if one has.
    std::optional<CallFrame> call_holding(const Visit& visit, Address address);
    void end_watch(control::Process& process, const Made& made);
    /// Ends the watches that were made through `pointer`.
    void release(control::Process& process, Address pointer);

    std::vector<Range> wanted_ranges(control::Process& process) override;
    bool has_open_call(control::Process& process, Tid thread) override;
    void adopt_call(control::Process& process, Tid thread, const debuginfo::RawStack& stack,
                    std::uint64_t size) override;

    const Request& request_;
    control::Controller& controller_;
    stacks::StackService& stacks_;
    Reporter& reporter_;
    run::RunLog& log_;
    debuginfo::LocalScopes scopes_;
};

}  // namespace trapline::watch
