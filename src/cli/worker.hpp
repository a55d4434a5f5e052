// Running a Watcher or a Hunter as a command: processes, signals and job control.
//
// The library's helper process protects the target. The output needs protection of its own: it must be
// complete after a SIGKILL, and must be read on while the job is stopped. So the process that the user
// started, the front, does nothing but relay signals. It forks a worker, which reads the records and writes
// the output.
//
//     front -> worker -> helper -> command
#pragma once

#include "cli/fanout.hpp"
#include "trapline/explainer.hpp"
#include "trapline/hunter.hpp"
#include "trapline/watcher.hpp"

namespace trapline::cli {

/// For `Output::give_up_if`: is the time up, since a signal asked trapline to end?
bool is_output_overdue() noexcept;

/// Watches until the end, gives every record to `outputs`, and returns the exit status. It returns, or
/// throws, only in the worker; the front exits with the worker's status. Call it before any thread starts.
int run_watch(const Target& target, const std::vector<std::string>& specs, WatchOptions options,
              Fanout& outputs);

/// The same for a hunt.
int run_hunt(const Target& target, HuntKind kind, HuntOptions options, Fanout& outputs);

/// The same for `why`.
int run_why(const std::vector<std::string>& command, ExplainOptions options, Fanout& outputs);

}  // namespace trapline::cli
