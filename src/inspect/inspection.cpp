#include "inspect/inspection.hpp"

#include <algorithm>

#include "ptrace/short_write.hpp"
#include "stacks/sleeping_thread.hpp"

namespace trapline::inspect {
namespace {

/// A thread in an uninterruptible wait does not stop until that is over.
constexpr std::chrono::seconds time_to_stop(1);

}  // namespace

Inspection::Inspection(Pid pid)
    : memory_(pid), process_(controller_.add(os::process_of(Tid(pid.value)).value_or(pid))) {}

void Inspection::refresh() {
    process_.space.refresh();
    mappings_ = os::mappings_of(pid());
}

bool Inspection::while_still(Tid thread, const Copier& copy) {
    bool has_copied = false;
    const auto copy_at_stop = [&](const trace::Tracee& stopped) {
        const auto state = stopped.state();
        if (state) copy({state->registers(), debuginfo::FrameRegisters::all});
        has_copied = state.has_value();
    };
    // The thread may enter or leave a write between any two of these steps.
    const auto deadline = std::chrono::steady_clock::now() + time_to_stop;
    while (!control::Controller::stop_briefly(thread, time_to_stop, copy_at_stop)) {
        if (trace::stop_would_cut_write(thread) &&
            stacks::while_asleep(thread, process_.space.abi(), memory_, copy))
            return true;
        if (!os::is_alive(thread) || std::chrono::steady_clock::now() > deadline) return false;
    }
    return has_copied;
}

std::optional<ThreadSnapshot> Inspection::copy(Tid tid) {
    // A handler on an alternate stack leads to a second stack, which only a walk reveals. Then both are
    // copied again at one moment, so that they belong together.
    std::optional<Address> second_stack;
    while (true) {
        ThreadSnapshot thread{.storage = std::make_unique<ThreadSnapshot::Storage>()};
        std::vector<stacks::Evaluation> evaluations;
        const auto add_stack = [&](Address sp) {
            const auto copy =
                stacks::copy_whole_stack(memory_, sp, mappings_, thread.storage->at(thread.stacks.size()));
            thread.stacks.push_back({copy.address, copy.bytes});
        };
        const bool has_copied = while_still(tid, [&](const debuginfo::FrameRegisters& innermost) {
            thread.innermost = innermost;
            thread.stacks.clear();
            add_stack(innermost.registers.sp());
            if (second_stack) add_stack(*second_stack);
            evaluations = stacks_.python().read(process_.space, memory_, [&](Address address) {
                return std::ranges::any_of(thread.stacks,
                                           [&](const auto& copy) { return copy.contains(address); });
            });
        });
        if (!has_copied) return {};

        std::optional<Address> missing;
        thread.walk =
            stacks_.unwind_copies(process_.space, thread.innermost, [&](const arch::Registers& frame) {
                for (const stacks::SavedBytes& copy : thread.stacks)
                    if (copy.contains(frame.sp())) return debuginfo::StackCopy{copy.address, copy.bytes};
                missing = frame.sp();
                return debuginfo::StackCopy{};
            });
        stacks::place_evaluations(evaluations, thread.innermost.registers.sp(), thread.walk);
        if (!missing || second_stack) return thread;
        second_stack = missing;
    }
}

}  // namespace trapline::inspect
