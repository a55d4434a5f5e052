// What a request asks of `--patch`.
#pragma once

#include "control/process.hpp"
#include "patch/settings.hpp"
#include "watch/request.hpp"

namespace trapline::watch {

/// Throws `Error` if `--patch` cannot go with the other options, or on this machine.
void check_patching(const Request& request);

/// What to add to the hint about a costly watch; empty if `--patch` is given already, or cannot help.
std::string hint_at_patching(const Request& request);

/// Likewise for faults beside the watched bytes.
std::string hint_at_patching_neighbours(const Request& request);

patch::Settings patch_settings(const Request& request, const control::ProcessTable& processes);

}  // namespace trapline::watch
