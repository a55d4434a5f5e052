// Uprobes, and preconditions on breakpoints, through probe.bpf.c.
#pragma once

#include <memory>

#include "ptrace/probe.hpp"

namespace trapline::capture {

/// Loads nothing until the first probe is opened.
std::shared_ptr<trace::Probes> make_probes();

}  // namespace trapline::capture
