// What a program cannot do while it is traced.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "control/process.hpp"
#include "ptrace/tracer.hpp"

namespace trapline::control {

constexpr std::string_view privileged_exec = "ran a privileged program";

/// For a `syscall_entry`: what the process is about to do, if tracing would break that.
std::optional<std::string> hazard_of(const trace::Stop& stop);

/// For an `exec`: if tracing has cost the new program its privileges, makes the same exec its next
/// instruction, and returns true. The process must then be detached before it runs.
bool repeat_privileged_exec(trace::Tracer& tracer, const trace::Stop& stop);

/// Does its code call the C library's `ptrace`, or has it a leak checker, which traces the program's own
/// threads as it exits?
bool may_use_ptrace(Process& process);

/// Would running this file give a program privileges that it does not get under our tracing?
bool loses_privilege_when_traced(const std::string& path);

}  // namespace trapline::control
