#include "control/crash.hpp"

#include <csignal>

#include "arch/fault.hpp"
#include "os/proc.hpp"
#include "os/signals.hpp"

namespace trapline::control {

Crash describe_crash(Process& process, const trace::Stop& stop, stacks::StackService& stacks) {
    const debuginfo::RawStack stack = stacks.unwind_stopped(process.space, process.memory, stop.registers);
    const auto instruction = process.decoder.text_at(stop.registers.ip());
    const bool lacks_address = !stop.address && (stop.signal == SIGSEGV || stop.signal == SIGBUS);
    return {.signal = os::name_of_signal(stop.signal),
            .address = lacks_address ? arch::refused_address(stop.registers, process.space, process.memory)
                                     : stop.address,
            .time_ns = stop.time_ns,
            .pid = stop.pid,
            .tid = stop.tid,
            .comm = os::comm_of(stop.tid),
            .stack = stacks.name(process.space, stack.frames),
            .instruction = instruction ? *instruction : "",
            .registers = arch::named_registers(stop.registers)};
}

}  // namespace trapline::control
