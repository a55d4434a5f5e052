// The trampolines of one process that stand in for breakpoints, and what they have to tell the owners.
#pragma once

#include <deque>
#include <map>

#include "control/hook_owner.hpp"
#include "patch/call_reader.hpp"
#include "patch/context.hpp"
#include "patch/image.hpp"
#include "patch/range_list.hpp"
#include "patch/stack_trees.hpp"
#include "patch/thread_logs.hpp"

namespace trapline::patch {

class Hooks {
public:
    /// Throws `Obstacle`.
    Hooks(Context& context, Image& image, ThreadLogs& threads, StackTrees& trees);

    /// Takes the place of the breakpoint at the site of `plan`, if there is one. Throws `Obstacle`.
    void add(const control::Paused& paused, Remote& remote, arch::TrampolinePlan plan,
             const std::vector<arch::Hook>& hooks);
    /// Null if that place has no trampoline.
    const std::vector<arch::Hook>* at(Address site) const;

    /// For a thread that has stopped at a hook: gives it what it needs to pass the next time.
    void admit_thread(control::Process& process, Tid thread);
    /// The same for its stack at an entry. The place that the call returns to must have its hooks.
    void admit_stack(control::Process& process, const debuginfo::RawStack& walk);

    /// Where the threads that a hook wants come to a breakpoint; 0 before the first hook.
    Address stop_code() const noexcept { return stop_code_; }
    void drop_spare_breakpoints(control::Process& process) const;
    void remove_breakpoint() { breakpoint_ = {}; }

    /// Passes the calls that have been logged so far to their owners.
    void deliver(control::Process& process);
    /// Passes on the calls that a thread has begun. It must not be running, and `deliver` must come first.
    void hand_over_calls(control::Process& process, Tid thread);
    /// Before such a thread runs again: tells its hooks whether the owners wait for a return.
    void review_calls(control::Process& process, Tid thread);

    /// Asks the owners for their ranges. Returns whether `commit_ranges` has anything to do.
    bool prepare_ranges(control::Process& process);
    void commit_ranges();

    CallReader& reader() noexcept { return reader_; }
    const CallReader& reader() const noexcept { return reader_; }

private:
    struct Site {
        std::vector<arch::Hook> hooks;
        StackTrees::Tree stacks;
    };

    /// What a label stands for.
    struct Origin {
        Address entry = 0;
        Address returns_to = 0;
        Stack named;
    };

    const Origin* origin_of(const arch::CallTag& tag);
    std::optional<debuginfo::RawStack> stack_at_entry(control::Process& process, Tid thread,
                                                      const Origin& origin, Address frame);
    /// Null unless it has a hook.
    control::HookOwner* owner(arch::Hook::Owner name) const;

    Context& context_;
    Image& image_;
    ThreadLogs& threads_;
    StackTrees& trees_;
    CallReader reader_;
    std::vector<RangeList> ranges_;  ///< By owner.
    std::array<bool, arch::Hook::owner_count> has_hooks_{};
    bool logs_calls_ = false;
    bool is_delivering_ = false;
    std::map<Address, Site> sites_;
    std::deque<Origin> origins_;  ///< By label, from 1.
    Address stop_code_ = 0;
    control::Change breakpoint_;
};

}  // namespace trapline::patch
