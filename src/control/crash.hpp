#pragma once

#include "control/process.hpp"
#include "ptrace/stop.hpp"
#include "stacks/stack_service.hpp"
#include "trapline/records.hpp"

namespace trapline::control {

/// For a stop that has the `signal`, its `address` if the kernel gave one, and the thread's `registers`.
Crash describe_crash(Process& process, const trace::Stop& stop, stacks::StackService& stacks);

}  // namespace trapline::control
