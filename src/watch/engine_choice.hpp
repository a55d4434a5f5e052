// Which engines can serve a request, and setting one up for it.
#pragma once

#include <memory>
#include <vector>

#include "capture/engine.hpp"
#include "control/controller.hpp"
#include "watch/watch_set.hpp"

namespace trapline::watch {

/// Throws `Error` if no engine could reach the whole machine or the kernel's memory, as far as the request
/// asks for them. An engine's own refusal would name a remedy that falls short.
void check_reach(const Request& request, const control::ProcessTable& processes, run::RunLog& log);

/// Python's frames can be read only while the thread is stopped.
bool runs_python(const control::ProcessTable& processes);

/// In the order to try them. Throws `Error` if the engine that was asked for cannot do what was asked.
std::vector<Engine> suitable_engines(const Request& request, const control::ProcessTable& processes);

/// Those that may take over from the ptrace engine in a flood of hits, in the order to try them.
std::vector<Engine> engines_for_flood(const Request& request, const control::ProcessTable& processes);

/// Throws `Error` if it cannot work here.
std::unique_ptr<capture::Engine> open_engine(Engine kind, const Request& request,
                                             control::Controller& controller, capture::EventSink& sink);

/// Lets the engine skip the traps that cannot pass `--changes` or `--if`, for a process that is not followed.
void filter_in_engine(const Request& request, control::Process& process, capture::Engine& engine);

/// One error for those of several engines, in the order of `tried`.
Error combine_refusals(const std::vector<Engine>& tried, const std::vector<Error>& errors);

}  // namespace trapline::watch
