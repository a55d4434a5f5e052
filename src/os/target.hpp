// Whether a target exists, in the same words for every command.
#pragma once

#include "trapline/error.hpp"
#include "trapline/types.hpp"

namespace trapline::os {

/// Throws `Error` unless `target` is of exactly one kind, and its processes, threads and CPUs exist.
void check_target(const Target& target);

/// Throws `Error` unless `pid` is a process, as opposed to one of its other threads, and has not ended.
void check_process(Pid pid);

Error no_such_process(Pid pid);
Error no_such_thread(Tid tid);

}  // namespace trapline::os
