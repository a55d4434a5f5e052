#pragma once

#include "heap/tracker.hpp"
#include "watch/triggers/trigger.hpp"

namespace trapline::watch {

/// `--heap`: reports what the allocators do to the blocks that hold watched bytes, and gives each hit its
/// block. It moves no watch.
class Blocks final : public Trigger, heap::Listener {
public:
    Blocks(control::Controller& controller, stacks::StackService& stacks, Reporter& reporter,
           run::RunLog& log);
    Blocks(const Blocks&) = delete;
    ~Blocks() override;

    control::Needs needs(control::Process& process) override;
    void on_start(const control::Paused& paused) override;

    /// Reports the past of the blocks under any range that is new in the plan.
    void on_plan(control::Process& process);

private:
    struct State;

    void before_change(control::Process& process, Range bytes) override;
    void on_change(control::Process& process, const heap::BlockPointer& block) override;
    Address known_end(control::Process& process, Address pointer) override;
    std::vector<Range> urgent_bytes(control::Process& process) override;
    void on_gap(Code code, const std::string& reason) override { log_.warn_of_gap(code, reason); }

    void report(control::Process& process, std::size_t watch, Address address, const heap::Block& block);
    void doubt_older_block(control::Process& process, const heap::Block& block);
    std::optional<HeapBlock> block_of(const Hit& hit) const;

    control::Controller& controller_;
    Reporter& reporter_;
    run::RunLog& log_;
    std::optional<heap::Tracker> tracker_;
};

}  // namespace trapline::watch
