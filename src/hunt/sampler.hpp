// Catching threads at their accesses: before one that is picked at random, or after one that has trapped.
#pragma once

#include <functional>
#include <optional>
#include <random>

#include "control/controller.hpp"
#include "hunt/code_reader.hpp"
#include "stacks/stack_service.hpp"

namespace trapline::hunt {

class Sampler {
public:
    /// Is this operand, of an instruction that has yet to run, worth a sample?
    using Filter = std::function<bool(const Program&, const arch::Registers&, const arch::Preview&, Range)>;

    /// A sample is one of the accesses among so many instructions. Each step costs as much as a trap.
    static constexpr int window = 8;

    explicit Sampler(control::Controller& controller) noexcept
        : controller_(controller), processes_(controller.processes()), tracer_(controller.tracer()) {}

    control::Controller& controller() const noexcept { return controller_; }
    trace::Tracer& tracer() const noexcept { return tracer_; }

    /// For a process that is in the controller's table.
    Program program(Pid pid);
    /// The same, for a thread that runs `code`. No stop need have told of the library that holds that code.
    Program program_with(Pid pid, Address code);

    /// Whether threads of the process may be stepped and given slots. The controller must provide traps then.
    static void allow_traps(control::Process& process, bool allowed);
    bool may_trap(Pid pid) const;

    /// Where a thread that was stopped at a random moment stands; nothing if it is in the kernel. With
    /// `or_returning`, one that has just finished a system call counts too.
    std::optional<Address> locate(Pid pid, Tid tid, bool or_returning);

    /// Steps the thread past `skipped` instructions, a random number below `window`, and on to an access. The
    /// weights make up for which instruction a timer favours, and for how dense the accesses are.
    std::optional<SampledAccess> pick(Pid pid, Tid tid, const Filter& wanted, int skipped);
    std::optional<SampledAccess> pick(Pid pid, Tid tid, const Filter& wanted) {
        return pick(pid, tid, wanted, static_cast<int>(random(window)));
    }

    /// Steps the thread through so many instructions, or as far as it safely can, and returns the accesses
    /// that it met.
    std::vector<SampledAccess> accesses_ahead(Pid pid, Tid tid, const Filter& wanted, int length);

    /// The frames of a thread; none unless it is stopped.
    debuginfo::RawStack unwind(Pid pid, Tid tid);

    /// The accesses of the instruction that `registers` stand at or, if that is a call of `callee`, of the
    /// callee.
    static std::vector<PendingAccess> pending(const Program& program, const arch::Registers& registers,
                                              const MemoryFunction* callee, const Filter& wanted);
    /// Adds the stack. The thread must still be in the same call.
    SampledAccess describe(const Program& program, Tid tid, const PendingAccess& pending);

    /// Has the thread, which still stands before the access, make it. Returns false if it did something else,
    /// as when it faults or its restartable sequence is aborted.
    bool perform(const SampledAccess& sampled);

    /// The access that made `slot` trap. Nothing unless it is certain which bytes were touched.
    std::optional<SampledAccess> explain(const trace::Stop& stop, const arch::Slot& slot);

    /// A slot on one word of `range`, or on as much of it as one slot covers.
    arch::Slot slot_within(Range range, Access access);

    /// From 0 up to, but not including, `limit`.
    std::uint64_t random(std::uint64_t limit) { return random_() % limit; }

    /// The share of the recent calls of `locate` that found their thread in a repeated instruction.
    double share_repeating() const noexcept { return share_repeating_; }

private:
    /// A stopped thread and its next instruction.
    struct Position {
        arch::Registers registers;
        arch::Preview preview;
        bool is_returning = false;  ///< From a system call.
    };

    bool step(Tid tid);
    std::optional<Position> position_of(const Program& program, Tid tid);
    std::optional<arch::Preview::Operand> operand_of(const Program& program, const Position& position,
                                                     const Filter& wanted);
    SampledAccess sample_at(const Program& program, Tid tid, const Position& position,
                            arch::Preview::Operand operand);
    void add_stack(SampledAccess& sampled, const arch::Registers& registers);

    control::Controller& controller_;
    control::ProcessTable& processes_;
    trace::Tracer& tracer_;
    stacks::StackService stacks_;
    std::vector<std::byte> stack_buffer_;
    std::mt19937_64 random_{std::random_device{}()};
    double share_repeating_ = 0;
    int located_ = 0;
};

/// Is `range` in the innermost part of the thread's own stack, or in the block that its thread pointer points
/// to?
bool is_own_memory(const arch::Registers& registers, Range range) noexcept;

}  // namespace trapline::hunt
