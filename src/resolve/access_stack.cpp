#include "resolve/access_stack.hpp"

#include "debuginfo/variables/local_scope.hpp"

namespace trapline::resolve {
namespace {

bool has_function(const Stack& stack, const std::string& function) {
    return std::ranges::any_of(stack, [&](const Frame& frame) {
        return !frame.tail_call &&
               (frame.function == function || std::ranges::count(frame.aliases, function) != 0);
    });
}

Stack without_innermost_address(const Stack& stack) {
    std::vector<Frame> frames(stack.begin(), stack.end());
    for (Frame& frame : frames) {
        frame.address.reset();
        if (!frame.inlined) break;
    }
    return Stack(std::move(frames));
}

}  // namespace

void AccessStack::unwind(const AccessInProcess& access, bool with_registers) {
    const Instruction& instruction = access.instruction;
    const capture::MemoryAccess& record = access.record;
    const bool in_user_code = !record.kernel;
    arch::Registers registers = record.registers;
    // After a return the frame is gone, and the thread stands in the caller. Other jumps are undone.
    const bool returned = instruction.sp_before_jump && *instruction.sp_before_jump < registers.sp();
    if (in_user_code && instruction.sp_before_jump && !returned) {
        registers.set_ip(*instruction.ip);
        registers.set_sp(*instruction.sp_before_jump);
    }
    walk_.frames.clear();
    stacks::SavedMemory extras(record.extras);
    if (registers.ip() != 0)
        stacks_.unwind(access.process.space, registers, {access.stack.address, access.stack.bytes, &extras},
                       record.stopped ? &access.process.memory : nullptr, walk_, with_registers);

    steps_.clear();
    if (!in_user_code) {
        for (const Address pc : record.kernel->chain) steps_.push_back({pc, true});
    } else if (returned || (!instruction.ip && !instruction.precedes_ip)) {
        steps_.emplace_back();
    }
    const std::size_t first_user_step = steps_.size();
    steps_.insert(steps_.end(), walk_.frames.begin(), walk_.frames.end());
    if (steps_.empty()) return;
    if (first_user_step < steps_.size() && (returned || !in_user_code || instruction.precedes_ip))
        steps_[first_user_step].returns_here = true;
    if (!instruction.ip || (!in_user_code && first_user_step == 0)) return;
    steps_.front().pc = *instruction.ip;
    steps_.front().returns_here = false;
    if (in_user_code && instruction.kept_registers && !walk_.frames.empty())
        walk_.frames.front().pc = *instruction.ip;
}

AccessStack::Life AccessStack::restore_callers(const AccessInProcess& access, const WatchedRange& watched) {
    const FunctionCall& call = *watched.call;
    const auto frame = std::ranges::find(steps_, call.frame, &debuginfo::RawFrame::cfa);
    if (frame != steps_.end()) {
        // Another call may have taken the place of the frame.
        const auto caller = std::next(frame);
        const bool same_caller =
            caller != steps_.end() && !call.callers.empty() && caller->pc == call.callers.front().pc;
        const Address pc = frame->lookup_pc();
        const bool in_function =
            call.scope ? call.scope->is_in_function(pc)
                       : has_function(stacks_.name(access.process.space, {frame, caller}), call.function);
        if (!(same_caller && call.survives_tail_call) && !in_function)
            return call.survives_tail_call && !same_caller && caller == steps_.end() ? Life::in_scope
                                                                                     : Life::over;
        steps_.erase(caller, steps_.end());
        steps_.insert(steps_.end(), call.callers.begin(), call.callers.end());
        walk_.truncated = call.callers_truncated;
        return !call.scope || call.scope->includes(pc) ? Life::in_scope : Life::out_of_scope;
    }
    // The frame is not on this stack. The call is over unless the thread has switched to another stack.
    Address top = 0;
    for (const debuginfo::RawFrame& step : walk_.frames) top = std::max(top, step.cfa);
    const Range in_use{access.record.registers.sp() - arch::red_zone_size, top};
    const bool is_over = in_use.contains(watched.place.range.begin) && !(walk_.truncated && top < call.frame);
    return is_over ? Life::over : Life::in_scope;
}

const Stack& AccessStack::name(const AccessInProcess& access) {
    const Stack& stack = stacks_.name(access.process.space, steps_);
    return access.instruction.ip ? stack : without_address_.result_for(stack, without_innermost_address);
}

}  // namespace trapline::resolve
